from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from onnx_suite import parse

X = np.float32([[1, -2]])


@pytest.fixture(autouse=True)
def _model(command):
    text = """g (float[n, 2] x, float[n, 2] skip) => (float[n, 2] y)
        <float[2] a = {2, 3}, float[2] b = {1, 1}> {
        middle = Mul(x, a)  shifted = Add(middle, b)  y = Sub(shifted, skip)
    }"""
    onnx.save(parse(text), "model.onnx")


def run(path, **feeds):
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, feeds)


def test_the_two_parts_of_a_model_run_in_onnx_runtime(command):
    text = command.text("prune", "model.onnx", "--outputs", "middle", "-o", "head.onnx")
    assert text.splitlines() == [
        "input   x       float32[n,2]",
        "output  middle  float32[n,2]",
        "Kept 1 of 3 nodes, and 8 of 16 bytes of weights.",
        "Saved to head.onnx.",
    ]
    report = command.json("prune", "model.onnx", "--inputs", "middle", "-o", "tail.onnx")
    assert [value["name"] for value in report["inputs"]] == ["middle", "skip"]
    assert report["outputs"] == [{"name": "y", "dtype": "float32", "shape": ["n", 2]}]
    assert report["after"] == {"nodes": 2, "weight_bytes": 8}
    (middle,) = run("head.onnx", x=X)
    assert run("tail.onnx", middle=middle, skip=X)[0].tolist() == [[2, -3]]


def test_a_model_can_be_pruned_in_place(command):
    command.text("prune", "model.onnx", "--outputs", "shifted", "middle", "-o", "model.onnx")
    assert [y.tolist() for y in run("model.onnx", x=X)] == [[[3, -5]], [[2, -6]]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--outputs", "midle"], "Did you mean 'middle'"),
        (["--outputs", "middle", "--inputs", "skip", "--strict"], "Nothing reads the input 'skip'"),
        (["-o", "absent/part.onnx"], "no folder"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(command, arguments, message):
    assert message in command.error("prune", "model.onnx", "-o", "part.onnx", *arguments)
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]
