import numpy as np
import pytest

from kernel_checks import assert_same, f32, i64, run


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("shape", [(1, 2), (3, 4)])
def test_borders_may_be_wider_than_the_data(mode, shape):
    x = np.arange(1, np.prod(shape) + 1).reshape(shape)
    assert_same(run("Pad", x, i64([7, 0, 1, 9]), mode=mode), np.pad(x, [(7, 1), (0, 9)], mode))


@pytest.mark.parametrize(
    ("mode", "border"),
    [("constant", [0, 0]), ("edge", [4, 4]), ("reflect", [3, 2]), ("wrap", [2, 3])],
)
def test_negative_pads_crop_first(mode, border):
    assert_same(run("Pad", f32([1, 2, 3, 4]), i64([-1, 2]), mode=mode), f32([2, 3, 4, *border]))


def test_constant_padding_needs_no_data():
    assert_same(run("Pad", f32([]), i64([1, 1]), f32([7])), f32([7, 7]))
    assert_same(run("Pad", f32([1, 2]), i64([-3, 3]), f32(7)), f32([7, 7]))
    assert_same(run("Pad", f32([1, 2]), i64([3, -3]), f32(7)), f32([7, 7]))
    assert_same(run("Pad", f32(1), i64([])), f32(1))


def test_pad_takes_negative_axes():
    assert_same(run("Pad", f32([[1]]), i64([1, 0]), None, i64([-1])), f32([[0, 1]]))


def test_strings_are_blanked_with_empty_strings():
    x = np.array([["a", "b"]], object)
    assert run("Pad", x, i64([0, 1, 0, 0])).tolist() == [["", "a", "b"]]
    assert run("Pad", x, i64([0, 1, 0, 0]), np.array("z", object)).tolist() == [["z", "a", "b"]]
    assert run("Trilu", x, upper=0).tolist() == [["a", ""]]


@pytest.mark.parametrize(
    ("pads", "mode", "message"),
    [
        ([1], "constant", "1 starts and then 1 ends"),
        ([-2, -1], "constant", "crop less"),
        ([-2, 1], "edge", "nothing left"),
        ([1, 1], "mirror", "is unknown"),
    ],
)
def test_pad_explains_mistakes(pads, mode, message):
    with pytest.raises(ValueError, match=message):
        run("Pad", f32([1, 2]), i64(pads), mode=mode)


def test_center_crop_pad_leans_left():
    assert_same(run("CenterCropPad", f32([1, 2, 3, 4, 5]), i64([2])), f32([2, 3]))
    assert_same(run("CenterCropPad", f32([[1]]), i64([4]), axes=[-1]), f32([[0, 1, 0, 0]]))


def test_trilu_erases_nan_and_takes_any_diagonal():
    x = np.full((2, 2), np.nan, np.float32)
    assert_same(run("Trilu", x), f32([[np.nan, np.nan], [0, np.nan]]))
    assert_same(run("Trilu", x, i64(2**63 - 1)), np.zeros_like(x))
    assert_same(run("Trilu", x, i64(-(2**63))), x)
