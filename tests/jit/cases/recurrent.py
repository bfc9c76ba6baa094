"""Recurrent layers."""

import numpy as np

from jit.cases.drawing import case

ACTIVATIONS = [
    *("Affine", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "ScaledTanh"),
    *("Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"),
]
#: The gates, the activations and the states of each.
CELLS = {"RNN": (1, 1, 1), "GRU": (3, 2, 1), "LSTM": (4, 3, 2)}


def cell_attributes(d, functions):
    direction = d.kind.choice(["forward", "reverse", "bidirectional"])
    ways, attributes = 1 + (direction == "bidirectional"), {"direction": direction}
    if d.flip():
        attributes["activations"] = d.kind.choices(ACTIVATIONS, k=functions * ways)
        attributes["activation_alpha"] = [d.kind.choice([0.0, 0.25, 0.5]) for _ in range(ways)]
        attributes["activation_beta"] = [0.75]
    # Without a bound, some activations grow without end.
    if "activations" in attributes or d.flip():
        attributes["clip"] = d.kind.choice([0.5, 0.75])
    if functions == 3:
        attributes["input_forget"] = int(d.flip(0.3))
    return ways, attributes


@case("GRU LSTM RNN")
def layer(d):
    gates, functions, states = CELLS[d.op]
    ways, attributes = cell_attributes(d, functions)
    attributes["layout"] = layout = int(d.flip())
    if d.op == "GRU":
        attributes["linear_before_reset"] = int(d.flip())
    hidden, features = d.kind.choice([1, 3, 8, 21, 70]), d.kind.choice([1, 5, 16])
    length, batch = d.size(among=[0, 1, 2, 3, 7]), d.size(among=[0, 1, 1, 2, 3, 9])
    state = [batch, ways, hidden] if layout else [ways, batch, hidden]
    optional = [
        d.weights([ways, 2 * gates * hidden], 0.3),
        d.integers([batch], 0, length + 1, np.int32),
        *(d.weights(state, 0.5) for _ in range(states)),
        *[d.weights([ways, 3 * hidden], 0.3)] * (d.op == "LSTM"),
    ]
    inputs = [
        d.weights([batch, length, features] if layout else [length, batch, features]),
        d.weights([ways, gates * hidden, features], features**-0.5),
        d.weights([ways, gates * hidden, hidden], hidden**-0.5),
        *(x if d.flip(0.6) else None for x in optional),
    ]
    return inputs, {**attributes, "num_outputs": d.kind.choice([1, 1 + states, 1 + states])}


@case("com.microsoft.DynamicQuantizeLSTM")
def quantized(d):
    """Few short steps, since one rounding that falls the other way would show."""
    ways, attributes = cell_attributes(d, 3)
    hidden, features = d.kind.choice([1, 3, 8, 13]), d.kind.choice([1, 5, 16])
    length, batch = d.size(among=[0, 1, 2, 3]), d.size(among=[0, 1, 1, 1, 2])
    dtype, span = d.kind.choice([np.int8, np.uint8]), d.kind.choice([30, 120])
    middle, each = 128 * (dtype is np.uint8), [ways, 4 * hidden][: 1 + d.flip()]
    codes = [
        d.integers([ways, n, 4 * hidden], middle - span, middle + span, dtype)
        for n in (features, hidden)
    ]
    optional = [
        [ways, 8 * hidden],
        [ways, batch, hidden],
        [ways, batch, hidden],
        [ways, 3 * hidden],
    ]
    b, *others = (d.weights(shape, 0.3) if d.flip(0.6) else None for shape in optional)
    inputs = [d.weights([length, batch, features]), *codes, b, None, *others]
    for _ in "WR":
        inputs += [
            np.abs(d.weights(each, 0.4 / span)),
            d.integers(each, middle - 3, middle + 3, dtype),
        ]
    return inputs, {**attributes, "num_outputs": 3}
