"""Windows, pads, strides and dilations that dwarf the input cost only what the result needs."""

import contextlib
import itertools
import math
import tracemalloc

import numpy as np
import pytest

import opdock
from one_node import model_of, normal, run_everywhere
from opdock_array import _windows
from standins.primitive_device import assert_only_primitives_ran, primitive_session

FAR = 10**9


def axis_windows(size, taps, stride, dilation, before, after, ceil_mode=0):
    """By ONNX's text: for each step, the taps on the input with their places, and a count."""
    slack = size + before + after - (taps - 1) * dilation - 1
    steps = (-(-slack // stride) if ceil_mode else slack // stride) + 1
    starts = [j * stride - before for j in range(steps)]
    return [
        (
            [
                ((at - start) // dilation, at)
                for at in range(size)
                if (at - start) % dilation == 0 and 0 <= (at - start) // dilation < taps
            ],
            min(taps, -((start - size - after) // dilation)),
        )
        for start in starts
        if start < size or not ceil_mode
    ]


def each_window(sizes, window):
    """Return the result's spatial shape, and each step's index, (tap, place) pairs and count."""
    rank, pads = len(sizes), window["pads"]
    rows = sizes, window["kernel_shape"], window["strides"], window["dilations"]
    axes = [
        axis_windows(*row, window.get("ceil_mode", 0))
        for row in zip(*rows, pads[:rank], pads[rank:], strict=True)
    ]
    shape, found = tuple(map(len, axes)), []
    for step in np.ndindex(shape):
        pairs, counts = zip(*(axis[j] for axis, j in zip(axes, step, strict=True)), strict=True)
        seen = [tuple(zip(*each, strict=True)) for each in itertools.product(*pairs)]
        found.append((step, seen, math.prod(counts)))
    return shape, found


def pooled(op, x, window, count_include_pad=0):
    shape, windows = each_window(x.shape[2:], window)
    y = np.full((*x.shape[:2], *shape), -np.inf if op == "MaxPool" else 0.0)
    for step, seen, count in windows:
        if values := [x[..., *at].astype(float) for _, at in seen]:
            y[..., *step] = {
                "MaxPool": np.max(values, 0),
                "LpPool": np.linalg.norm(values, axis=0),
                "AveragePool": np.sum(values, 0) / (count if count_include_pad else len(values)),
            }[op]
    return y.astype(x.dtype)


def drawn(seed, *, max_taps=FAR):
    """A window whose attributes are each small or huge, and an input that gives it a few steps."""
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    sizes, rows = rng.integers(1, 8, rank).tolist(), []
    for size in sizes:
        taps, dilation = (int(rng.choice([1, 2, 3, 20, FAR])) for _ in range(2))
        span = ((taps := min(taps, max_taps)) - 1) * dilation + 1
        before = int(rng.choice([0, 1, span - 1, (taps // 2) * dilation, span + 2, FAR]))
        after = max(span - size - before, 0) + int(rng.choice([0, 3, FAR]))
        slack = size + before + after - span
        stride = int(rng.choice([1, 2, FAR])) if slack < 10 else slack // int(rng.integers(1, 4))
        rows.append((taps, stride, dilation, before, after))
    taps, strides, dilations, before, after = map(list, zip(*rows, strict=True))
    window = {"kernel_shape": taps, "strides": strides, "dilations": dilations}
    return normal(2, 2, *sizes), window | {"pads": before + after}


@contextlib.contextmanager
def at_most(nbytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < nbytes
    finally:
        tracemalloc.stop()


def by_body(op, *inputs, symbolic, **attributes):
    model, feeds = model_of(op, *inputs, **attributes)
    for dim in model.graph.input[0].type.tensor_type.shape.dim[2:] if symbolic else ():
        dim.dim_param = "n"
    session = primitive_session(model)
    assert_only_primitives_ran(session)
    return session.run(None, feeds)[0]


def assert_close(found, expected):
    np.testing.assert_allclose(
        found,
        expected,
        1e-4,
        1e-5 * np.abs(expected[np.isfinite(expected)]).max(initial=0),
        strict=True,
    )


@pytest.mark.parametrize("seed", range(30))
def test_pools_read_only_the_taps_that_lie_on_the_input(seed):
    x, window = drawn(seed)
    window["ceil_mode"], counting = seed % 2, {"count_include_pad": seed // 2 % 2}
    for op, more in ("MaxPool", {}), ("LpPool", {}), ("AveragePool", counting):
        expected = pooled(op, x, window, **more)
        assert_close(run_everywhere(op, x, **window, **more), expected)
        if op != "LpPool" and seed % 5 < 2:
            assert_close(by_body(op, x, symbolic=seed % 5, **window, **more), expected)


@pytest.mark.parametrize("seed", range(30))
def test_max_pool_gives_the_first_index_among_ties(seed):
    x, window = drawn(seed)
    x, order, sizes = x.round(), seed % 2, x.shape[2:]
    shape, windows = each_window(sizes, window)
    expected = np.full((2, 2, *shape), -1)
    for (step, seen, _), image in itertools.product(windows, np.ndindex(2, 2)):
        if seen:
            best = max((at for _, at in seen), key=x[image].__getitem__)
            offset = (2 * image[0] + image[1]) * math.prod(sizes)
            expected[*image, *step] = offset + np.ravel_multi_index(best, sizes, order="CF"[order])
    _, indices = run_everywhere("MaxPool", x, storage_order=order, num_outputs=2, **window)
    np.testing.assert_array_equal(indices, expected)


@pytest.mark.parametrize("seed", range(30))
def test_convolutions_and_their_transposes_skip_the_padding(seed, monkeypatch):
    monkeypatch.setattr(_windows, "BLOCK_ELEMENTS", 1 if seed % 2 else 1 << 22)
    x, window = drawn(seed, max_taps=3)
    w, (shape, windows) = normal(3, 2, *window["kernel_shape"]), each_window(x.shape[2:], window)
    g = normal(2, 3, *shape, seed=1)
    y, back = np.zeros_like(g), np.zeros_like(x)
    for step, seen, _ in windows:
        for tap, at in seen:
            y[..., *step] += x[..., *at] @ w[..., *tap].T
            back[..., *at] += g[..., *step] @ w[..., *tap]
    assert_close(run_everywhere("Conv", x, w, **window), y)
    if seed % 5 < 2:
        assert_close(by_body("Conv", x, w, symbolic=seed % 5, **window), y)

    rank, rows = len(shape), (window[name] for name in ("kernel_shape", "strides", "dilations"))
    extra = [
        size + window["pads"][axis] + window["pads"][rank + axis] - (n - 1) * s - (k - 1) * d - 1
        for axis, (size, n, k, s, d) in enumerate(zip(x.shape[2:], shape, *rows, strict=True))
    ]
    assert_close(run_everywhere("ConvTranspose", g, w, output_padding=extra, **window), back)
    columns = np.einsum("nms,mct->ncts", g.reshape(2, 3, -1), w.reshape(3, 2, -1))
    block = np.int64(window.pop("kernel_shape"))
    columns = columns.reshape(2, -1, math.prod(shape))
    assert_close(run_everywhere("Col2Im", columns, np.int64(x.shape[2:]), block, **window), back)


def test_a_window_that_stands_for_a_global_pool_takes_no_more_than_one():
    x = normal(1, 1280, 7, 7)
    window = {"kernel_shape": [1280] * 2, "strides": [1280] * 2, "ceil_mode": 1}
    model, feeds = model_of("AveragePool", x, count_include_pad=1, **window)
    for session in opdock.Session(model), primitive_session(model):
        with at_most(8 * x.nbytes):
            assert_close(session.run(None, feeds)[0], x.mean((2, 3), keepdims=True))


def test_a_long_window_with_as_many_steps_is_not_quadratic():
    taps, x = 300_000, np.float32([[[1, 3, 2]]])
    y = run_everywhere("MaxPool", x, kernel_shape=[taps], pads=[taps - 1] * 2)
    assert y.ravel().tolist() == [1, *[3] * taps, 2]


def test_an_axis_that_grows_waits_for_one_that_shrinks():
    x, window = normal(1, 1, 1, 5000), {"kernel_shape": [5000] * 2, "pads": [4999, 0, 4999, 0]}
    model, feeds = model_of("MaxPool", x, **window)
    for session in opdock.Session(model), primitive_session(model):
        with at_most(2 << 20):
            assert_close(session.run(None, feeds)[0], np.full((1, 1, 5000, 1), x.max()))


def test_a_window_too_wide_for_64_bits_still_finds_the_input():
    window = {"kernel_shape": [2**62 + 1], "dilations": [2**62], "auto_pad": "SAME_UPPER"}
    x = normal(1, 2, 5)
    assert_close(run_everywhere("AveragePool", x, **window), x)
