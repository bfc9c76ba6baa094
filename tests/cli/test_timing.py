"""`opdock bench` and `opdock run --profile`."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from opdock._cli import bench, main
from small_models import model, node, ramp


@pytest.fixture
def measure(command, capsys, monkeypatch):
    """Run `opdock bench`, and return what it printed as its result and as progress."""
    monkeypatch.setattr(bench, "_SETTLE_SECONDS", 0)
    monkeypatch.setattr(bench, "_SECONDS_PER_TURN", 0.02)

    def run(*arguments):
        assert main(["bench", "model.onnx", "--engine=NUMPY,DEFAULT", *arguments]) == 0
        return capsys.readouterr()

    return run


def save(nodes, inputs, weights=None):
    proto = model(nodes, inputs, "y", weights)
    proto.ir_version = 10
    onnx.save(proto, "model.onnx")


def save_lookup():
    nodes = [node("Gather", "x ids", "y")]
    save(nodes, {"x": ["rows", None, 4], "ids": ("int64", ["rows"])})


def test_both_runtimes_take_turns_on_the_same_inputs_and_threads(measure, registry, monkeypatch):
    turns = []

    @registry.kernel("Cos", "cpu", engine="SPY")
    def cos(x):
        turns.append(("ours", x.tobytes()))
        return np.cos(x)

    def spy(session, names, feeds):
        assert session.get_session_options().intra_op_num_threads == 1
        turns.append(("theirs", feeds["x"].tobytes()))

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", spy)
    save([node("Cos", "x", "y")], {"x": [3]})
    printed = measure("--runs=5", "--threads=1", "--engine=SPY", "--json")
    who, contents = zip(*turns, strict=True)
    assert who == ("ours", "theirs", *["ours", "ours", "theirs", "theirs"] * 5)
    assert len(set(contents)) == 1
    runtimes = json.loads(printed.out)["runtimes"]
    assert [(r["name"], r["runs"]) for r in runtimes] == [("opdock", 5), ("ONNX Runtime", 5)]
    assert printed.err == ""


def test_progress_is_shown_on_a_terminal_and_then_wiped(measure, monkeypatch):
    save([node("Cos", "x", "y")], {"x": [3]})
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert measure("--runs=2", "--alone").err.endswith("\r\x1b[KTiming, round 2 of 2\r\x1b[K")


def test_sizes_come_from_options_then_from_given_inputs_and_else_are_1(measure):
    def shapes(*arguments):
        report = json.loads(measure("--runs=1", "--alone", "--json", *arguments).out)
        return {i["name"]: i["shape"] for i in report["inputs"]}, report["sizes_taken_as_1"]

    save_lookup()
    np.save("ids.npy", [0, 2, 1])
    assert shapes("--dim=rows=2") == ({"x": [2, 1, 4], "ids": [2]}, ["x.1"])
    assert shapes("-i", "ids=ids.npy", "--dim=x.1=5") == ({"x": [3, 5, 4], "ids": [3]}, [])


def test_the_text_compares_the_two(measure):
    save_lookup()
    text = measure("--dim", "rows=2", "--threads=1").out
    assert "x    float32[2,1,4]  made up" in text
    assert "Taken as 1: x.1." in text
    assert "With 1 thread each, opdock takes" in text


def test_without_onnx_runtime_opdock_is_timed_alone(measure, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    save([node("Identity", "x", "y")], {"x": ("object", [2])})
    assert "ONNX Runtime is not installed" in measure("--runs=1").out


def test_a_model_that_only_opdock_can_run_is_still_timed(measure, registry):
    registry.op("acme.Same")(lambda x: x)
    save([node("acme.Same", "x", "y")], {"x": [2]})
    report = json.loads(measure("--runs=2", "--json").out)
    assert [runtime["runs"] for runtime in report["runtimes"]] == [2]
    assert report["not_compared"].startswith("ONNX Runtime cannot run this model")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--dim=row=2", "can be set are: 'rows', 'x.1'"),
        ("--dim=rows", "a name and a size"),
        ("--dim=rows=-1", "a name and a size"),
        (f"--dim=rows={10**30}", "Cannot make up 'x'"),
        ("--runs=0", "at least 1"),
    ],
)
def test_a_bad_option_gets_one_message(command, option, message):
    save_lookup()
    assert message in command.error("bench", "model.onnx", option)


def test_inputs_that_cannot_be_made_up_are_asked_for(command, capsys):
    save([node("Cos", "x", "y")], {"x": None})
    assert "Give it with -i" in command.error("bench", "model.onnx")
    save_lookup()
    assert main(["bench", "model.onnx", "--engine=NUMPY"]) == 1
    assert "The inputs were made up." in capsys.readouterr().err


def test_run_profiles_each_step_and_saves_a_trace(command):
    save([node("Cos", "x", "a", name="\x1b[2J"), node("Neg", "a", "y")], {"x": [2]})
    np.save("x.npy", ramp(2))
    run = "run", "model.onnx", "-i", "x.npy", "--engine=NUMPY"
    assert "cpu:0 NUMPY  Cos  '\\x1b[2J'" in command.text(*run, "--profile")
    steps = command.json(*run, "--trace", "trace.json")["profile"]["steps"]
    assert [(step["ops"], step["calls"]) for step in steps] == [(["Cos"], 1), (["Neg"], 1)]
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [e["name"] for e in events if e["cat"] == "cpu:0 NUMPY"] == ["Cos", "Neg"]
    assert "would replace" in command.error(*run, "--trace", "x.npy")
    assert "a file each" in command.error(*run, "--trace", "out.npz", "-o", "./out.npz")
