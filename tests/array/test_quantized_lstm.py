"""DynamicQuantizeLSTM, against ONNX Runtime on one thread."""

import numpy as np
import pytest

import opdock
from one_node import assert_agrees, assert_same, codes, normal, onnx_runtime, run

OP = "com.microsoft.DynamicQuantizeLSTM"
HIDDEN = 4


def inputs_of(ways, *, dtype=np.int8, by_channel=False, lengths=None, extras=True):
    """The codes have 7 bits: without VNNI, ONNX Runtime's sums of two 8-bit products saturate."""
    w, r = codes(dtype, ways, 5, 4 * HIDDEN) // 2, codes(dtype, ways, HIDDEN, 4 * HIDDEN) // 2
    shape = (ways, 4 * HIDDEN) if by_channel else (ways,)
    scales = [0.004 + np.abs(normal(*shape, seed=seed)) / 100 for seed in range(2)]
    zero = np.full(shape, 60 * (dtype == np.uint8), dtype)
    b, h, c, p = [None] * 4
    if extras:
        b, (h, c), p = normal(ways, 8 * HIDDEN), normal(2, ways, 3, HIDDEN), normal(ways, 12)
    lengths = None if lengths is None else np.int32(lengths)
    return normal(6, 3, 5), w, r, b, lengths, h, c, p, scales[0], zero, scales[1], zero


def check(*inputs, **attributes):
    assert_agrees(OP, *inputs, hidden_size=HIDDEN, num_outputs=3, tolerance=1e-5, **attributes)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, [6, 2, 4], [3, 0, 1]])
def test_activations_are_rounded_as_onnx_runtime_rounds_them(direction, lengths):
    check(*inputs_of(1 + (direction == "bidirectional"), lengths=lengths), direction=direction)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("by_channel", [False, True])
def test_each_kind_of_weight(dtype, by_channel):
    inputs = inputs_of(2, dtype=dtype, by_channel=by_channel, extras=False)
    check(*inputs, direction="bidirectional")


@pytest.mark.parametrize(
    "attributes",
    [
        {"clip": 0.4},
        {"input_forget": 1},
        {"activations": ["HardSigmoid", "LeakyRelu", "Softsign"], "activation_alpha": [0.3, 0.1]},
    ],
)
def test_the_attributes_of_lstm(attributes):
    check(*inputs_of(1), **attributes)


@pytest.mark.parametrize("x", [np.zeros, np.ones, lambda *form: -np.ones(*form)])
def test_an_input_whose_range_ends_at_zero(x):
    check(x((2, 3, 5), np.float32), *inputs_of(1, extras=False)[1:])


def test_each_direction_has_its_own_activations():
    names = ["Sigmoid", "Tanh", "Tanh", "HardSigmoid", "Softsign", "Relu"]
    check(*inputs_of(2), direction="bidirectional", activations=names)


def test_sums_of_8_bit_weights_are_exact():
    """ONNX Runtime's do not saturate for uint8 weights, so it gets the same ones shifted."""
    x, w, r, *rest, w_scale, zero, r_scale, _ = inputs_of(1)
    w, r = w * np.int8(2), r * np.int8(2)
    shifted_w, shifted_r, centre = (z.view(np.uint8) ^ 128 for z in (w, r, zero))
    shifted = x, shifted_w, shifted_r, *rest, w_scale, centre, r_scale, centre
    (expected,) = onnx_runtime(OP, *shifted, hidden_size=HIDDEN)
    assert_same(run(OP, x, w, r, *rest, w_scale, zero, r_scale, zero), expected, 1e-5)


def test_the_shapes_are_known_before_a_run():
    _, *weights = inputs_of(2)

    def layer(x):
        return opdock.Functional[OP](x, *weights, direction="bidirectional", num_outputs=2)

    outputs = opdock.trace(layer, x=("float32", ["t", 3, 5])).outputs
    assert [value.shape for value in outputs] == [("t", 2, 3, HIDDEN), (2, 3, HIDDEN)]


def test_missing_or_misshapen_scales_are_named():
    inputs = inputs_of(1)
    with pytest.raises(opdock.KernelError, match="R_scale and R_zero_point are required"):
        run(OP, *inputs[:10])
    with pytest.raises(opdock.KernelError, match=r"R_scale has shape \(3,\)"):
        run(OP, *inputs[:10], normal(3), inputs[11])
