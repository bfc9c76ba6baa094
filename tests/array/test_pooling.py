import numpy as np
import pytest

from peers.layers import (
    assert_close,
    assert_keeps_precision,
    assert_matches_peer,
    integers,
    normal,
    pick,
    run,
)


def random_window(seed):
    rng = np.random.default_rng(seed)
    rank = 1 + seed % 3
    taps = integers(rng, 2, 4, rank)
    attributes = {"kernel_shape": taps, "strides": integers(rng, 1, 3, rank)}
    if seed % 4:
        attributes["pads"] = [int(rng.integers(k)) for k in taps * 2]
        attributes |= {"dilations": integers(rng, 1, 2, rank), "ceil_mode": pick(rng, 0, 1)}
    else:
        attributes["auto_pad"] = pick(rng, "SAME_UPPER", "SAME_LOWER", "VALID")
    return rng, normal(rng, 2, 2, *integers(rng, 7, 10, rank)), attributes


@pytest.mark.parametrize("seed", range(48))
def test_max_pool_and_its_indices_match_the_peer_among_ties(seed):
    rng, x, attributes = random_window(seed)
    order = pick(rng, 0, 1)
    assert_matches_peer("MaxPool", x.round(), storage_order=order, num_outputs=2, **attributes)


@pytest.mark.parametrize("seed", range(48))
def test_average_pool_matches_the_peer(seed):
    rng, x, attributes = random_window(seed)
    assert_matches_peer("AveragePool", x, count_include_pad=pick(rng, 0, 1), **attributes)


@pytest.mark.parametrize("seed", range(24))
def test_lp_pool_matches_the_peer(seed):
    rng, x, attributes = random_window(seed)
    assert_matches_peer("LpPool", x, p=pick(rng, 1, 2, 3), **attributes)


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_global_pools_keep_their_precision_over_a_large_image(op, dtype):
    x = normal(np.random.default_rng(0), 2, 2, 30, 20, 4) + 40
    assert_keeps_precision(op, x, dtype=dtype, opset=21)


@pytest.mark.parametrize(("dtype", "lowest"), [("int8", -128), ("uint8", 0), ("float16", -np.inf)])
def test_padding_never_wins_a_tie_with_the_lowest_value(dtype, lowest):
    x = np.full((1, 2, 2), lowest, dtype)
    y, indices = run("MaxPool", x, kernel_shape=[2], pads=[1, 1], num_outputs=2)
    assert_close(y, np.full((1, 2, 3), lowest))
    assert_close(indices, [[[0, 0, 1], [2, 2, 3]]])


def test_max_pool_reports_nan_and_where_it_is():
    x = np.float32([[[1, np.nan, 3, 2]]])
    y, indices = run("MaxPool", x, kernel_shape=[2], num_outputs=2)
    assert_close(y, [[[np.nan, np.nan, 3]]])
    assert_close(indices, [[[1, 1, 2]]])


def test_ceil_mode_overhang_is_not_counted_as_padding():
    x = np.ones((1, 1, 4), np.float32)
    window = {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    assert_close(run("AveragePool", x, count_include_pad=1, **window), [[[2 / 3, 1, 1 / 2]]])


def test_ceil_mode_keeps_a_window_longer_than_the_input():
    x = np.float32([[[1, 3]]])
    assert_close(run("AveragePool", x, kernel_shape=[9], strides=[9], ceil_mode=1), [[[2]]])


def test_ceil_mode_adds_no_window_to_valid_padding():
    x = np.float32([[[1, 2, 3, 4, 5]]])
    y = run("MaxPool", x, kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1)
    assert_close(y, [[[2, 4]]])


def test_same_padding_allows_for_dilation():
    x = np.float32([[[4, 1, 2, 3]]])
    y = run("MaxPool", x, kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER")
    assert_close(y, [[[1, 4, 3, 2]]])


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_empty_inputs_give_empty_outputs(op):
    assert run(op, np.ones((0, 2, 5), np.float32), kernel_shape=[2]).shape == (0, 2, 4)
    empty = np.ones((1, 2, 0), np.float32)
    assert run(op, empty, kernel_shape=[2], auto_pad="SAME_UPPER").shape == (1, 2, 0)


@pytest.mark.parametrize("size", [4, 5])
def test_unpooling_puts_each_maximum_back(size):
    x = normal(np.random.default_rng(0), 2, 3, size, size)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    y, indices = run("MaxPool", x, num_outputs=2, **window)
    restored = run("MaxUnpool", y, indices, np.int64(x.shape) if size % 2 else None, **window)
    assert_close(restored, np.where(np.isin(x, y), x, 0))


@pytest.mark.parametrize("index", [-1, 2])
def test_unpooling_refuses_an_index_outside_the_output(index):
    with pytest.raises(IndexError, match="out of range"):
        run("MaxUnpool", np.float32([[[1]]]), np.int64([[[index]]]), kernel_shape=[2])
