"""What a third party states of an operator holds in calls, traces, files and the command line."""

import numpy as np
import pytest

import opdock
from opdock import CPU, Functional

X = np.float32([[1, 2]])


@pytest.fixture
def logged(registry):
    seen = []

    def infer(x, bias, *, times, mode, flip):
        return x.dtype, (x.shape[0] * times, x.shape[1])

    @registry.declare("kit.Repeat", infer=infer)
    def repeat(x, bias=None, *, times: int = 2, mode: str = "a", flip: bool = False):
        """Repeat the rows."""

    @registry.kernel("kit.Repeat", CPU, engine="KIT")
    def repeat_cpu(x, bias, *, times, mode, flip):
        seen.append((bias, mode, flip))
        return x.repeat(times, 0)

    registry.op("kit.Step")(lambda x: Functional.Add(x, 1))
    registry.op("kit.Step", version=3)(lambda x, *, by=3.0: Functional.Add(x, by))
    registry.declare("kit.Log", side_effects=True)(lambda x: ...)
    registry.kernel("kit.Log", CPU, engine="KIT")(lambda x: seen.append(x.item()) or x)
    return seen


def model(x):
    for mark in (1.0, 2.0):
        Functional["kit.Log"](mark)
    y = Functional["kit.Repeat"](x, times=3, mode="b", flip=True)
    y = Functional["kit.Step"](Functional["kit.Step"](y, by=10.0), by=100.0)
    return Functional.opset(2)["kit.Step"](y)


@pytest.mark.parametrize("way", ["calls", "trace", "file", "command"])
def test_every_way_to_run_it_agrees(way, logged, command):
    graph = opdock.trace(model, x=X)
    graph.save("model.onnx")
    assert (graph.outputs[0].shape, logged) == ((3, 2), [])
    if way == "calls":
        y = model(X)
    elif way == "command":
        np.save("x.npy", X)
        command.text("run", "model.onnx", "-i", "x.npy", "-o", "y.npy")
        y = np.load("y.npy")
    else:
        session = opdock.Session(graph if way == "trace" else "model.onnx")
        assert logged == []
        (y,) = session.run(None, {"x": X})
    assert y.tolist() == [[112, 113]] * 3
    assert [each for each in logged if isinstance(each, float)] == [1, 2]
    assert repr([each for each in logged if isinstance(each, tuple)]) == "[(None, 'b', True)]"


def test_its_documentation_versions_and_side_effects_are_shown(logged, command):
    assert Functional["kit.Repeat"].__doc__.startswith("Repeat the rows.")
    assert "Repeat the rows." in command.text("ops", "kit.Repeat")
    assert "Older versions: 1." in command.text("ops", "kit.Step")
    assert "It has side effects" in command.text("ops", "kit.Log")
