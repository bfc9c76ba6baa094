import itertools

import numpy as np
import pytest

from peers.layers import assert_close, assert_matches_peer, normal, pick, run

MODES = ["nearest", "linear", "cubic"]
TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("mode", "transform"), list(itertools.product(MODES, TRANSFORMS)))
def test_resize_matches_the_peer(mode, transform, seed):
    rng = np.random.default_rng([seed, MODES.index(mode), TRANSFORMS.index(transform)])
    x = normal(rng, 2, 2, 8, 10)
    target = [np.float32([1, 1, pick(rng, 0.4, 0.6, 1.7, 3), pick(rng, 0.7, 1, 1.3, 2)])]
    if seed % 2:
        target = [None, np.int64([2, 2, pick(rng, 2, 4, 16), pick(rng, 1, 5, 20)])]
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": transform,
        "nearest_mode": pick(rng, *ROUNDINGS),
        "cubic_coeff_a": pick(rng, -0.5, -0.75),
        "exclude_outside": pick(rng, 0, int(mode == "cubic")),
        "antialias": pick(rng, 0, int(mode != "nearest")),
    }
    assert_matches_peer("Resize", x, None, *target, **attributes)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("sizes", [(5, 6), (1, 3), (8, 12)])
def test_cropping_matches_the_peer(mode, sizes):
    x = normal(np.random.default_rng(0), 1, 2, 7, 9)
    roi = np.float32([0, 0, -0.22, 0.93, 1, 1, 0.81, 0.12])
    attributes = {
        "coordinate_transformation_mode": "tf_crop_and_resize",
        "extrapolation_value": 7.0,
    }
    assert_matches_peer("Resize", x, roi, None, np.int64([1, 2, *sizes]), mode=mode, **attributes)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_keeping_the_aspect_ratio_matches_the_peer(policy):
    x = normal(np.random.default_rng(0), 1, 2, 7, 10)
    attributes = {"axes": [3, 2], "keep_aspect_ratio_policy": policy, "mode": "linear"}
    assert_matches_peer("Resize", x, None, None, np.int64([5, 12]), **attributes)


def test_a_crop_is_applied_though_the_shape_stays():
    x, crop = np.float32([0, 1, 2]), {"coordinate_transformation_mode": "tf_crop_and_resize"}
    y = run("Resize", x, np.float32([1, 0.5]), None, [3], mode="linear", **crop)
    assert_close(y, [2, 1.5, 1])


def test_scales_apply_to_the_cropped_region():
    x, crop = np.float32([0, 1, 2, 3]), {"coordinate_transformation_mode": "tf_crop_and_resize"}
    y = run("Resize", x, np.float32([0, 0.5]), np.float32([2]), mode="linear", **crop)
    assert_close(y, [0, 0.5, 1, 1.5])


@pytest.mark.parametrize(("size", "length"), [(26, 64), (14, 46), (49, 21), (20, 6)])
def test_nearest_positions_are_exact(size, length):
    x, steps = np.arange(size), np.arange(length)
    floor = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    assert_close(run("Resize", x, None, None, [length], **floor), steps * size // length)
    halves_up = run("Resize", x, None, None, [length], nearest_mode="round_prefer_ceil")
    assert_close(halves_up, (2 * steps + 1) * size // (2 * length))


def test_any_axis_can_be_interpolated():
    x = np.float32([0, 4]).reshape(2, 1, 1, 1)
    y = run("Resize", x, None, np.float32([2]), axes=[-4], mode="linear")
    assert_close(y.reshape(-1), [0, 1, 3, 4])


@pytest.mark.parametrize("values", [[2**62 + 1, -1], [True, False], ["a", "bc"], [1j, np.inf]])
def test_nearest_copies_any_dtype_exactly(values):
    x = np.array(values, dtype=object if isinstance(values[0], str) else None)
    assert_close(run("Resize", x, None, np.float32([2])), x.repeat(2))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "float16", "bfloat16"])
def test_narrow_dtypes_are_rounded_once_and_do_not_wrap(dtype):
    x = np.float32([0, 0, 127, 127, 0, 3])
    exact = run("Resize", x, None, np.float32([3]), mode="cubic")
    if "int" in dtype:
        exact = exact.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert_close(
        run("Resize", x.astype(dtype), None, np.float32([3]), mode="cubic"), exact.astype(dtype)
    )


def test_empty_tensors_stand_for_absent_inputs():
    x, nothing = np.ones((0, 3), np.float32), np.float32([])
    assert run("Resize", x, nothing, nothing, np.int64([0, 6]), mode="linear").shape == (0, 6)


@pytest.mark.parametrize(
    ("scales", "sizes", "message"),
    [
        (None, None, "either scales or sizes"),
        ([2.0], [2], "either scales or sizes"),
        ([0.0], None, "positive"),
        (None, [-1], "negative"),
        ([2.0, 2.0], None, "scales has 2 values"),
    ],
)
def test_a_bad_target_is_named(scales, sizes, message):
    with pytest.raises(ValueError, match=message):
        run("Resize", np.float32([1, 2]), None, scales and np.float32(scales), sizes)
