import numpy as np
import pytest

from peers.layers import assert_close, assert_matches_peer, normal, pick, run


def regions(rng, count):
    """Boxes of every size, some of them partly or wholly outside a small image."""
    corners = rng.uniform(-4, 14, (count, 2))
    return np.hstack([corners, corners + rng.uniform(0.1, 12, (count, 2))]).astype(np.float32)


@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("sampling_ratio", [0, 1, 3])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align_matches_the_peer(mode, sampling_ratio, transform):
    rng = np.random.default_rng(0)
    inputs = normal(rng, 2, 3, 8, 9), regions(rng, 30), rng.integers(2, size=30)
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.8, "mode": mode}
    attributes |= {"sampling_ratio": sampling_ratio, "coordinate_transformation_mode": transform}
    assert_matches_peer("RoiAlign", *inputs, opset=21, **attributes)


@pytest.mark.parametrize("scale", [0.5, 1.0])
def test_max_roi_pool_matches_the_peer(scale):
    rng = np.random.default_rng(0)
    rois = np.hstack([rng.integers(2, size=(40, 1)), regions(rng, 40).round()]).astype(np.float32)
    attributes = {"pooled_shape": [2, 3], "spatial_scale": scale}
    assert_matches_peer("MaxRoiPool", normal(rng, 2, 3, 8, 9), rois, opset=21, **attributes)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_no_regions_give_no_results(dtype):
    x, rois = np.ones((1, 3, 4, 4), dtype), np.ones((0, 5), dtype)
    assert run("RoiAlign", x, rois[:, 1:], np.int64([])).shape == (0, 3, 1, 1)
    assert run("MaxRoiPool", x, rois, pooled_shape=[2, 2]).shape == (0, 3, 2, 2)


def test_a_region_of_no_area_has_no_samples():
    x = np.ones((1, 1, 4, 4), np.float32)
    assert_close(run("RoiAlign", x, np.float32([[2, 2, 2, 2]]), np.int64([0])), [[[[0]]]])


@pytest.mark.parametrize("image", [-1, 1])
def test_a_region_must_name_an_image(image):
    x = np.ones((1, 1, 4, 4), np.float32)
    with pytest.raises(IndexError, match="batch index"):
        run("RoiAlign", x, np.float32([[0, 0, 2, 2]]), np.int64([image]))


@pytest.mark.parametrize("seed", range(20))
def test_suppression_matches_the_peer_among_ties_and_flipped_corners(seed):
    rng = np.random.default_rng(seed)
    boxes = rng.integers(0, 6, (2, 40, 4)).astype(np.float32)
    scores = normal(rng, 2, 3, 40).round(1)
    limit = np.int64([pick(rng, 0, 3, 100, 2**63 - 1)])
    thresholds = np.float32([pick(rng, 0, 0.25, 0.5, 1)]), pick(rng, None, np.float32([0]))
    inputs = boxes, scores, limit, *thresholds
    assert_matches_peer("NonMaxSuppression", *inputs, center_point_box=seed % 2)


@pytest.mark.parametrize("count", [0, 2])
def test_suppression_may_select_nothing(count):
    boxes, scores = np.ones((1, count, 4), np.float32), np.ones((1, 2, count), np.float32)
    assert run("NonMaxSuppression", boxes, scores).shape == (0, 3)
    limits = np.int64([5]), np.float32([0.5]), np.float32([2])
    assert run("NonMaxSuppression", boxes, scores, *limits).shape == (0, 3)
