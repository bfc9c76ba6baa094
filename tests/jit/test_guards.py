"""New sizes reuse a region's program."""

import numpy as np
import pytest

import opdock
from one_node import normal
from opdock import Functional as F
from opdock_graph.fuser import FusedRegion


@pytest.fixture
def builds(monkeypatch):
    built, build = [], FusedRegion._program_for
    monkeypatch.setattr(
        FusedRegion, "_program_for", lambda *given: built.append(1) or build(*given)
    )
    return built


def pool(op, size, stride, **more):
    return lambda x: F[op](x, kernel_shape=[size] * 2, strides=[stride] * 2, **more)


def conv(size, stride, auto_pad, group=1):
    w = normal(2, 2 // group, size, size)
    return lambda x: F.Conv(x, w, strides=[stride] * 2, auto_pad=auto_pad, group=group)


@pytest.mark.parametrize(
    "layer",
    [
        pool("MaxPool", 3, 2, ceil_mode=1),
        pool("MaxPool", 2, 2, ceil_mode=1),
        pool("AveragePool", 3, 2, ceil_mode=1, pads=[1] * 4, count_include_pad=1),
        pool("AveragePool", 2, 3, ceil_mode=1),
        pool("AveragePool", 2, 3, auto_pad="SAME_LOWER"),
        conv(1, 2, "SAME_UPPER"),
        conv(2, 3, "SAME_LOWER"),
        conv(3, 2, "SAME_UPPER"),
        conv(3, 2, "SAME_LOWER", group=2),
    ],
)
def test_one_program_serves_every_remainder_of_an_image(builds, layer):
    graph = opdock.trace(lambda x: layer(layer(x)), x=("float32", [1, 2, "h", "w"]))
    session, reference = (opdock.Session(graph, engine=name) for name in ("JIT", "NUMPY"))
    for height in range(40, 49):
        feeds = {"x": normal(1, 2, height, 110 - height)}
        np.testing.assert_allclose(session.run(None, feeds), reference.run(None, feeds), atol=1e-4)
    assert len(builds) == 1


def test_sizes_that_differ_may_do_so_either_way(builds):
    graph = opdock.trace(lambda x, y: F.Add(x, y), x=("float32", ["n"]), y=("float32", ["m"]))
    session = opdock.Session(graph)
    for count in (5, 0, 3):
        (y,) = session.run(None, {"x": np.ones(count, "f4"), "y": np.ones(1, "f4")})
        assert y.tolist() == [2] * count
    assert len(builds) == 1


def test_a_pool_with_a_wide_border_is_left_to_a_kernel_that_stores_none():
    wide = pool("MaxPool", 2, 1, dilations=[5000] * 2, pads=[2500] * 4)
    session = opdock.Session(opdock.trace(wide, x=("float32", [1, 2, 4, 4])))
    assert [step.engine for step in session.placement()] == ["NUMPY"]
