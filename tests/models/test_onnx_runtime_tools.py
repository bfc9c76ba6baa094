"""What ONNX Runtime's quantisers and optimiser really write gives ONNX Runtime's answers."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import opdock
from one_node import normal, session_of

pytestmark = pytest.mark.slow


def build(text, opset=17, **shapes):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(header + text)
    for seed, (name, shape) in enumerate(shapes.items()):
        weight = normal(*shape, seed=seed) / 4
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    for number, node in enumerate(model.graph.node):
        node.name = f"node{number}"
    return model


def vision():
    """It has every layer that the static quantiser rewrites."""
    text = """g (float[n,3,8,8] x, bool[n,4,1,1] keep) => (float[n,10] y, float[n,5] z)
        <int64[8] pads = {0,0,1,1,0,0,1,1}, float[4] twice = {1,1,2,2}, float low = {0},
         float high = {6}, int64[2] halves = {4,4}> {
        padded = Pad(x, pads)  c = Conv(padded, filters, bias)  r = Relu(c)
        m = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        d = Conv<group=4, pads=[1,1,1,1]>(m, depthwise)  clipped = Clip(d, low, high)
        leaky = LeakyRelu<alpha=0.2>(d)  gate = Sigmoid(clipped)  gated = Mul(leaky, gate)
        sum = Add(gated, m)  chosen = Where(keep, sum, m)  joined = Concat<axis=1>(chosen, sum)
        large = Resize(joined, , twice)  left, right = Split<axis=1>(large, halves)
        a = AveragePool<kernel_shape=[3,3], strides=[2,2]>(left)  flat = Flatten(a)
        logits = Gemm<transB=1>(flat, dense, offsets)  y = Softmax(logits)
        pooled = GlobalAveragePool(right)  row = Flatten(pooled)  z = MatMul(row, head) }"""
    shapes = {"filters": (4, 3, 3, 3), "bias": (4,), "depthwise": (4, 1, 3, 3), "head": (4, 5)}
    model = build(text, dense=(10, 36), offsets=(10,), **shapes)
    return model, {"x": normal(6, 3, 8, 8), "keep": normal(6, 4, 1, 1) > 0}


def language():
    """It has every layer that the dynamic quantiser rewrites."""
    text = """g (int32[n,t] ids, int32[n,t] mask, float[t,n,32] steps)
        => (float[n,t,8] y, float[t,2,n,4] z) {
        e, lengths = com.microsoft.EmbedLayerNormalization(
            ids, ids, words, places, kinds, gain, shift, mask)
        a = com.microsoft.Attention<num_heads=2>(e, qkv, qkv_bias, lengths)
        more = Gather(extra, ids)  sum = Add(a, more)  y = MatMul(sum, dense)
        z = LSTM<hidden_size=4, direction="bidirectional">(steps, w, r) }"""
    tables = dict.fromkeys(["words", "places", "kinds", "extra"], (9, 32))
    shapes = {"gain": (32,), "shift": (32,), "qkv": (32, 96), "qkv_bias": (96,), "dense": (32, 8)}
    model = build(text, 21, w=(2, 16, 32), r=(2, 16, 4), **tables, **shapes)
    ids, mask = np.int32([[1, 6, 2, 8], [0, 0, 3, 5]]), np.int32([[1, 1, 1, 1], [1, 1, 0, 0]])
    return model, {"ids": ids, "mask": mask, "steps": normal(4, 2, 32)}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.batches = iter([feeds])

    def get_next(self):
        return next(self.batches, None)


def assert_runs_alike(model, feeds, written, tolerance):
    """`tolerance` is of the whole error: one code that rounds the other way moves others."""
    assert {node.op_type for node in model.graph.node} >= set(written.split())
    results = opdock.Session(model).run(None, feeds)
    for y, expected in zip(results, session_of(model).run(None, feeds), strict=True):
        assert (y.dtype, y.shape) == (expected.dtype, expected.shape)
        assert np.linalg.norm(y - expected) <= tolerance * np.linalg.norm(expected)


def statically(path, contrib_pairs=False, **how):
    model, feeds = vision()
    how["extra_options"] = {"ForceQuantizeNoInputCheck": True, "UseQDQContribOps": contrib_pairs}
    # Without VNNI, ONNX Runtime's sums of two products saturate unless the weights have 7 bits.
    quantization.quantize_static(model, path, Calibration(feeds), reduce_range=True, **how)
    return onnx.load(path), feeds


@pytest.mark.parametrize("activations", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize("per_channel", [False, True])
def test_static_quantisation_to_operators(activations, per_channel, tmp_path):
    how = {"activation_type": activations, "per_channel": per_channel}
    model, feeds = statically(tmp_path / "m.onnx", quant_format=QuantFormat.QOperator, **how)
    written = """QGemm QLinearAdd QLinearAveragePool QLinearConcat QLinearConv QLinearLeakyRelu
        QLinearGlobalAveragePool QLinearMatMul QLinearMul QLinearSigmoid QLinearSoftmax
        QLinearWhere"""
    assert_runs_alike(model, feeds, written, 0.01)


@pytest.mark.parametrize(
    ("activations", "weights"),
    [("QInt8", "QInt8"), ("QUInt16", "QInt16"), ("QUInt8", "QInt4"), ("QUInt4", "QUInt4")],
)
@pytest.mark.parametrize("per_channel", [False, True])
def test_static_quantisation_to_pairs(activations, weights, per_channel, tmp_path):
    how = {"activation_type": QuantType[activations], "weight_type": QuantType[weights]}
    path = tmp_path / "m.onnx"
    model, feeds = statically(path, activations != "QInt8", per_channel=per_channel, **how)
    assert_runs_alike(model, feeds, "QuantizeLinear DequantizeLinear", 0.01)


@pytest.mark.parametrize("weights", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_quantisation(weights, per_channel, tmp_path):
    model, feeds = language()
    quantization.quantize_dynamic(
        model,
        path := tmp_path / "m.onnx",
        per_channel=per_channel,
        reduce_range=True,
        weight_type=weights,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    written = "DynamicQuantizeLSTM MatMulInteger QAttention QEmbedLayerNormalization"
    assert_runs_alike(onnx.load(path), feeds, written, 1e-3)


@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize(
    ("how", "written"),
    [
        ({"op_types_to_quantize": ("MatMul", "Gather")}, "MatMulNBits GatherBlockQuantized"),
        ({"bits": 8}, "MatMulNBits"),
        ({"bits": 2}, "MatMulNBits"),
        ({"quant_format": QuantFormat.QDQ}, "DequantizeLinear"),
    ],
)
def test_weights_of_few_bits(is_symmetric, how, written):
    model, feeds = language()
    quantizer = MatMulNBitsQuantizer(model, block_size=16, is_symmetric=is_symmetric, **how)
    quantizer.process()
    assert_runs_alike(quantizer.model.model, feeds, written, 1e-5)


@pytest.mark.parametrize("kind", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
def test_bitsandbytes_weights(kind):
    model, feeds = language()
    quantizer = MatMulBnb4Quantizer(model, kind, block_size=16)
    quantizer.process()
    assert_runs_alike(quantizer.model.model, feeds, "MatMulBnb4", 1e-5)


@pytest.mark.parametrize("quant_format", [QuantFormat.QOperator, QuantFormat.QDQ])
def test_a_quantised_model_as_the_optimiser_saves_it(quant_format, tmp_path):
    how = {"quant_format": quant_format, "activation_type": QuantType.QUInt8}
    model, feeds = statically(tmp_path / "m.onnx", **how)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path := tmp_path / "optimised.onnx")
    session_of(model, options)
    assert_runs_alike(onnx.load(path), feeds, "QLinearConv QLinearSoftmax", 0.01)
