import numpy as np
import pytest

from kernel_checks import assert_same, f32, i64, run

X = f32([[1, 2, 3], [4, 5, 6]])
WORDS = np.array(["a", "b"], object)


def test_gather_puts_the_shape_of_the_indices_in_place_of_the_axis():
    assert_same(run("Gather", X, i64(-1), axis=-1), f32([3, 6]))
    assert_same(run("Gather", X, np.int32([[0, -1]]), axis=1), f32([[[1, 3]], [[4, 6]]]))
    assert run("Gather", X, np.empty((4, 0), np.int64), axis=1).shape == (2, 4, 0)
    assert run("Gather", X[:0], i64([])).shape == (0, 3)


def test_a_single_string_is_still_an_array():
    assert_same(run("Gather", WORDS, i64(1)), np.array("b", object))
    assert_same(run("GatherND", WORDS, i64([1])), np.array("b", object))


@pytest.mark.parametrize("index", [2, -3, 2**32, -(2**63)])
@pytest.mark.parametrize(
    ("op", "shape"),
    [("Gather", ()), ("Gather", (1,)), ("GatherElements", (1, 1)), ("GatherND", (1,))],
)
def test_an_index_out_of_range_is_an_error(op, shape, index):
    with pytest.raises(IndexError, match=f"{op}.*index {index} is out of range.*-2 to 1"):
        run(op, X, np.full(shape, index))


def test_an_empty_axis_has_no_index():
    with pytest.raises(IndexError, match="size 0"):
        run("Gather", X[:0], i64(0))


def test_gather_elements_does_not_broadcast_smaller_indices():
    assert_same(run("GatherElements", X, i64([[-1, 0, 0, 1]]), axis=-1), f32([[3, 1, 1, 2]]))
    with pytest.raises(ValueError, match="larger only on axis 0"):
        run("GatherElements", X, i64([[0, 0, 0, 0]]))


def test_gather_nd_keeps_each_batch_to_itself():
    x = np.arange(24).reshape(2, 3, 4)
    indices = np.random.default_rng(0).integers(-4, 4, (2, 3, 5, 1))
    assert_same(
        run("GatherND", x, indices, batch_dims=2), np.take_along_axis(x, indices[..., 0], 2)
    )
    assert run("GatherND", x, np.empty((0, 2), np.int64)).shape == (0, 4)
    with pytest.raises(ValueError, match="must share"):
        run("GatherND", x, i64([[0]]), batch_dims=1)


def test_compress_takes_a_short_condition():
    assert_same(run("Compress", X, np.array([False, True])), f32([2]))
    assert run("Compress", X, np.array([False]), axis=-1).shape == (2, 0)


def test_nonzero_edges():
    assert_same(run("NonZero", f32([-0.0, np.nan, 1])), i64([[1, 2]]))
    assert_same(run("NonZero", np.array(["", "a"], object)), i64([[1]]))
    assert run("NonZero", np.zeros((2, 0), bool)).shape == (2, 0)
    assert run("NonZero", f32(3)).shape == (0, 1)
    assert run("NonZero", f32(0)).shape == (0, 0)


def test_one_hot_leaves_indices_out_of_range_off():
    y = run("OneHot", f32([1.9, -2, 2, -3]), f32([2.5]), f32([-np.inf, 7]), axis=0)
    assert_same(y, f32([[-np.inf, 7, -np.inf, -np.inf], [7, -np.inf, -np.inf, -np.inf]]))
    assert run("OneHot", np.uint8(1), i64(2), WORDS).tolist() == ["a", "b"]


def test_reverse_sequence_keeps_what_lies_beyond_each_length():
    expected = f32([[1, 2, 3], [5, 4, 6]])
    assert_same(run("ReverseSequence", X, i64([0, 2]), batch_axis=0, time_axis=1), expected)
    assert_same(run("ReverseSequence", X.T, i64([0, 2])), expected.T)
    with pytest.raises(IndexError, match="from 0 to 3"):
        run("ReverseSequence", X.T, i64([4, 1]))
