import tracemalloc

import numpy as np
import pytest

from opdock import Functional
from opdock_array import _windows
from peers.layers import (
    assert_close,
    assert_keeps_precision,
    assert_matches_peer,
    integers,
    normal,
    pick,
    run,
)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.fixture(params=[1 << 22, 40], ids=["whole", "blocks"])
def budget(request, monkeypatch):
    monkeypatch.setattr(_windows, "BLOCK_ELEMENTS", request.param)


@pytest.mark.parametrize("seed", range(40))
def test_conv_matches_the_peer(seed, budget):
    rng = np.random.default_rng(seed)
    rank, group, depth, maps = integers(rng, 1, 3, 4)
    attributes = {"group": group, "strides": integers(rng, 1, 3, rank)}
    if seed % 2:
        attributes["auto_pad"] = pick(rng, "SAME_UPPER", "SAME_LOWER", "VALID")
    else:
        attributes |= {
            "pads": integers(rng, 0, 3, 2 * rank),
            "dilations": integers(rng, 1, 2, rank),
        }
    x = normal(rng, pick(rng, 1, 2), group * depth, *integers(rng, 5, 7, rank))
    w = normal(rng, group * maps, depth, *integers(rng, 1, 3, rank))
    assert_matches_peer("Conv", x, w, pick(rng, None, normal(rng, group * maps)), **attributes)


@pytest.mark.parametrize("seed", range(40))
def test_conv_transpose_matches_the_peer(seed, budget):
    rng = np.random.default_rng(seed)
    rank, group, depth, maps = integers(rng, 1, 3, 4)
    strides, taps = integers(rng, 1, 3, rank), integers(rng, 3, 4, rank)
    sizes = integers(rng, 3, 4, rank)
    attributes = {"group": group, "strides": strides, "dilations": integers(rng, 1, 2, rank)}
    if seed % 3 == 0:
        attributes["auto_pad"] = pick(rng, "SAME_UPPER", "SAME_LOWER", "VALID")
    elif seed % 3 == 1:
        attributes["output_shape"] = [n * stride for n, stride in zip(sizes, strides, strict=True)]
    else:
        attributes["pads"] = integers(rng, 0, 2, 2 * rank)
        attributes["output_padding"] = [int(rng.integers(stride)) for stride in strides]
    x, w = normal(rng, 2, group * depth, *sizes), normal(rng, group * depth, maps, *taps)
    assert_matches_peer("ConvTranspose", x, w, normal(rng, group * maps), **attributes)


@pytest.mark.parametrize("seed", range(12))
def test_col2im_adds_each_value_where_its_tap_lies(seed):
    rng = np.random.default_rng(seed)
    rank = 2 + seed % 2
    image, block = rng.integers(5, 8, rank), rng.integers(1, 4, rank)
    dilations, strides = rng.integers(1, 3, (2, rank))
    pads = rng.integers(0, 3, 2 * rank)
    steps = (image + pads[:rank] + pads[rank:] - (block - 1) * dilations - 1) // strides + 1
    x = normal(rng, 2, 2 * block.prod(), steps.prod())
    attributes = {"dilations": dilations.tolist(), "strides": strides.tolist()}
    expected = np.zeros((2, 2, *image))
    columns = x.reshape(2, 2, *block, *steps)
    for at in np.ndindex(*block, *steps):
        place = at[:rank] * dilations + at[rank:] * strides - pads[:rank]
        if ((place >= 0) & (place < image)).all():
            expected[(..., *place)] += columns[(..., *at)]
    assert_close(run("Col2Im", x, image, block, pads=pads.tolist(), **attributes), expected)


