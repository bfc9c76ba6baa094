import pytest

from jit.cases import CASES
from jit.comparing import check_eagerly, check_session, seeds
from opdock import registry
from opdock_array import NATIVE_OPERATORS
from opdock_graph import compiling, fuser

# These have many attributes, and strides that are easy to get wrong.
INTRICATE = {
    *compiling.DECODER_OPS,
    *compiling.PRODUCT_OPS,
    *compiling.QUANTIZED_OPS,
    "AveragePool",
    "ConvInteger",
    "GRU",
    "Gather",
    "LSTM",
    "MaxPool",
    "Pad",
    "QLinearConv",
    "QLinearMatMul",
    "Range",
    "Resize",
    "Slice",
    "Trilu",
}
each_operator = pytest.mark.parametrize(
    ("op", "seed"),
    [(op, seed) for op in sorted(CASES) for seed in seeds(1 + 2 * (op in INTRICATE))],
)


def test_every_operator_that_jit_takes_has_cases():
    taken = [*CASES, *fuser.DECOMPOSED_OPS, *NATIVE_OPERATORS]
    assert sorted(taken) == registry.list_ops(device="cpu", engine="JIT")


@each_operator
def test_eager_calls_agree_with_numpy(op, seed):
    check_eagerly(op, 3 * seed, 4)


@each_operator
def test_a_session_with_fixed_sizes_agrees_with_numpy(op, seed):
    check_session(op, 3 * seed + 1, 1)


@each_operator
def test_one_session_agrees_with_numpy_at_many_sizes(op, seed):
    check_session(op, 3 * seed + 2, 8)
