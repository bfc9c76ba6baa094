import numpy as np
import pytest

import opdock
from jit.guarded_memory import GuardedAllocator
from opdock import Functional
from opdock_graph.fuser import FusedRegion


def by_definition(x, w, bias, pads):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), pads[::2], pads[1::2]])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w, optimize=True) + bias[:, None, None]


@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 0, 0, 0], [2, 0, 1, 3]])
def test_wide_3x3_convolutions_are_right_on_both_sides_of_each_size_threshold(pads):
    rng = np.random.default_rng(0)
    w, bias = rng.standard_normal((50, 49, 3, 3), np.float32), rng.standard_normal(50, np.float32)
    graph = opdock.trace(
        lambda x: Functional.Conv(x, w, bias, pads=pads), x=("float32", ["n", 49, "h", "w"])
    )
    session = opdock.Session(graph, engine="JIT")
    for n, height, width in [
        (1, 16, 16),
        (2, 15, 21),
        (1, 9, 8),
        (1, 4, 30),
        (0, 14, 14),
        (3, 14, 17),
    ]:
        x = rng.standard_normal((n, 49, height, width), np.float32)
        (got,), want = session.run(None, {"x": x}), by_definition(x, w, bias, pads)
        assert got.shape == want.shape
        assert np.linalg.norm(got - want) <= 3e-6 * np.linalg.norm(want)


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize(("inputs", "outputs"), [(16, 24), (19, 37)])
def test_blocks_of_tiles_cover_wide_images_and_large_batches_on_any_threads(lanes, inputs, outputs):
    rng = np.random.default_rng(3)
    w = rng.standard_normal((outputs, inputs, 3, 3), np.float32)
    bias = rng.standard_normal(outputs, np.float32)
    graph = opdock.trace(
        lambda x: Functional.Conv(x, w, bias, pads=[1] * 4), x=("float32", ["n", inputs, "h", "w"])
    )
    options = {"JIT": {"lanes": lanes}}
    one, two = (opdock.Session(graph, threads=n, engine_options=options) for n in (1, 2))
    for shape in [(2, 13, 403), (21, 14, 13), (19, 7, 9)]:
        x = rng.standard_normal((shape[0], inputs, *shape[1:]), np.float32)
        (got,), want = (
            one.run(None, {"x": GuardedAllocator().copy_of(x)}),
            by_definition(x, w, bias, [1] * 4),
        )
        assert np.linalg.norm(got - want) <= 3e-6 * np.linalg.norm(want)
        np.testing.assert_array_equal(two.run(None, {"x": x})[0], got)


@pytest.mark.parametrize("before", [[0, 3, 1, 2], [0, 3, 2, 1], [1, 3, 0, 2], [2, 3, 1, 0]])
@pytest.mark.parametrize("after", [[0, 2, 3, 1], [3, 2, 0, 1]])
def test_an_unpadded_input_is_read_in_place_in_any_order_and_never_past_its_end(before, after):
    rng = np.random.default_rng(4)
    w, x = (
        rng.standard_normal((16, 17, 3, 3), np.float32),
        rng.standard_normal((15, 16, 17, 17), np.float32),
    )

    def model(x):
        y = Functional.Conv(Functional.Transpose(x, perm=before), w)
        return Functional.Transpose(y, perm=after)

    (got,) = opdock.Session(opdock.trace(model, x=x)).run(
        None, {"x": GuardedAllocator().copy_of(x)}
    )
    want = by_definition(x.transpose(before), w, np.zeros(16), [0] * 4).transpose(after)
    assert np.linalg.norm(got - want) <= 3e-6 * np.linalg.norm(want)


def test_the_answer_does_not_depend_on_the_sizes_that_came_before():
    rng = np.random.default_rng(1)
    w = rng.standard_normal((48, 48, 3, 3), np.float32)
    graph = opdock.trace(lambda x: Functional.Conv(x, w), x=("float32", [1, 48, "h", "w"]))
    inputs = [{"x": rng.standard_normal((1, 48, n, n), np.float32)} for n in (5, 9, 20)]
    forwards, backwards = opdock.Session(graph), opdock.Session(graph)
    first = [forwards.run(None, feed)[0] for feed in inputs]
    second = [backwards.run(None, feed)[0] for feed in reversed(inputs)]
    for one, other in zip(first, reversed(second), strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize(("taps", "dilation"), [(3, 1), (3, 2), (5, 1), (5, 3), (7, 1), (7, 2)])
def test_wide_1d_convolutions_are_right_at_any_length(taps, dilation):
    rng = np.random.default_rng(2)
    w = rng.standard_normal((130, 129, taps), np.float32)
    graph = opdock.trace(
        lambda x: Functional.Conv(x, w, dilations=[dilation], pads=[taps, 1]),
        x=("float32", ["n", 129, "length"]),
    )
    session = opdock.Session(graph, engine="JIT")
    for n, length in [(1, 200), (2, 163), (1, 20), (1, 201)]:
        x = rng.standard_normal((n, 129, length), np.float32)
        padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (taps, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (taps - 1) * dilation + 1, 2)
        want = np.einsum("nclk,ock->nol", windows[..., ::dilation], w, optimize=True)
        (got,) = session.run(None, {"x": x})
        assert got.shape == want.shape
        assert np.linalg.norm(got - want) <= 3e-6 * np.linalg.norm(want)


def test_one_program_serves_every_remainder_of_the_length(monkeypatch):
    built, build = [], FusedRegion._program_for
    monkeypatch.setattr(
        FusedRegion, "_program_for", lambda *given: built.append(1) or build(*given)
    )
    w = np.ones((128, 128, 5), np.float32)
    graph = opdock.trace(
        lambda x: Functional.Conv(x, w, pads=[2, 2]), x=("float32", [1, 128, "length"])
    )
    session = opdock.Session(graph, engine="JIT")
    for length in range(100, 108):
        session.run(None, {"x": np.ones((1, 128, length), np.float32)})
    assert len(built) == 1