@pytest.mark.parametrize("seed", range(10))
def test_deform_conv_matches_the_peer(seed, budget):
    rng = np.random.default_rng(seed)
    group, offset_group = pick(rng, 1, 2, 3), pick(rng, 1, 2, 3)
    x, w = normal(rng, 2, 6, 5, 6), normal(rng, 6, 6 // group, 2, 3)
    offset = 2 * normal(rng, 2, offset_group * 12, 3, 4)
    mask = pick(rng, None, normal(rng, 2, offset_group * 6, 3, 4))
    window = {"pads": [1, 0, 1, 2], "strides": [2, 1], "dilations": [1, 2]}
    groups = {"group": group, "offset_group": offset_group}
    assert_matches_peer("DeformConv", x, w, offset, normal(rng, 6), mask, **window, **groups)


@pytest.mark.parametrize("rank", [1, 3])
def test_deform_conv_by_a_whole_pixel_is_conv_of_the_shifted_image(rank):
    rng = np.random.default_rng(0)
    x, w = normal(rng, 1, 2, *[4] * rank), normal(rng, 3, 2, *[2] * rank)
    offset = np.zeros((1, 2**rank * rank, *[3] * rank), np.float32)
    offset[:, ::rank] = 1
    shifted = np.concatenate([x[:, :, 1:], np.zeros_like(x[:, :, :1])], axis=2)
    assert_close(run("DeformConv", x, w, offset), run("Conv", shifted, w))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_long_sums_are_rounded_once(op, dtype):
    rng = np.random.default_rng(0)
    assert_keeps_precision(op, normal(rng, 1, 8, 40), normal(rng, 8, 8, 9), dtype=dtype)


def test_same_padding_allows_for_dilation():
    x = np.float32([[[1, 2, 3, 4]]])
    y = run("Conv", x, ones(1, 1, 2), auto_pad="SAME_LOWER", dilations=[3])
    assert_close(y, [[[2, 3, 1 + 4, 2]]])


def test_conv_takes_four_spatial_axes():
    y = run("Conv", ones(1, 2, 3, 3, 3, 3), ones(1, 2, 2, 2, 2, 2))
    assert_close(y, np.full((1, 1, 2, 2, 2, 2), 32))


def test_same_transposed_with_a_kernel_shorter_than_its_stride_fills_the_output():
    x, w, b = np.float32([[[1, 2]]]), ones(1, 1, 1), np.float32([10])
    y = run("ConvTranspose", x, w, b, auto_pad="SAME_UPPER", strides=[3])
    assert_close(y, [[[11, 10, 10, 12, 10, 10]]])


@pytest.mark.parametrize(("op", "length"), [("Conv", 3), ("ConvTranspose", 7)])
def test_no_images_give_no_results_and_no_channels_give_the_bias(op, length):
    assert run(op, ones(0, 2, 5), ones(2, 2, 3)).shape == (0, 2, length)
    w = ones(1, 0, 3) if op == "Conv" else ones(0, 1, 3)
    assert_close(run(op, ones(1, 0, 5), w, np.float32([4])), np.full((1, 1, length), 4))


def test_nan_reaches_only_the_windows_that_hold_it():
    x = np.float32([[[1, 1, 1, np.nan], [1, 1, 1, 1]]])
    assert_close(run("Conv", x, ones(2, 1, 2), group=2), [[[2, 2, np.nan], [2, 2, 2]]])


def test_unfolding_a_large_image_takes_bounded_memory():
    x, w = ones(1, 4, 300, 300), ones(1, 4, 11, 11)
    Functional.Conv(w, w, engine="NUMPY")
    tracemalloc.start()
    Functional.Conv(x, w, engine="NUMPY")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes * 11 * 11 / 4


@pytest.mark.parametrize("dilation", [1, 3])
def test_causal_conv_in_chunks_equals_one_pass(dilation):
    rng = np.random.default_rng(0)
    x, w, b = normal(rng, 2, 3, 9), normal(rng, 3, 1, 3), normal(rng, 3)
    z = run("Conv", x, w, b, group=3, dilations=[dilation], pads=[2 * dilation, 0])
    state, parts = None, []
    for chunk in np.split(x, [0, 1, 1, 5], axis=2):
        y, state = run(
            "CausalConvWithState", chunk, w, b, state, dilation=dilation, activation="silu"
        )
        parts.append(y)
    assert_close(np.concatenate(parts, axis=2), z / (1 + np.exp(-z)))
    assert_close(state, x[:, :, -2 * dilation :])


@pytest.mark.parametrize(
    ("w", "attributes", "message"),
    [
        (ones(2, 3, 3), {}, "X has 4 channels"),
        (ones(3, 2, 3), {"group": 2}, "group is 2"),
        (ones(2, 4, 3, 3), {}, "same rank"),
        (ones(2, 4, 9), {}, "does not fit"),
        (ones(2, 4, 3), {"kernel_shape": [2]}, "kernel_shape"),
        (ones(2, 4, 3), {"strides": [0]}, "strides"),
        (ones(2, 4, 3), {"pads": [1]}, "pads"),
        (ones(2, 4, 3), {"auto_pad": "SAME"}, "auto_pad"),
    ],
)
def test_conv_names_what_does_not_fit(w, attributes, message):
    with pytest.raises(ValueError, match=message):
        run("Conv", ones(1, 4, 5), w, **attributes)
