"""ONNX Runtime's DynamicQuantizeLSTM.

A whole batch shares each scale, so a row's result depends on which steps of the other rows are
taken beside it. As in ONNX Runtime, every row starts at the first step, in either direction.
Both directions take their steps together, which halves the number of calls.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from opdock_array._bounds import checked_indices
from opdock_array._recurrence import (
    DIRECTIONS,
    Activation,
    bind_activations,
    check_shapes,
    lstm_gates,
)
from opdock_array._table import Array, Namespace, kernel, only_as_declared

_DEFAULT_ACTIVATIONS = ["Sigmoid", "Tanh", "Tanh"]
_TINY = float(np.finfo(np.float32).tiny)


def _dynamic_matmul(xp: Namespace, weights: Array, weight_scale: Array, x: Array) -> Array:
    """DynamicQuantizeLinear of each direction's rows, times its weights.

    The codes stay in float32, for BLAS.
    """
    if not x.size:
        return x @ weights
    low = xp.minimum(x.min(axis=(1, 2), keepdims=True), 0)
    high = xp.maximum(x.max(axis=(1, 2), keepdims=True), 0)
    scale = xp.maximum((high - low) / 255, _TINY)
    # With the zero point taken off again, only the largest code can be out of range.
    sums = xp.minimum(xp.rint(x / scale), xp.rint(low / scale) + 255) @ weights
    sums *= scale * weight_scale
    return sums


def _multiplier(
    xp: Namespace, name: str, codes: Array, scale: Array | None, zero_point: Array | None
) -> Callable[[Array], Array]:
    """Return what multiplies [direction, row, column] by the weights `name`."""
    ways, _, width = codes.shape
    if scale is None or zero_point is None:
        raise ValueError(f"the inputs {name}_scale and {name}_zero_point are required")
    for part, given in (("scale", scale), ("zero_point", zero_point)):
        if given.shape not in ((ways,), (ways, width)):
            raise ValueError(
                f"{name}_{part} has shape {given.shape}; it must be {(ways,)} or {(ways, width)}"
            )
    weights = codes.astype(np.float32)
    weights -= zero_point.astype(np.float32).reshape(ways, 1, -1)
    return functools.partial(_dynamic_matmul, xp, weights, scale.reshape(ways, 1, -1))


def _by_direction(xp: Namespace, functions: Sequence[Activation], x: Array) -> Array:
    return xp.stack([function(x[at]) for at, function in enumerate(functions)])


def _reversed(xp: Namespace, x: Array, lengths: Array | None) -> Array:
    """Reverse each sequence within its own length."""
    if lengths is None:
        return x[::-1]
    times = xp.arange(x.shape[0])[:, None]
    return x[xp.where(times < lengths, lengths - 1 - times, times), xp.arange(x.shape[1])]


def _scan(
    xp: Namespace,
    projected: Array,
    recur: Callable[[Array], Array],
    gates: Callable[[Array, Array], tuple[Array, Array]],
    state: tuple[Array, Array],
    lengths: Array | None,
) -> tuple[Array, Array, Array]:
    """Return Y, Y_h and Y_c. A sequence of length 0 ends in zeros."""
    h, c = state
    y = xp.empty((projected.shape[0], *h.shape), np.float32)
    last_h, last_c = xp.zeros_like(h), xp.zeros_like(c)
    for t in range(projected.shape[0]):
        sums = recur(h)
        sums += projected[t]
        h, c = gates(sums, c)
        if lengths is None:
            last_h, last_c = h, c
        else:
            running = (t < lengths)[:, None]
            last_h, last_c = xp.where(running, h, last_h), xp.where(running, c, last_c)
            h = xp.where(running, h, 0)
        y[t] = h
    return y, last_h, last_c


@kernel("com.microsoft.DynamicQuantizeLSTM", accepts=only_as_declared)
def dynamic_quantize_lstm(
    xp: Namespace,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    p: Array | None = None,
    w_scale: Array | None = None,
    w_zero_point: Array | None = None,
    r_scale: Array | None = None,
    r_zero_point: Array | None = None,
    *,
    activation_alpha: list[float] | None,
    activation_beta: list[float] | None,
    activations: list[str] | None,
    clip: float | None,
    direction: str,
    hidden_size: int | None,
    input_forget: int,
) -> tuple[Array, ...]:
    described = activations, _DEFAULT_ACTIVATIONS, activation_alpha, activation_beta
    clipped, unclipped = (bind_activations(xp, *described, c, direction) for c in (clip, None))
    if x.ndim != 3 or r.ndim != 3:
        raise ValueError(f"X has shape {x.shape} and R {r.shape}; both must have rank 3")
    length, batch, features = x.shape
    ways, hidden = len(clipped), hidden_size or r.shape[1]
    width, state_shape = 4 * hidden, (ways, batch, hidden)
    check_shapes(
        {
            "W": (w, (ways, features, width)),
            "R": (r, (ways, hidden, width)),
            "B": (b, (ways, 2 * width)),
            "P": (p, (ways, 3 * hidden)),
            "sequence_lens": (sequence_lens, (batch,)),
            "initial_h": (initial_h, state_shape),
            "initial_c": (initial_c, state_shape),
        }
    )
    lengths = None
    if sequence_lens is not None and batch:
        op = "DynamicQuantizeLSTM"
        lengths = checked_indices(xp, sequence_lens, length + 1, op, from_end=False)
        # Steps that no sequence reaches have no part in the scale.
        x = xp.where((xp.arange(length) < lengths.max())[:, None, None], x, 0)
    h, c = (xp.zeros(state_shape, np.float32) if s is None else s for s in (initial_h, initial_c))

    def in_step_order(by_direction: Sequence[Array], axis: int) -> Array:
        pairs = zip(by_direction, DIRECTIONS[direction], strict=True)
        return xp.stack([_reversed(xp, z, lengths) if back else z for z, back in pairs], axis=axis)

    rows = in_step_order([x] * ways, 0).reshape(ways, length * batch, features)
    projected = _multiplier(xp, "W", w, w_scale, w_zero_point)(rows)
    if b is not None:
        projected += (b[:, :width] + b[:, width:])[:, None]
    # ONNX Runtime clips what enters the gates, but not the cell state.
    each = [[*clipped[at][:2], unclipped[at][2]] for at in range(ways)]
    mixed = [functools.partial(_by_direction, xp, column) for column in zip(*each, strict=True)]
    gates = functools.partial(
        lstm_gates,
        activations=mixed if activations else each[0],
        peepholes=None if p is None else p.reshape(ways, 1, 3, hidden),
        input_forget=input_forget,
    )
    recur = _multiplier(xp, "R", r, r_scale, r_zero_point)
    steps = projected.reshape(ways, length, batch, width).swapaxes(0, 1)
    y, *last = _scan(xp, steps, recur, gates, (h, c), lengths)
    return in_step_order([y[:, at] for at in range(ways)], 1), *last
