import numpy as np
import pytest

from peers.layers import (
    assert_close,
    assert_keeps_precision,
    assert_matches_peer,
    normal,
    pick,
    run,
)

# For each operator, its gates, activations and outputs.
SIZES = {"RNN": (1, 1, 2), "GRU": (3, 2, 2), "LSTM": (4, 3, 3)}
ACTIVATIONS = [
    "Relu",
    "Tanh",
    "Sigmoid",
    "Affine",
    "LeakyRelu",
    "ThresholdedRelu",
    "ScaledTanh",
    "HardSigmoid",
    "Elu",
    "Softsign",
    "Softplus",
]


def layer(rng, op, direction, length=4, batch=3):
    count, width = 2 if direction == "bidirectional" else 1, SIZES[op][0] * 5
    shapes = [(length, batch, 2), (count, width, 2), (count, width, 5), (count, 2 * width)]
    shapes += [(count, batch, 5)] + [(count, batch, 5), (count, 15)] * (op == "LSTM")
    inputs = [normal(rng, *shape) / 2 for shape in shapes]
    inputs.insert(4, None)
    return inputs, {"direction": direction, "hidden_size": 5, "num_outputs": SIZES[op][2]}


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("op", SIZES)
def test_layers_match_the_peer(op, seed):
    rng = np.random.default_rng(seed)
    inputs, attributes = layer(rng, op, ("forward", "reverse", "bidirectional")[seed % 3])
    inputs[4] = rng.integers(1, 5, 3, dtype=np.int32)
    inputs[3:] = [pick(rng, None, x, x) for x in inputs[3:]]
    if op != "RNN":
        attributes["input_forget" if op == "LSTM" else "linear_before_reset"] = pick(rng, 0, 1)
    # The peer leaves the input of LSTM's last activation unclipped, against the operator's text.
    if seed % 4 == 0 and op != "LSTM":
        attributes["clip"] = 0.9
    if seed % 2:
        count = len(inputs[1]) * SIZES[op][1]
        attributes["activations"] = [pick(rng, *ACTIVATIONS) for _ in range(count)]
        attributes["activation_alpha"] = rng.uniform(0.1, 0.6, count).tolist()
        attributes["activation_beta"] = rng.uniform(0.1, 0.6, count).tolist()
    assert_matches_peer(op, *inputs, tolerance=2e-4, **attributes)


@pytest.mark.parametrize("op", SIZES)
def test_batch_first_layout_only_moves_axes(op):
    inputs, attributes = layer(np.random.default_rng(0), op, "bidirectional")
    inputs[4] = np.int32([2, 4, 1])
    y, *states = run(op, *inputs, **attributes)
    moved = [x.swapaxes(0, 1) if at in (0, 5, 6) else x for at, x in enumerate(inputs)]
    got, *got_states = run(op, *moved, layout=1, **attributes)
    assert_close(got, y.transpose(2, 0, 1, 3))
    assert_close(np.stack(got_states), np.stack(states).swapaxes(1, 2))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("op", SIZES)
def test_states_are_not_rounded_between_steps(op, dtype):
    inputs, attributes = layer(np.random.default_rng(0), op, "forward", length=12)
    assert_keeps_precision(op, *inputs, dtype=dtype, **attributes)


@pytest.mark.parametrize("op", SIZES)
def test_padding_is_never_read(op):
    inputs, attributes = layer(np.random.default_rng(0), op, "bidirectional", batch=1)
    short, *short_states = run(op, inputs[0][:2], *inputs[1:], **attributes)
    inputs[0][2:], inputs[4] = np.nan, np.int32([2])
    y, *states = run(op, *inputs, **attributes)
    assert_close(y, np.concatenate([short, 0 * short]))
    assert_close(np.stack(states), np.stack(short_states))


@pytest.mark.parametrize("op", SIZES)
@pytest.mark.parametrize(("length", "batch"), [(0, 3), (4, 0)])
def test_nothing_to_read_leaves_the_initial_state(op, length, batch):
    inputs, attributes = layer(np.random.default_rng(0), op, "forward", length, batch)
    y, h, *_ = run(op, *inputs, **attributes)
    assert y.shape == (length, 1, batch, 5)
    assert_close(h, inputs[5])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("LeakyRelu", [-0.02, 0.5]), ("HardSigmoid", [0.1, 0.6]), ("ThresholdedRelu", [0, 0])],
)
def test_activations_default_as_their_operators_do(name, expected):
    x, one = np.float32([[[-2], [0.5]]]), np.ones((1, 1, 1), np.float32)
    assert_close(run("RNN", x, one, one, activations=[name]).reshape(-1), expected)


def test_clip_bounds_the_input_of_every_activation_but_not_the_cell_state():
    one, w = np.ones((1, 1, 1), np.float32), np.ones((1, 4, 1), np.float32)
    _, h, c = run("LSTM", one, w, w, None, None, one, 5 * one, clip=0.5, num_outputs=3)
    gate = 1 / (1 + np.exp(-0.5))
    assert_close(c, one * gate * (5 + np.tanh(0.5)))
    assert_close(h, one * gate * np.tanh(0.5))


def test_mistakes_are_named():
    inputs, _ = layer(np.random.default_rng(0), "GRU", "forward")
    with pytest.raises(ValueError, match="W has shape"):
        run("GRU", *inputs, direction="bidirectional")
    with pytest.raises(ValueError, match="'Gelu' is unknown"):
        run("GRU", *inputs, activations=["Gelu", "Tanh"])
    with pytest.raises(IndexError, match="out of range"):
        run("GRU", *inputs[:4], np.int32([1, 5, 1]))
