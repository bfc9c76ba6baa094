"""Work grows in step with the number of nodes, and nothing recurses along a chain."""

import sys

import numpy as np
import pytest

import opdock
from opdock_graph import _sizes
from small_models import assert_close, model, node, ramp

X = ramp(2, 4)
CYCLE = [("Add", "w"), ("Relu", ""), ("Neg", ""), ("Mul", "w")]


def chain(length):
    nodes = [node(CYCLE[i % 4][0], f"v{i} {CYCLE[i % 4][1]}", f"v{i + 1}") for i in range(length)]
    return model(nodes[::-1], {"v0": ["n", 4]}, f"v{length}", {"w": np.float32([-1] * 4)})


def exercise(proto, engine, path):
    """Load, prune, save, plan and run a chain, in which each four nodes make max(x - 1, 0)."""
    length = len(proto.graph.node)
    opdock.load(proto).prune(inputs=["v4"]).save(path)
    x = X * length / 4
    (y,) = opdock.Session(path, engine=engine).run(None, {"v4": x})
    expected = x
    for _ in range(length // 4 - 1):
        expected = np.maximum(expected - 1, 0)
    assert_close(y, expected)


def calls_in(function, *arguments):
    count = 0

    def profile(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(profile)
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("engine", ["NUMPY", pytest.param("JIT", marks=pytest.mark.slow)])
def test_five_times_the_nodes_take_five_times_the_calls(engine, tmp_path):
    path, least = tmp_path / "chain.onnx", 40 if engine == "NUMPY" else 1000
    exercise(chain(8), engine, path)
    small, large = (calls_in(exercise, chain(n), engine, path) for n in (least, 5 * least))
    assert large < 5.5 * small


@pytest.mark.parametrize("engine", ["NUMPY", "JIT"])
@pytest.mark.parametrize("length", [1200, pytest.param(50_000, marks=pytest.mark.slow)])
def test_a_long_chain_meets_no_recursion_limit(engine, length, tmp_path):
    assert length > sys.getrecursionlimit()
    exercise(chain(length), engine, tmp_path / "chain.onnx")


def test_arithmetic_on_shapes_takes_work_in_step_with_the_layers(monkeypatch):
    """As in a decoder, each layer's sizes are functions of the last layer's."""
    calls, divide = [], _sizes.FUNCTIONS["floordiv"]
    monkeypatch.setitem(_sizes.FUNCTIONS, "floordiv", lambda *x: calls.append(1) or divide(*x))
    nodes = [node("Shape", "x", "s0")]
    for i in range(40):
        nodes += [node("Mul", f"s{i} three", f"t{i}"), node("Div", f"t{i} two", f"u{i}")]
        nodes += [node("Min", f"u{i} s0", f"s{i + 1}"), node("Expand", f"x s{i + 1}", f"y{i}")]
    outputs = " ".join(f"y{i}" for i in range(40))
    proto = model(nodes, {"x": ["n"]}, outputs, {"two": [2], "three": [3]})
    session = opdock.Session(proto, engine="NUMPY")
    calls.clear()
    assert_close(session.run(None, {"x": X[0]})[-1], X[0])
    assert 0 < len(calls) <= 40
