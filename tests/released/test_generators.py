"""A code generator that was written for the first release sees only what it described."""

import numpy as np
import pytest

import opdock
from jit.cases import samples
from jit.comparing import assert_close, call, feeds_of, one_node
from jit.random_graphs import check_graph
from opdock import Functional as F
from opdock_graph import compiling
from released import generator

pytestmark = pytest.mark.slow

SETS = {
    "OPS": (
        "Abs Add And AveragePool BatchNormalization Cast Ceil Clip Concat ConstantOfShape Div Elu "
        "EluGradient Equal Erf Exp Expand Flatten Floor Gather Gelu GlobalAveragePool "
        "GlobalMaxPool Greater GreaterOrEqual HardSigmoid HardSwish Identity "
        "InstanceNormalization IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax "
        "Max MaxPool Mean Min Mish Mul Neg Not Or PRelu Pad Pow RMSNormalization Reciprocal "
        "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare Relu "
        "ReluGradient Reshape Round Selu Sigmoid SigmoidGradient Slice Softmax Softplus Split Sqrt "
        "Squeeze Sub Sum Swish Tanh TanhGradient Transpose Unsqueeze Where Xor"
    ),
    "PRODUCT_OPS": "Conv ConvTranspose Gemm MatMul",
    "QUANTIZED_OPS": "DequantizeLinear DynamicQuantizeLinear MatMulInteger QuantizeLinear",
    "DECODER_OPS": "Attention RotaryEmbedding TensorScatter com.microsoft.MatMulNBits",
}
PRODUCTS = {"panel_width": lambda columns: 8}
ALL = PRODUCTS | {"byte_pair_limit": 256, "relays": True, "unpacked": True}
HALVES = ("float32", "float16", "bfloat16")


def test_the_sets_of_operators_never_change():
    assert {name: " ".join(sorted(getattr(compiling, name))) for name in SETS} == SETS


@pytest.mark.parametrize(("family", "op"), [(f, op) for f in SETS for op in SETS[f].split()])
def test_each_operator_gives_loops_that_it_can_run(registry, family, op):
    generator.register(registry, family, **({} if family == "OPS" else ALL))
    for seed in range(2 if family == "OPS" else 8):
        (inputs,), attributes = samples(op, seed, 1)
        graph = one_node(op, [inputs], attributes, fixes=seed % 2)
        session = opdock.Session(graph, engine="OUTSIDE")
        expected = call(op, inputs, attributes, "NUMPY")
        assert_close(session.run(None, feeds_of(graph, inputs)), expected, 8)


@pytest.mark.parametrize("keywords", [PRODUCTS, ALL])
@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_give_loops_that_it_can_run(registry, seed, keywords):
    generator.register(registry, "PRODUCT_OPS", **keywords)
    check_graph(seed, 2, engine="OUTSIDE,NUMPY")


@pytest.mark.parametrize("dtype", HALVES[1:])
def test_it_is_asked_to_round_the_result_of_each_node_of_halves(registry, dtype):
    loops = generator.register(registry, "OPS", HALVES)
    x = np.linspace(-3, 3, 50).astype(opdock.as_dtype(dtype))
    graph = opdock.trace(lambda x: F.Sub(F.Mul(F.Add(x, 0.1), x), 7), x=x)
    (y,) = opdock.Session(graph, engine="OUTSIDE").run(None, {"x": x})
    tenth, seven = np.array([0.1, 7]).astype(x.dtype)
    np.testing.assert_array_equal(y, (x + tenth) * x - seven)
    assert [term.op for term in loops[0].formula.terms].count(f"to_{dtype}") == 3


@pytest.mark.parametrize(
    ("op", "dtypes", "attributes"),
    [
        ("Add", "int64 int64", {}),
        ("Add", "float16 float16", {}),
        ("Add", "float64 float64", {}),
        ("Cast", "float32", {"to": 7}),
        ("Cast", "int8", {"to": 1}),
        ("Concat", "bool bool", {"axis": 0}),
        ("Equal", "int32 int32", {}),
        ("Gather", "int64 int64", {}),
        ("Transpose", "int64", {}),
        ("Where", "bool bool bool", {}),
        ("Where", "bool int64 int64", {}),
    ],
)
def test_it_is_given_no_dtype_that_the_release_declined(registry, op, dtypes, attributes):
    generator.register(registry, "OPS")
    with pytest.raises(opdock.NoKernelError):
        F[op](*(np.zeros(3, name) for name in dtypes.split()), engine="OUTSIDE", **attributes)
