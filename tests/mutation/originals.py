"""The small models that mutants are made from, in ONNX's text form.

An input with a capital letter becomes a weight. Outputs are the values that nothing reads.
"""

import functools
import json
import re

import numpy as np
from onnx import helper, numpy_helper

from onnx_suite import parse

_SIZES = {"n": 3, "t": 5, "h": 7}
_DOMAINS = {"ai.onnx.ml": 3, "com.microsoft": 1, "ai.onnx.preview.training": 1}
_FUNCTIONS = """
<domain: "local", opset_import: ["": 21, "local": 1]>
Scaled <alpha: float = 0.5> (a) => (b) { c = LeakyRelu<alpha: float = @alpha>(a) b = Add(a, c) }
<domain: "local", opset_import: ["": 21, "local": 1]>
Twice <axis> (a) => (b, d) {
  c = local.Scaled<alpha = 0.25>(a) b = local.Scaled(c) d = Softmax<axis: int = @axis>(b) }
"""

#: Inputs and nodes, and the opset if it is not 23. `[1, 2]` among a node's inputs is a constant.
# fmt: off
TEXTS = {
    "perceptron": ("float[n,8] x, float[8,20] W, float[20] B, float[4,20] V, float[4] C", """
        a = MatMul(x, W) b = Add(a, B) c = Relu(b) d = Gemm<transB=1, alpha=0.5>(c, V, C)
        y = Softmax<axis=-1>(d) z = LogSoftmax(d)"""),
    "attention": ("float[n,t,8] x, float[8,8] Q, float[8,8] K, float[n,1,1,t] m", """
        a = MatMul(x, Q) b = MatMul(x, K) c = Reshape(a, [0, 0, 2, 4]) d = Reshape(b, [0, -1, 2, 4])
        q = Transpose<perm=[0,2,1,3]>(c) k = Transpose<perm=[0,2,3,1]>(d) s = MatMul(q, k)
        e = Add(s, m) p = Softmax(e) y = MatMul(p, q)"""),
    "fused attention": ("float[n,4,t,4] q, float[n,2,t,4] k, float[n,2,2,4] p, float[9,2] C", """
        y, u, v = Attention<is_causal=1, softcap=2.0>(q, k, k, , p, p)
        r = RotaryEmbedding<interleaved=1>(q, C, C, [[0,1,2,3,4], [0,1,2,3,4], [4,5,6,7,8]])"""),
    "coded": ("float[n,t,24] x, uint8[5,2,8] B, float[5,2] S, uint8[5,1] Z, float[5] C", """
        y = com.microsoft.MatMulNBits<K=24, N=5, bits=4, block_size=16>(x, B, S, Z, , C)
        a = Slice(x, [0], [1], [1]) z = com.microsoft.MatMulNBits<K=24, N=5, block_size=16>(a, B, S)
        """),
    "cache": ("float[n,2,t,4] p, float[n,2,2,4] k, int64[n] i", """
        a = Pad(p, [0, 0, 0, 0, 0, 0, 1, 0]) y = TensorScatter<axis=2, mode="linear">(a, k, i)
        b = Slice(y, [0], [5], [2]) z = Attention(k, b, b)""", 24),
    "embedding": ("int64[n,t] i, float[6,8] E, float[8] G, float[n,t,8] x", """
        a = Gather(E, i) b = Add(a, x) c = LayerNormalization<axis=-1>(b, G, G)
        d = Slice(c, [1], [4], [1], [2]) y = RMSNormalization(d, G) z = Gather<axis=2>(x, [7, -1])
        """),
    "convolution": ("float[n,4,h,6] x, float[6,4,3,3] W, float[6] B, float[6,1,2,2] D", """
        a = Conv<pads=[1,1,1,1], strides=[1,1], dilations=[1,1]>(x, W, B) b = Relu(a)
        c = Conv<group=6, auto_pad="SAME_UPPER", strides=[2,1]>(b, D) d = Abs(B)
        e = BatchNormalization(c, B, B, B, d) y = GlobalAveragePool(e)"""),
    "winograd": ("float[1,48,h,6] x, float[48,48,3,3] W", "y = Conv<pads=[1,1,1,1]>(x, W)"),
    "transposed": ("float[n,4,t] x, float[4,3,3] W, float[3] B", """
        a = ConvTranspose<strides=[2], pads=[1,0], output_padding=[1], dilations=[1]>(x, W, B)
        y = InstanceNormalization(a, B, B) z = ConvTranspose<output_shape=[7], group=2>(x, W)"""),
    "pools": ("float[n,2,h,6] x", """
        a = MaxPool<kernel_shape=[2,3], strides=[2,1], pads=[0,1,1,1], dilations=[1,1]>(x)
        y = AveragePool<kernel_shape=[2,2], pads=[1,0,1,0], ceil_mode=1, strides=[2,2]>(a)
        z = LpPool<kernel_shape=[2,2], p=2>(x) w = LRN<size=3>(x) g = GlobalMaxPool(x)"""),
    "unpooling": ("float[1,2,4,4] x, float[1,4,9] c", """
        a, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
        y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(a, i, [1, 2, 4, 4])
        z = Col2Im<strides=[1,1], pads=[0,0,0,0], dilations=[1,1]>(c, [4, 4], [2, 2])"""),
    "layout": ("float[n,4,6] x", """
        a, b = Split<axis=2>(x, [2, 4]) c = Concat<axis=-1>(b, a) d = Unsqueeze(c, [1])
        e = Expand(d, [1, 2, 1, 1]) f = Pad(e, [0, 0, 1, -1, 0, 0, 2, 1], 0.5)
        y = Flatten<axis=2>(f) g, k = Split<axis=1, num_outputs=2>(x)
        z = Squeeze(d, [1]) w = Sub(g, k)"""),
    "growing": ("float[n,4] x, int64[2] s, int64 k", """
        a = ConstantOfShape(s) b = Tile(x, s) c = Range(0, k, 1) d = OneHot(s, k, [0.0, 1.0])
        e = Expand(1.0, s) f = ReduceSum(e) g = Concat<axis=0>(s, s) p = Pad<mode="edge">(x, g)
        q = CenterCropPad(x, s) r = Pad(x, g) u = EyeLike<k=1>(a)"""),
    "folding": ("float[n,4] x", """
        a = ConstantOfShape<value=float[1] {2}>([3, 4]) b = Range(0.0, 4.0, 1.0) c = Mul(a, b)
        d = Tile(c, [2, 1]) e = Transpose(d) y = MatMul(x, e) f = Constant<value_ints=[1, 0]>()
        z = OneHot<axis=0>(f, 3, [0.0, 1.0])"""),
    "shapes": ("float[n,t,4] x", """
        s = Shape(x) a = Gather(s, [0]) b = Slice(s, [1], [2]) c = Mul(a, b) k = Size(x)
        d = Concat<axis=0>(c, [-1]) e = Reshape(x, d) f = ConstantOfShape(c) g = Div(k, 4)
        r = Range(0, g, 1) u = Cast<to=1>(r) v = Add(u, f) w = Unsqueeze(v, [1]) y = Mul(e, w)"""),
    "elementwise": ("float[n,5] x, float[5] v, bool[n,1] m", """
        a = Sigmoid(x) b = Pow(a, 0.5) c = Where(m, b, v) d = Clip(c, -0.5, 0.75) e = Gelu(d)
        f = Max(e, x, v) g = Elu<alpha=0.5>(f) y = PRelu(g, v) k = Less(x, v) z = And(k, m)
        p = Pow(x, 2.0) q = HardSigmoid<alpha=0.5, beta=0.25>(x) r = Div(x, v)"""),
    "integers": ("int32[n,4] i, uint8[4] u", """
        a = Mod(i, i) b = Div(i, i) c = BitShift<direction="LEFT">(u, u) d = Cast<to=1>(u)
        e = CastLike(i, d) y = Add(d, e) f = BitwiseXor(i, i) g = Pow(i, i) k = Cast<to=8>(i)"""),
    "reductions": ("float[n,t,4] x", """
        a = ReduceMean<keepdims=1>(x, [-1]) b = Sub(x, a) y = ReduceL2<keepdims=0>(b, [0, 2])
        c = ReduceMax(x, [1]) d = ArgMax<axis=1>(x) e = CumSum<reverse=1>(x, 1)
        v, i = TopK<axis=1>(x, [2]) f = ReduceLogSumExp(x) g = Hardmax(x)"""),
    "indexing": ("float[4,5] x, int64[2,5] i, int64[3,2] j, bool[4] m, float[3] u", """
        a = GatherElements(x, i) b = ScatterElements<reduction="add">(x, i, a) c = GatherND(x, j)
        d = ScatterND(x, j, u) e = Compress<axis=0>(x, m) f = NonZero(m) g, k = Unique(i)
        p = Trilu(x, 1) q = ReverseSequence<batch_axis=0, time_axis=1>(x, [1, 2, 3, 4])"""),
    "quantised": ("float[n,8] x, int8[8,6] W, uint8[1,2,4,4] p, uint8[2,2,2,2] K", """
        q, s, z = DynamicQuantizeLinear(x) a = MatMulInteger(q, W, z) b = Cast<to=1>(a)
        y = Mul(b, s) c = QuantizeLinear(x, 0.25) d = DequantizeLinear(c, 0.25)
        e = ConvInteger<pads=[1,1,1,1]>(p, K)
        f = DequantizeLinear<axis=0, block_size=0>(W, 0.5)"""),
    "resizing": ("float[1,2,4,h] x, float[2,2,3] a", """
        y = Resize<mode="linear", antialias=1>(x, , [1.0, 1.0, 2.0, 0.5])
        z = Resize<mode="cubic", axes=[2,3]>(x, , , [3, 9]) u = Resize(x, , [1.0, 1.0, 2.0, 2.0])
        g = AffineGrid(a, [2, 1, 3, 3]) k = Slice(g, [0], [1]) w = GridSample(x, k)"""),
    "detection": ("float[1,4,6,6] x, float[1,5,4] b, float[1,2,5] s", """
        y = RoiAlign<output_height=2, output_width=2, sampling_ratio=2>(x, [[0,0,4,4.0]], [0])
        z = NonMaxSuppression(b, s, [3], [0.5]) d = DepthToSpace<blocksize=2>(x)
        e = SpaceToDepth<blocksize=2>(x) m = MaxRoiPool<pooled_shape=[2,2]>(x, [[0,0,0,3,3.0]])
        """),
    "recurrent": (
        "float[t,n,2] x, float[1,12,2] W, float[1,12,3] R, float[1,9,2] U, float[1,9,3] V",
        """y, a, c = LSTM<hidden_size=3, clip=2.0>(x, W, R)
        z, b = GRU<hidden_size=3, direction="reverse">(x, U, V, , , a)"""),
    "signal": ("float[1,16,1] x", """
        w = HannWindow(8) y = STFT(x, 4, w, 8) z = DFT<onesided=1>(x, 12, 1)
        m = MelWeightMatrix(4, 16, 8000, 0.0, 4000.0)"""),
    "algebra": ("float[n,4,4] x, float[4,2] w, int64[n,4] c, float[4] G", """
        y = Einsum<equation="bij,jk->bik">(x, w) d = Det(x) l = SoftmaxCrossEntropyLoss(x, c)
        g = GroupNormalization<num_groups=2>(x, G, G) p = LpNormalization<p=1>(x)"""),
    "random": ("float[n,4] x", """
        a = RandomNormal<shape=[2,4], seed=1.0>() b = RandomUniformLike<seed=2.0>(x)
        c = Multinomial<sample_size=3, seed=3.0>(x) d, m = Dropout<seed=4>(x, 0.5)"""),
    "branches": ("float[n,4] x, bool c", """
        y = If<then_branch = yes () => (a) { k = Relu(x) a = Concat<axis=0>(k, x) },
               else_branch = no () => (b) { b = ReduceSum(x, [0]) }>(c)
        z = Tanh(y)"""),
    "loop": ("float[n,4] x, int64 k, bool c, float[4,4] W", """
        y, z = Loop<body = turn (int64 i, bool go, float[n,4] a) => (on, b, s) {
            on = Less(i, 2) m = MatMul(a, W) b = Tanh(m) s = Gather(b, i) }>(k, c, x)"""),
    "scan": ("float[t,4] x, float[4] v", """
        y, z = Scan<num_scan_inputs=1, scan_input_axes=[0], scan_output_directions=[1],
            body = turn (float[4] a, float[4] r) => (b, s) { b = Add(a, r) s = Neg(b) }>(v, x)"""),
    "sequences": ("float[4,n] x", """
        a = SplitToSequence<axis=0>(x, 2) b = SequenceInsert(a, x, 0) c = SequenceErase(b, -1)
        d = SequenceMap<body = each (float[] e) => (f) { f = Abs(e) }>(c)
        y = ConcatFromSequence<axis=0>(d) z = SequenceAt(b, 1) o = Optional(x)
        p = OptionalGetElement(o) q = SequenceLength(a)"""),
    "gradient": ("float[n,4] x, float[4,2] W", """
        a = MatMul(x, W) b = Tanh(a) c = Mul(b, a) d = Flatten<axis=0>(c)
        y, z = ai.onnx.preview.training.Gradient<xs=["x","W"], y="d">(x, W)"""),
    "functions": ("float[n,4] x", "a, y = local.Twice<axis=1>(x) z = local.Scaled(a)"),
    "old forms": ("float[1,2,4,4] x", """
        a = Pad<pads=[0,0,1,1,0,0,1,1], mode="reflect">(x)
        b = Slice<starts=[1], ends=[5], axes=[2]>(a)
        c = Upsample(b, [1.0, 1.0, 2.0, 2.0]) d = Clip<min=-1.0, max=1.0>(c) y = Softmax<axis=2>(d)
        e = Unsqueeze<axes=[0]>(x) f, g = Split<axis=3, split=[1,3]>(e) v, i = TopK<k=2>(x)
        z = ReduceSum<axes=[1]>(g)""", 9),
    "learning": ("float[n,2] x, int64[n,4] i", """
        a = ai.onnx.ml.Scaler<offset=[0.5], scale=[2.0]>(x) b = ai.onnx.ml.Normalizer<norm="L2">(a)
        c = ai.onnx.ml.LinearRegressor<coefficients=[1.0,2.0], targets=1>(b)
        d = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0,0,0],
            nodes_nodeids=[0,1,2], nodes_featureids=[1,0,0], nodes_values=[0.1,0.0,0.0],
            nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_truenodeids=[1,0,0],
            nodes_falsenodeids=[2,0,0], target_treeids=[0,0], target_nodeids=[1,2],
            target_ids=[0,0], target_weights=[5.0,7.0]>(x)
        e = ai.onnx.ml.OneHotEncoder<cats_int64s=[1,2]>(i)
        f = ai.onnx.ml.FeatureVectorizer<inputdimensions=[3]>(x)
        g = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=2, max_skip_count=1,
            ngram_counts=[0,2], ngram_indexes=[0,1,2], pool_int64s=[1,2,1,2]>(i)"""),
    "contributed": ("float[n,t,8] x, float[8] G, float[8,24] W, float[24] B", """
        a = com.microsoft.SkipLayerNormalization(x, x, G, G) b = com.microsoft.BiasGelu(a, G)
        y = com.microsoft.Attention<num_heads=2>(b, W, B)
        z = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x)"""),
}
# fmt: on


