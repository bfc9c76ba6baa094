"""Where results differ from ONNX Runtime's. The docs list these, so both sides are checked."""

import numpy as np
import onnx
import onnxruntime
import pytest

import opdock.ort
from ort.side_by_side import RUNTIMES, options_of, written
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


def of_each(nodes, x, weights=""):
    """Return the result `y` on opdock, and then on ONNX Runtime."""
    kind = {"float32": "float"}.get(x.dtype.name, x.dtype.name)
    text = written(f"g ({kind}{list(x.shape)} x) => (y) {weights} {{ {nodes} }}")
    return [rt.InferenceSession(text, options_of(rt)).run(None, {"x": x})[0] for rt in RUNTIMES]


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_a_linear_resize_of_integers_rounds(dtype):
    resize, size = 'y = Resize<mode = "linear">(x, "", "", s)', "<int64[4] s = {1, 1, 1, 4}>"
    # The exact values are 0, 0.75, 2.25 and 3.
    results = of_each(resize, np.array([[[[0, 3]]]], dtype), size)
    assert [y.ravel().tolist() for y in results] == [[0, 1, 2, 3], [0, 0, 2, 3]]


def test_a_nearest_resize_finds_a_position_that_is_just_on_a_boundary():
    resize = """y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">
        (x, "", "", s)"""
    # The second element comes from 1 * 14 / 2, which is 7.
    results = of_each(resize, np.arange(14, dtype=np.float32), "<int64[1] s = {2}>")
    assert [y.tolist() for y in results] == [[0, 7], [0, 6]]


def test_the_first_and_last_bins_of_a_real_signals_stft_are_exactly_real():
    signal = np.cos(np.arange(20, dtype=np.float32)).reshape(1, 20, 1)
    results = of_each('y = STFT(x, n, "", n)', signal, "<int64 n = {20}>")
    ours, theirs = (abs(y[0, 0, [0, -1], 1]).max() for y in results)
    assert ours == 0 < theirs < 1e-4


def test_valid_padding_ignores_ceil_mode():
    pool = 'y = MaxPool<auto_pad = "VALID", ceil_mode = 1, kernel_shape = [2], strides = [2]>(x)'
    results = of_each(pool, np.float32([[[0, 1, 2, 3, 4]]]))
    assert [y.ravel().tolist() for y in results] == [[1, 3], [1, 3, 4]]


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "MaxPool<kernel_shape = [3]>"])
def test_a_maximum_or_minimum_passes_on_a_nan(op):
    results = of_each(f"y = {op}(x)", np.float32([[[1, np.nan, 2]]]))
    assert [np.isnan(y).item() for y in results] == [True, False]


def test_an_infinity_is_nan_in_a_fnuz_float8_before_opset_24():
    casts = f"h = Cast<to = {onnx.TensorProto.FLOAT8E4M3FNUZ}>(x)  y = Cast<to = 1>(h)"
    np.testing.assert_array_equal(of_each(casts, np.float32([np.inf])), [[np.nan], [240]])


def test_an_integer_divided_by_zero_is_zero():
    text, x = written("g (int32[2] x) => (y) { y = Div(x, x) }"), np.int32([0, 5])
    ours, theirs = (rt.InferenceSession(text, options_of(rt)) for rt in RUNTIMES)
    assert ours.run(None, {"x": x})[0].tolist() == [0, 1]
    with pytest.raises(Exception, match="by zero"):
        theirs.run(None, {"x": x})


def test_a_seed_in_the_model_gives_the_same_numbers_in_every_run():
    text = written("g () => (y) { y = RandomUniform<seed = 1.0, shape = [1]>() }")
    sessions = (runtime.InferenceSession(text) for runtime in RUNTIMES)
    assert [s.run(None, {})[0].item() == s.run(None, {})[0].item() for s in sessions] == [
        True,
        False,
    ]


def test_accuracy_level_4_keeps_more_than_8_bits_of_the_input():
    # Each weight is 9 - 8 = 1. In 8 bits, the small inputs are nothing beside the large one.
    weights = {"w": np.full((8, 1, 16), 0x99, np.uint8), "scales": np.ones(8, np.float32)}
    sizes = {"K": 32, "N": 8, "bits": 4, "block_size": 32, "accuracy_level": 4}
    product = node("com.microsoft.MatMulNBits", "x w scales", "y", **sizes)
    proto = model([product], {"x": [1, 32]}, "y", weights)
    proto.opset_import.add(domain="com.microsoft", version=1)
    ours, theirs = on_both(proto, {"x": np.float32([[1000, *[1] * 31]])})
    assert abs(ours - 1031).max() < 1 < 30 < abs(theirs - 1031).min()


def test_an_absent_provider_is_an_error_if_no_other_is_listed():
    text = written("g (float[1] x) => (y) { y = Relu(x) }")
    with pytest.raises(opdock.DeviceUnavailableError):
        opdock.ort.InferenceSession(text, providers=["CoreMLExecutionProvider"])
    with pytest.warns(UserWarning, match="CoreML"):
        session = onnxruntime.InferenceSession(text, providers=["CoreMLExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]
