import math

import numpy as np
import pytest

from kernel_checks import assert_same, f32, i64, run

REDUCTIONS = {"add": sum, "mul": math.prod, "max": max, "min": min}
REDUCTIONS["mean"] = lambda group: sum(group) // len(group)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("count", [0, 1, 5, 16])
def test_every_update_of_a_repeated_index_counts(reduction, count):
    random = np.random.default_rng(count)
    x, indices = random.integers(-9, 9, 4), random.integers(-4, 3, count)
    updates = random.integers(-9, 9, count)
    expected = i64([REDUCTIONS[reduction]([x[i], *updates[indices % 4 == i]]) for i in range(4)])
    assert_same(run("ScatterElements", x, indices, updates, reduction=reduction), expected)
    y = run("ScatterND", x[:, None], indices[:, None], updates[:, None], reduction=reduction)
    assert_same(y, expected[:, None])


@pytest.mark.parametrize(
    "top", [np.int8(127), np.int64(2**63 - 1), np.uint64(2**64 - 1), np.float32(2.0**127)]
)
def test_a_mean_does_not_overflow(top):
    y = run("ScatterElements", np.full(1, top), i64([0] * 3), np.full(3, top), reduction="mean")
    assert_same(y, np.full(1, top))


@pytest.mark.parametrize("reduction", ["max", "min", "mean"])
def test_reductions_keep_nan(reduction):
    y = run("ScatterElements", f32([np.nan, 1]), i64([0, 1]), f32([1, np.nan]), reduction=reduction)
    assert np.isnan(y).all()


def test_narrow_floats_are_added_in_float32():
    y = run("ScatterElements", np.float16([2048]), i64([0, 0]), np.float16([1, 1]), reduction="add")
    assert_same(y, np.float16([2050]))


def test_scatter_elements_takes_smaller_indices_and_strings():
    x = np.array([["a", "b"], ["c", "d"]], object)
    y = run("ScatterElements", x, i64([[-1]]), np.array([["z"]], object), axis=-1)
    assert y.tolist() == [["a", "z"], ["c", "d"]]


def test_scatter_nd_takes_one_tuple_and_empty_tuples():
    assert_same(run("ScatterND", f32([[1, 2]]), i64([0, -1]), f32(9)), f32([[1, 9]]))
    y = run("ScatterND", f32([1, 2]), i64([[], []]), f32([[1, 1], [2, 2]]), reduction="add")
    assert_same(y, f32([4, 5]))


def test_an_index_out_of_range_does_not_spill_into_the_next_row():
    x = np.zeros((2, 2), np.float32)
    with pytest.raises(IndexError, match="index 2"):
        run("ScatterND", x, i64([[0, 2]]), f32([1]))
    with pytest.raises(IndexError, match="index 2"):
        run("ScatterElements", x, i64([[2]]), f32([[1]]), axis=1)


def test_updates_are_not_broadcast():
    with pytest.raises(ValueError, match=r"must be \(2,\)"):
        run("ScatterND", f32([1, 2]), i64([[0], [1]]), f32([1]))


def test_tensor_scatter_wraps_only_when_circular():
    cache, update = np.zeros((2, 1, 3), np.float32), f32([[[1, 2]], [[3, 4]]])
    y = run("TensorScatter", cache, update, i64([0, 5]), axis=-1, mode="circular")
    assert_same(y, f32([[[1, 2, 0]], [[4, 0, 3]]]))
    assert_same(run("TensorScatter", cache, update, axis=2), f32([[[1, 2, 0]], [[3, 4, 0]]]))
    with pytest.raises(IndexError, match="index 3"):
        run("TensorScatter", cache, update, i64([0, 2]), axis=2)