def _with_constants(nodes):
    """Return the nodes with a name for each literal input, and the arrays by those names."""
    constants = {}

    def named(literal):
        value = np.array(json.loads(literal[0]))
        constants[f"const{len(constants)}"] = value.astype("f" if "." in literal[0] else "q")
        return f"const{len(constants) - 1}"

    def call(inputs):
        return re.sub(r"\[\[.*?\]\]|\[.*?\]|(?<!\w)-?[\d.]+", named, inputs[0])

    return re.sub(r"(?<=[\w>])\([^()]*\)", call, nodes), constants


def example(info, generator):
    """Floats are multiples of 1/8, so that most sums are exact. Integers are valid indices."""
    tensor = info.type.tensor_type
    shape = [_SIZES.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if dtype.kind == "f":
        return np.asarray(generator.integers(-8, 9, shape) / 8, dtype)
    return np.asarray(generator.integers(dtype.kind != "b", 4, shape), dtype)


@functools.cache
def original(name):
    """Return a model and its feeds, neither of which may be changed."""
    inputs, nodes, opset = (*TEXTS[name], 23)[:3]
    nodes, weights = _with_constants(nodes)
    functions = _FUNCTIONS * ("local." in nodes)
    model = parse(f"model ({inputs}) => () {{ {nodes} }} {functions}", opset, **_DOMAINS)
    graph, generator = model.graph, np.random.default_rng(0)
    feeds = {info.name: example(info, generator) for info in graph.input}
    for info in [info for info in graph.input if info.name[0].isupper()]:
        weights[info.name] = feeds.pop(info.name)
        graph.input.remove(info)
    graph.initializer.extend(numpy_helper.from_array(x, key) for key, x in weights.items())
    read = {key for node in graph.node for key in node.input}
    unread = (key for node in graph.node for key in node.output if key not in read)
    graph.output.extend(map(helper.make_empty_tensor_value_info, unread))
    return model, feeds
