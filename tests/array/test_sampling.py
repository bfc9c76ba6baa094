import numpy as np
import pytest

from opdock_array import _windows
from peers.layers import assert_close, assert_keeps_precision, assert_matches_peer, normal, run

PADDINGS = ["zeros", "border", "reflection"]


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", PADDINGS)
@pytest.mark.parametrize(
    ("mode", "rank"), [("nearest", 2), ("nearest", 3), ("linear", 2), ("linear", 3), ("cubic", 2)]
)
def test_grid_sample_matches_the_peer(mode, rank, padding_mode, align_corners, monkeypatch):
    monkeypatch.setattr(_windows, "BLOCK_ELEMENTS", 50)
    rng = np.random.default_rng(0)
    x, grid = normal(rng, 2, 3, *(4, 5, 3)[:rank]), 2 * normal(rng, 2, *(5, 6, 2)[:rank], rank)
    attributes = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    assert_matches_peer("GridSample", x, grid, **attributes)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_positions_are_not_computed_in_a_narrow_float(dtype):
    rng = np.random.default_rng(0)
    x, grid = normal(rng, 1, 2, 30, 40), normal(rng, 1, 5, 5, 2) / 2
    assert_keeps_precision("GridSample", x, grid, dtype=dtype)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_far_positions_read_the_padding(mode):
    x, grid = np.float32([[[3, 5]]]), np.float32([[[-np.inf], [-1e30], [1e30], [np.inf]]])
    assert_close(run("GridSample", x, grid, mode=mode), [[[0, 0, 0, 0]]])
    assert_close(run("GridSample", x, grid, mode=mode, padding_mode="border"), [[[3, 3, 5, 5]]])
    assert_close(run("GridSample", x * np.inf, grid, mode=mode), [[[0, 0, 0, 0]]])


@pytest.mark.parametrize("padding_mode", PADDINGS)
def test_a_nan_position_gives_nan_there_alone(padding_mode):
    x, grid = np.float32([[[3, 5]]]), np.float32([[[np.nan], [0]]])
    assert_close(run("GridSample", x, grid, padding_mode=padding_mode), [[[np.nan, 4]]])


@pytest.mark.parametrize("align_corners", [0, 1])
def test_a_single_pixel_reflects_onto_itself(align_corners):
    x, grid = np.float32([[[7]]]), np.float32([[[-3.3], [0.4], [9]]])
    y = run("GridSample", x, grid, padding_mode="reflection", align_corners=align_corners)
    assert_close(y, [[[7, 7, 7]]])


def test_integers_are_cast_at_the_end_and_halves_round_to_even():
    x, grid = np.int64([[[0, 3, 2**60 + 1]]]), np.float32([[[-0.5], [0.5]]])
    assert_close(run("GridSample", x, grid[:, :1], align_corners=1), [[[1]]])
    assert_close(run("GridSample", x, grid, align_corners=1, mode="nearest"), [[[0, 2**60 + 1]]])


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("size", [(2, 1, 3, 4), (2, 1, 2, 3, 4)])
def test_affine_grid_matches_the_peer(size, align_corners):
    theta = normal(np.random.default_rng(0), 2, len(size) - 2, len(size) - 1)
    assert_matches_peer("AffineGrid", theta, np.int64(size), align_corners=align_corners)


def test_empty_grids_give_empty_outputs():
    grid = run("AffineGrid", np.ones((2, 2, 3), np.float32), np.int64([2, 1, 0, 4]))
    assert run("GridSample", np.ones((2, 3, 4, 4), np.float32), grid).shape == (2, 3, 0, 4)


def test_a_grid_of_the_wrong_rank_is_named():
    with pytest.raises(ValueError, match="the grid has shape"):
        run("GridSample", np.ones((1, 1, 4, 4), np.float32), np.ones((1, 4, 4, 3), np.float32))
