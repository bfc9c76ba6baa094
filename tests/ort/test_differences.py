"""Where ONNX Runtime departs from ONNX's text. The docs list these, so both sides are checked."""

import numpy as np
import onnxruntime
import pytest

import opdock.ort
from small_models import assert_close, model, node, ramp, sigmoid


def on_both(proto, feeds):
    proto.ir_version = 10
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    ours = opdock.ort.InferenceSession(proto.SerializeToString())
    theirs = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return ours.run(None, feeds)[0], theirs.run(None, feeds)[0]


def test_a_loop_with_only_a_trip_count_ignores_its_bodys_condition():
    nodes = [node("Add", "v one", "w"), node("Less", "w three", "going")]
    inputs = {"i": ("int64", []), "c": ("bool", []), "v": []}
    body = model(nodes, inputs, "going w", {"one": np.float32(1), "three": np.float32(3)}).graph
    loop = model([node("Loop", "n - x", "y", body=body)], {"x": []}, "y", {"n": np.int64(10)})
    assert on_both(loop, {"x": np.zeros((), np.float32)}) == (10, 3)


def test_squeeze_with_empty_axes_removes_nothing():
    axes = {"axes": np.zeros(0, np.int64)}
    squeeze = model([node("Squeeze", "x axes", "y")], {"x": [1, 2, 1]}, "y", axes)
    assert [y.shape for y in on_both(squeeze, {"x": ramp(1, 2, 1)})] == [(1, 2, 1), (2,)]


def test_the_clip_of_an_lstm_also_bounds_its_last_activation():
    one, weights = np.ones((1, 1, 1), np.float32), np.ones((1, 4, 1), np.float32)
    lstm = node("LSTM", "x w w - - x c", "- h", hidden_size=1, clip=0.5)
    proto = model([lstm], {"x": [1, 1, 1]}, "h", {"w": weights, "c": 5 * one})
    ours, theirs = on_both(proto, {"x": one})
    gate = sigmoid(0.5 * one)
    assert_close(ours, gate * np.tanh(0.5 * one))
    assert_close(theirs, gate * np.tanh(gate * 5 + gate * np.tanh(0.5 * one)))


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_sequence_of_length_0_keeps_its_initial_state(op, gates):
    weights = {"w": np.ones((1, gates, 1), np.float32), "lengths": np.int32([0, 1])}
    layer = node(op, "x w w - lengths x", "- h", hidden_size=1)
    proto = model([layer], {"x": [1, 2, 1]}, "h", weights)
    states = on_both(proto, {"x": np.full((1, 2, 1), 0.25, np.float32)})
    assert [h[0, 0, 0] for h in states] == [0.25, 0]


def test_a_string_is_split_at_any_white_space():
    proto = model([node("StringSplit", "x", "y n")], {"x": ("object", [1])}, "y n")
    parts = on_both(proto, {"x": np.array(["a\tb c"], object)})
    assert [y.tolist() for y in parts] == [[["a", "b", "c"]], [["a\tb", "c"]]]
