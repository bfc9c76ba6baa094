import itertools

import numpy as np
import pytest

from kernel_checks import assert_same, f32, i64, run

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def counting(*shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize(
    ("source", "shape", "allowzero", "expected"),
    [
        ((2, 3, 4), [0, -1], 0, (2, 12)),
        ((1, 1), [], 0, ()),
        ((), [-1, 1], 0, (1, 1)),
        ((0, 3, 4), [0, -1], 0, (0, 12)),
        ((0, 3, 4), [-1, 0, 2], 0, (0, 3, 2)),
        ((3, 0), [0, 5], 1, (0, 5)),
    ],
)
def test_reshape_copies_and_infers_sizes(source, shape, allowzero, expected):
    y = run("Reshape", counting(*source), i64(shape), allowzero=allowzero)
    assert_same(y, counting(*expected))


@pytest.mark.parametrize("shape", [[5], [-1, -1], [-2, 3], [2, 3, 0], [4, -1]])
def test_reshape_refuses_what_does_not_fit(shape):
    with pytest.raises(ValueError, match=r"\(2, 3\) cannot become"):
        run("Reshape", counting(2, 3), i64(shape))


def test_shape_clamps_its_span():
    x = counting(2, 0, 4)
    assert_same(run("Shape", x, start=-10, end=10), i64([2, 0, 4]))
    assert_same(run("Shape", x, start=2, end=1), i64([]))
    assert_same(run("Shape", x, end=0), i64([]))
    assert_same(run("Shape", f32(1)), i64([]))
    assert_same(run("Size", f32(1)), i64(1))


@pytest.mark.parametrize(
    ("axis", "expected"), [(0, (1, 0)), (-1, (0, 4)), (1, (2, 0)), (3, (0, 1))]
)
def test_flatten_takes_every_axis_of_an_empty_tensor(axis, expected):
    assert run("Flatten", counting(2, 0, 4), axis=axis).shape == expected


def test_squeeze_and_unsqueeze():
    x = counting(1, 3, 1)
    assert run("Squeeze", x).shape == (3,)
    assert run("Squeeze", x, i64([])).shape == (1, 3, 1)
    assert run("Squeeze", x, i64([-1])).shape == (1, 3)
    assert run("Unsqueeze", counting(2, 3), i64([-1, 2, 0])).shape == (1, 2, 1, 3, 1)
    assert run("Unsqueeze", f32(1), i64(0)).shape == (1,)


def test_expand_broadcasts_both_ways():
    assert_same(run("Expand", f32([[1], [2]]), i64([1, 2])), f32([[1, 1], [2, 2]]))
    assert run("Expand", counting(2, 3), i64([])).shape == (2, 3)
    assert run("Expand", counting(1, 3), i64([0, 1])).shape == (0, 3)


def test_tile_and_concat_take_empty_parts():
    assert run("Tile", counting(2, 3), i64([0, 2])).shape == (0, 6)
    assert_same(run("Tile", f32(1), i64([])), f32(1))
    assert_same(run("Concat", counting(2, 0), counting(2, 2), axis=-1), counting(2, 2))


def test_split_leaves_the_last_part_short():
    parts = run("Split", counting(7), num_outputs=3)
    assert [part.tolist() for part in parts] == [[0, 1, 2], [3, 4, 5], [6]]
    parts = run("Split", counting(1, 2), i64([0, 2, 0]), axis=-1)
    assert [part.shape for part in parts] == [(1, 0), (1, 2), (1, 0)]
    assert [part.size for part in run("Split", counting(0), num_outputs=2)] == [0, 0]


def clamped_range(size, start, end, step):
    """The operator's text, word for word."""
    start, end = (value + size if value < 0 else value for value in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize("step", [LOWEST, -2, -1, 1, 2, HIGHEST])
def test_slice_clamps_as_the_standard_says(size, step):
    for start, end in itertools.product([LOWEST, -4, -1, 0, 2, HIGHEST], repeat=2):
        y = run("Slice", counting(size), i64([start]), i64([end]), i64([-1]), i64([step]))
        assert y.tolist() == list(clamped_range(size, start, end, step))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_and_space_are_inverses(mode):
    for x in (counting(2, 3, 4, 6), counting(0, 3, 4, 6)):
        deep = run("SpaceToDepth", x, blocksize=2, mode=mode)
        assert_same(run("DepthToSpace", deep, blocksize=2, mode=mode), x)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Concat", [], {"axis": 2}, "axis 2 is out of range"),
        ("DepthToSpace", [], {"blocksize": 2}, "N, C, H, W"),
        ("Expand", [[2, 2]], {}, "does not broadcast"),
        ("Flatten", [], {"axis": 3}, "from -2 to 2"),
        ("Slice", [[0], [1], [0], [0]], {}, "step on axis 0 is 0"),
        ("Slice", [[0, 0], [1, 1], [0, -2]], {}, "repeat an axis"),
        ("Slice", [[0, 0], [1]], {}, "differ in length"),
        ("Split", [[1, 2]], {}, "add up to 2"),
        ("Squeeze", [[0]], {}, "axis 0 has size 2"),
        ("Tile", [[2]], {}, "all 2 axes"),
        ("Transpose", [], {"perm": [0, 0]}, "each of 2 axes once"),
        ("Unsqueeze", [[0, 0]], {}, "repeat an axis"),
    ],
)
def test_mistakes_are_explained(op, inputs, attributes, message):
    with pytest.raises(ValueError, match=message):
        run(op, counting(2, 3), *map(i64, inputs), **attributes)
