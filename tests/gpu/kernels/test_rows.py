import numpy as np
import pytest

from gpu.kernels.checking import both_orders, check, check_fused, each_warp, host_of, normal, run
from opdock import Functional as F

LAST, FIRST = np.array([-1]), np.array([0])


def normalised(x, scale):
    return F.Softmax(F.Mul(x, 3.0)), F.LayerNormalization(x, scale, scale), F.ReduceMin(x, LAST)


@each_warp
@pytest.mark.parametrize("shape", [(300, 3), (37, 36), (11, 255), (3, 2500)], ids=str)
def test_each_size_of_team_is_right_in_both_orders_of_warps(gpu, shape):
    check_fused(gpu, normalised, x=normal(*shape), scale=normal(shape[-1]))


@pytest.mark.parametrize("shape", [(40, 70), (700, 33), (600, 3)], ids=str)
def test_columns_are_right(gpu, shape):
    check_fused(gpu, lambda x: (F.Softmax(x, axis=0), F.ReduceMean(x, FIRST)), x=normal(*shape))


def test_a_long_row_is_shared_among_blocks(gpu):
    x = normal(2, 140_003)
    (found,) = run(gpu, "LayerNormalization", x, np.ones(140_003, np.float32), epsilon=0.0)
    exact = x.astype(np.float64)
    exact = (exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True)
    np.testing.assert_allclose(found, exact, rtol=1e-6, atol=1e-6)
    assert not gpu.machine or host_of(gpu).launches[0].grid == (2 * (140_003 // 8192),)


def test_nan_wins_wherever_it_lies_in_a_row(gpu):
    x = normal(7, 1001)
    x[range(6), [0, 31, 32, 64, 255, 1000]] = np.nan
    for _ in both_orders(gpu):
        (found,) = run(gpu, "ReduceMax", x, LAST)
        np.testing.assert_array_equal(found.ravel(), [np.nan] * 6 + [x[6].max()])


def test_a_reduction_of_nothing_is_its_identity(gpu):
    for op, identity in [("ReduceSum", 0.0), ("ReduceMax", -np.inf)]:
        assert run(gpu, op, normal(3, 0), LAST)[0].tolist() == [[identity]] * 3


def test_softmax_of_huge_scaled_values_stays_finite(gpu):
    check_fused(gpu, lambda x: F.Softmax(F.Mul(x, 0.3)), x=normal(37, 36) * np.float32(1e12))


def test_several_axes_reduce_as_one(gpu):
    check(gpu, "ReduceL2", normal(5, 6, 7), np.array([0, 2]), keepdims=0)
