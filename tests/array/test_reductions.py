import math
from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16

from kernel_checks import assert_same, f32, i64, run

INF, NAN = math.inf, math.nan
# The result for no elements, and for the single element 3.
REDUCTIONS = {
    "ReduceL1": (0, 3),
    "ReduceL2": (0, 3),
    "ReduceLogSum": (-INF, math.log(3)),
    "ReduceLogSumExp": (-INF, 3),
    "ReduceMax": (-INF, 3),
    "ReduceMean": (NAN, 3),
    "ReduceMin": (INF, 3),
    "ReduceProd": (1, 3),
    "ReduceSum": (0, 3),
    "ReduceSumSquare": (0, 9),
}


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reductions_of_nothing_and_of_one_element(op):
    nothing, single = REDUCTIONS[op]
    empty = np.empty((2, 0), np.float32)
    assert_same(run(op, empty, i64([-1])), f32([[nothing]] * 2))
    assert_same(run(op, empty, i64([0]), keepdims=0), f32([]))
    assert_same(run(op, f32(3), keepdims=0), f32(single), rtol=1e-6)
    assert_same(run(op, f32([3]), i64([]), keepdims=0), f32(single), rtol=1e-6)
    y = run(op, f32([3, 3]), keepdims=0, noop_with_empty_axes=1)
    assert_same(y, f32([single] * 2), rtol=1e-6)


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reductions_keep_nan_and_check_their_axes(op):
    assert_same(run(op, f32([1, NAN, 2])), f32([NAN]))
    with pytest.raises(ValueError, match="axis -2 is out of range"):
        run(op, f32([1]), i64([-2]))


def test_extremes_of_no_integers_or_booleans():
    assert_same(run("ReduceMax", np.int8([])), np.int8([-128]))
    assert_same(run("ReduceMin", np.uint64([])), np.uint64([2**64 - 1]))
    assert_same(run("ReduceMin", np.empty(0, bool)), np.array([True]))


def test_integer_reductions_are_exact():
    assert_same(run("ReduceSum", i64([2**62, 1])), i64([2**62 + 1]))
    assert_same(run("ReduceMean", i64([2**60 + 1] * 3)), i64([2**60 + 1]))
    assert_same(run("ReduceMean", np.int32([2**31 - 1] * 2)), np.int32([2**31 - 1]))
    assert_same(run("ReduceMean", np.int32([-1, -2])), np.int32([-1]))
    assert_same(run("ReduceL2", np.int32([300000, 400000])), np.int32([500000]))


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_narrow_floats_accumulate_in_float32(dtype):
    x = np.full((4096, 2), 256, dtype)
    assert_same(run("ReduceMean", x, i64([0])), x[:1])
    assert_same(run("ReduceL2", x, i64([0])), np.full((1, 2), 16384, dtype))
    assert_same(run("CumSum", np.ones(4096, dtype), i64(0))[-1:], np.array([4096], dtype))


def test_log_sum_exp_is_stable():
    x = f32([[1000, 1000], [-INF, -INF], [INF, 0], [-1000, -INF]])
    y = run("ReduceLogSumExp", x, i64([1]), keepdims=0)
    assert_same(y, f32([1000 + math.log(2), -INF, INF, -1000]), rtol=1e-6)


@pytest.mark.parametrize(("op", "first", "last"), [("ArgMax", 1, 3), ("ArgMin", 0, 2)])
def test_ties_go_to_the_first_or_last_index(op, first, last):
    x = i64([2**62, 2**62 + 1] * 2)
    assert_same(run(op, x, keepdims=0), i64(first))
    assert_same(run(op, x[None], axis=-1, select_last_index=1), i64([[last]]))
    assert run(op, np.empty((0, 2), np.float32), axis=1).shape == (0, 1)
    with pytest.raises(ValueError, match="axis 0 is empty"):
        run(op, f32([]))


def test_exclusive_totals_do_not_see_their_own_element():
    assert_same(run("CumSum", f32([1, INF, 1]), i64(0), exclusive=1), f32([0, 1, INF]))
    y = run("CumProd", np.int32([[0, 2, 3]]), np.int32(-1), exclusive=1, reverse=1)
    assert_same(y, np.int32([[6, 3, 1]]))
    assert_same(run("CumSum", f32([]), i64([0]), exclusive=1), f32([]))


def test_log_cum_sum_exp_treats_each_prefix_alone():
    y = run("LogCumSumExp", f32([-INF, -INF, -1000, 1000, INF, INF, NAN, INF]))
    assert_same(y, f32([-INF, -INF, -1000, 1000, INF, INF, NAN, NAN]))
    y = run("LogCumSumExp", np.zeros((1, 50000), np.float32), axis=-1)
    assert_same(y, f32(np.log(np.arange(1, 50001))[None]), rtol=1e-6)


@pytest.mark.parametrize(
    "values",
    [
        i64([2**62] * 3),
        i64([2**63 - 1, 2**63 - 2]),
        i64([-(2**63)] * 3),
        i64([-(2**63), 1 - 2**63]),
        i64([-1, 0, 0]),
        i64([-7, 9, 2]),
        np.uint64([2**64 - 1] * 2 + [5]),
    ],
)
def test_the_mean_of_64_bit_integers_survives_a_sum_that_overflows(values):
    expected = math.trunc(Fraction(sum(values.tolist()), len(values)))
    assert_same(run("ReduceMean", values), np.array([expected], values.dtype))
