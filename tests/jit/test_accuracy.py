import numpy as np
import pytest

import opdock
from jit.comparing import LANES, one_node, seeds, session_of
from one_node import normal
from opdock import Functional as F
from opdock_graph.fuser import SCALAR_OPS

#: The functions that have no exact instruction, by their operators. These take float64 too.
EXACT = {
    row.onnx: row.meaning for row in SCALAR_OPS.values() if row.onnx and row.takes == {"float32"}
}
LIMITS = np.finfo(np.float32)
EDGES = [0, LIMITS.smallest_subnormal, LIMITS.smallest_normal, LIMITS.max, np.inf, np.nan]


def sweep(seed):
    """Return 2,048 floats of each exponent and sign, and many more where the methods change."""
    generator = np.random.default_rng(seed)
    starts = np.arange(0, 1 << 32, 1 << 12, dtype=np.int64)
    bits = (starts + generator.integers(0, 1 << 12, starts.size)).astype(np.uint32)
    dense = [generator.uniform(-reach, reach, 100_000) for reach in (1.5, 10, 105)]
    return np.concatenate([bits.view(np.float32), *dense], dtype=np.float32)


def ulp_errors(op, x, found):
    with np.errstate(all="ignore"):
        exact = EXACT[op](x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    unit = np.ldexp(1.0, np.frexp(np.maximum(abs(exact[finite]), LIMITS.smallest_normal))[1] - 24)
    return abs(found[finite] - exact[finite]) / unit


@pytest.mark.parametrize("seed", seeds())
@pytest.mark.parametrize("op", EXACT)
def test_functions_are_within_four_ulp(op, seed):
    x = sweep(seed)
    assert ulp_errors(op, x, F[op](x, engine="JIT")).max() <= 4


@pytest.mark.parametrize("lanes", LANES)
@pytest.mark.parametrize("op", EXACT)
def test_functions_are_right_at_the_edges_of_float32(op, lanes):
    x = np.array([*EDGES, *(-edge for edge in EDGES)], np.float32)
    session = session_of(one_node(op, [[x]], {}), LANES.index(lanes), engine="JIT")
    (found,) = session.run(None, {"x0": x})
    assert ulp_errors(op, x, found).max() < 1
    with np.errstate(all="ignore"):
        signs = np.signbit(EXACT[op](x.astype(np.float64)))
    np.testing.assert_array_equal(np.signbit(found)[~np.isnan(found)], signs[~np.isnan(found)])


def test_sin_and_cos_are_right_beside_their_zeros():
    """The last angle is the float32 that lies nearest to a multiple of a quarter turn."""
    x = np.float32([*(np.arange(1, 200_000) * np.pi / 2), 16367173 * 2.0**72])
    for op in ("Sin", "Cos"):
        assert ulp_errors(op, x, F[op](x, engine="JIT")).max() <= 4


@pytest.mark.parametrize("value", [1.0, 0.1])
@pytest.mark.slow
def test_a_long_matmul_loses_no_digits(value):
    """2**24 + 1 is not a float32, and equal terms all round the same way."""
    a, b = np.full((1, 17_000_000), value, np.float32), np.ones((17_000_000, 1), np.float32)
    np.testing.assert_allclose(F.MatMul(b.T, a.T, engine="JIT"), 17e6 * value, rtol=3e-5)


@pytest.mark.parametrize("lanes", LANES)
def test_long_matmuls_and_convolutions_agree_with_float64(lanes):
    rng, options = np.random.default_rng(0), {"engine_options": {"JIT": {"lanes": lanes}}}
    a, b = rng.random((13, 60_003), np.float32), rng.random((60_003, 21), np.float32)
    graph = opdock.trace(lambda a: F.MatMul(a, b), a=a)
    (found,) = opdock.Session(graph, **options).run(None, {"a": a})
    np.testing.assert_allclose(found, np.float64(a) @ b, rtol=1e-6)
    x, w = rng.random((1, 700, 9, 7), np.float32), rng.random((3, 700, 7, 7), np.float32)
    (found,) = opdock.Session(opdock.trace(lambda x: F.Conv(x, w), x=x), **options).run(
        None, {"x": x}
    )
    exact = [np.einsum("chw,ochw->o", np.float64(x[0, :, top : top + 7]), w) for top in range(3)]
    np.testing.assert_allclose(found[0, :, :, 0], np.transpose(exact), rtol=1e-6)


def test_a_long_sum_loses_no_digits():
    x = np.full(3_000_001, 0.1, np.float32)
    assert F.ReduceMean(x, keepdims=0, engine="JIT") == x[0]


def test_layer_norm_survives_a_large_mean():
    x = normal(4, 100) + np.float32(1000)
    wide = x.astype(np.float64)
    exact = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    found = F.LayerNormalization(x, np.ones(100, np.float32), engine="JIT")
    np.testing.assert_allclose(found, exact, atol=1e-4)


def test_the_bits_are_the_same_from_run_to_run_and_on_any_number_of_threads():
    def network(x):
        x = F.Conv(x, normal(64, 64, 3, 3) / 24, pads=[1] * 4)
        rows = F.Reshape(F.Conv(F.Relu(x), normal(64, 64, 1, 1) / 8), [-1, 1200])
        scores = F.Softmax(F.MatMul(rows, F.Transpose(rows)))
        return scores, F.ReduceSum(x), F.LayerNormalization(F.Gelu(rows), normal(1200))

    x = normal(2, 64, 30, 40)
    graph = opdock.trace(network, x=x)
    sessions = [opdock.Session(graph, threads=threads, engine="JIT") for threads in (1, 2)]
    runs = [session.run(None, {"x": x}) for session in sessions * 4]
    assert len({b"".join(y.tobytes() for y in outputs) for outputs in runs}) == 1
