import numpy as np
import pytest

from kernel_checks import assert_same, f32, i64, run


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("size", "k"), [(6, 0), (6, 4), (6, 6), (600, 1), (600, 50)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16])
def test_top_k_gives_ties_to_the_lower_index(largest, size, k, dtype):
    x = np.random.default_rng(0).integers(0, size // 3, (size, 3))
    expected = np.argsort(-x if largest else x, axis=0, kind="stable")[:k]
    values, indices = run("TopK", x.astype(dtype), i64([k]), axis=0, largest=largest)
    assert_same(indices, expected)
    assert_same(values, np.take_along_axis(x, expected, 0).astype(dtype))


def test_top_k_orders_the_integer_limits():
    assert run("TopK", i64([-(2**63), 0, 2**63 - 1]), i64([3])).Indices.tolist() == [2, 1, 0]


@pytest.mark.parametrize("size", [3, 1000])
def test_top_k_counts_nan_as_largest(size):
    x = f32([np.inf, np.nan] + [0] * (size - 2))
    assert run("TopK", x, i64([2])).Indices.tolist() == [1, 0]
    assert run("TopK", x, i64([1]), largest=0).Indices.tolist() == [2]


def test_top_k_takes_an_empty_batch_but_not_too_large_a_k():
    assert run("TopK", np.empty((0, 1000), np.float32), i64([2])).Values.shape == (0, 2)
    with pytest.raises(ValueError, match="from 0 to 2"):
        run("TopK", f32([1, 2]), i64([3]))


def unique(x, **attributes):
    return [y.tolist() for y in run("Unique", x, num_outputs=4, **attributes)]


@pytest.mark.parametrize("axis", [0, -1])
def test_unique_slices_match_numpy(axis):
    x = np.random.default_rng(0).integers(-1, 1, (9, 1, 2))
    expected = np.unique(x, True, True, True, axis)
    assert unique(x, axis=axis) == [y.tolist() for y in expected]


def test_unsorted_unique_keeps_the_order_of_arrival():
    words = np.array(["c", "a", "c", "b"], object)
    assert unique(words, sorted=0) == [["c", "a", "b"], [0, 1, 3], [0, 1, 0, 2], [2, 1, 1]]
    assert unique(i64([3, 1, 3]), sorted=0) == [[3, 1], [0, 1], [0, 1, 0], [2, 1]]


def test_unique_edges():
    assert unique(f32([])) == [[], [], [], []]
    assert unique(f32(2)) == [[2], [0], [0], [1]]
    assert unique(f32([np.nan, 0, np.nan, -0.0]))[1:] == [[1, 0], [1, 0, 1, 0], [2, 2]]
