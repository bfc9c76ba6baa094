"""RNN, GRU and LSTM: one driver, and a small function for each cell."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from opdock_array._bounds import checked_indices
from opdock_array._numeric import widen
from opdock_array._recurrence import (
    DIRECTIONS,
    Activation,
    bind_activations,
    check_shapes,
    lstm_gates,
)
from opdock_array._table import Array, Namespace, kernel
from opdock_kernel.classes import frozen


@frozen
class _Weights:
    """What one direction's cell needs. `recurrence` is transposed, to multiply from the right."""

    recurrence: Array
    bias: Array
    peepholes: Array | None
    activations: Sequence[Activation]


@frozen
class _Layer:
    op: str
    #: From the weights, a step's projected input and the states, the new states: H first.
    cell: Callable[..., tuple[Array, ...]]
    gates: int
    activations: list[list[Activation]]
    direction: str
    hidden_size: int | None
    layout: int


def _scan(
    xp: Namespace,
    step: Callable[..., tuple[Array, ...]],
    inputs: Array,
    states: Sequence[Array],
    running: Array | None,
    backwards: bool,
    y: Array | None,
) -> Sequence[Array]:
    """Run one direction. A sequence's state stands still in its padding, at either end."""
    times = range(inputs.shape[0])
    for t in reversed(times) if backwards else times:
        new = step(inputs[t], *states)
        if y is not None:
            y[t] = new[0] if running is None else xp.where(running[t], new[0], 0)
        if running is not None:
            new = tuple(xp.where(running[t], *pair) for pair in zip(new, states, strict=True))
        states = new
    return states


def _run(
    xp: Namespace,
    layer: _Layer,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None,
    sequence_lens: Array | None,
    peepholes: Array | None,
    wants_y: bool,
    **initial: Array | None,
) -> tuple[Array | None, ...]:
    op, cell, gates, activations, direction, hidden_size, layout = attrs.astuple(
        layer, recurse=False
    )
    if x.ndim != 3 or r.ndim != 3:
        raise ValueError(f"X has shape {x.shape} and R {r.shape}; both must have rank 3")
    wide = widen(x.swapaxes(0, 1) if layout else x)
    length, batch, features = wide.shape
    count, hidden = len(activations), hidden_size or r.shape[2]
    width = gates * hidden
    state_shape = (batch, count, hidden) if layout else (count, batch, hidden)
    check_shapes(
        {
            "W": (w, (count, width, features)),
            "R": (r, (count, width, hidden)),
            "B": (b, (count, 2 * width)),
            "P": (peepholes, (count, 3 * hidden)),
            "sequence_lens": (sequence_lens, (batch,)),
            **{name: (state, state_shape) for name, state in initial.items()},
        }
    )
    running = None
    if sequence_lens is not None:
        lengths = checked_indices(xp, sequence_lens, length + 1, op, from_end=False)
        running = (xp.arange(length)[:, None] < lengths)[..., None]
    bias = xp.zeros((count, 2 * width), dtype=wide.dtype) if b is None else widen(b)
    starts = [
        xp.zeros(state_shape, dtype=wide.dtype) if state is None else widen(state)
        for state in initial.values()
    ]
    y = xp.empty((length, count, batch, hidden), dtype=x.dtype) if wants_y else None
    rows, finals = wide.reshape(length * batch, features), []
    for at, backwards in enumerate(DIRECTIONS[direction]):
        projected = xp.matmul(rows, widen(w[at]).T).reshape(length, batch, width)
        projected += bias[at, :width]
        holes = None if peepholes is None else widen(peepholes[at]).reshape(3, hidden)
        step = functools.partial(
            cell, _Weights(widen(r[at]).T, bias[at, width:], holes, activations[at])
        )
        states = [state[:, at] if layout else state[at] for state in starts]
        outputs = None if y is None else y[:, at]
        finals.append(_scan(xp, step, projected, states, running, backwards, outputs))
    last = (xp.stack(parts, axis=1 if layout else 0) for parts in zip(*finals, strict=True))
    if layout and y is not None:
        y = y.transpose(2, 0, 1, 3)
    return y, *(state.astype(x.dtype, copy=False) for state in last)


def _simple_cell(weights: _Weights, x: Array, h: Array) -> tuple[Array]:
    return (weights.activations[0](x + h @ weights.recurrence + weights.bias),)


def _gru_cell(weights: _Weights, x: Array, h: Array, *, linear_before_reset: int) -> tuple[Array]:
    f, g = weights.activations
    size = h.shape[1]
    gated = 2 * size
    if linear_before_reset:
        recurrent = h @ weights.recurrence + weights.bias
        gates = f(x[:, :gated] + recurrent[:, :gated])
        memory = gates[:, size:] * recurrent[:, gated:]
    else:
        gates = f(x[:, :gated] + h @ weights.recurrence[:, :gated] + weights.bias[:gated])
        memory = (gates[:, size:] * h) @ weights.recurrence[:, gated:] + weights.bias[gated:]
    update = gates[:, :size]
    return ((1 - update) * g(x[:, gated:] + memory) + update * h,)


def _lstm_cell(
    weights: _Weights, x: Array, h: Array, c: Array, *, input_forget: int
) -> tuple[Array, Array]:
    sums = x + h @ weights.recurrence + weights.bias
    return lstm_gates(sums, c, weights.activations, weights.peepholes, input_forget)


@kernel("RNN")
def rnn(
    xp: Namespace,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    *,
    activation_alpha: list[float] | None,
    activation_beta: list[float] | None,
    activations: list[str] | None,
    clip: float | None,
    direction: str,
    hidden_size: int | None,
    layout: int,
    ctx: Any,
) -> tuple[Array | None, ...]:
    functions = bind_activations(
        xp, activations, ["Tanh"], activation_alpha, activation_beta, clip, direction
    )
    layer = _Layer("RNN", _simple_cell, 1, functions, direction, hidden_size, layout)
    return _run(xp, layer, x, w, r, b, sequence_lens, None, ctx.wanted[0], initial_h=initial_h)


@kernel("GRU")
def gru(
    xp: Namespace,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    *,
    activation_alpha: list[float] | None,
    activation_beta: list[float] | None,
    activations: list[str] | None,
    clip: float | None,
    direction: str,
    hidden_size: int | None,
    layout: int,
    linear_before_reset: int,
    ctx: Any,
) -> tuple[Array | None, ...]:
    functions = bind_activations(
        xp, activations, ["Sigmoid", "Tanh"], activation_alpha, activation_beta, clip, direction
    )
    cell = functools.partial(_gru_cell, linear_before_reset=linear_before_reset)
    layer = _Layer("GRU", cell, 3, functions, direction, hidden_size, layout)
    return _run(xp, layer, x, w, r, b, sequence_lens, None, ctx.wanted[0], initial_h=initial_h)


@kernel("LSTM")
def lstm(
    xp: Namespace,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    p: Array | None = None,
    *,
    activation_alpha: list[float] | None,
    activation_beta: list[float] | None,
    activations: list[str] | None,
    clip: float | None,
    direction: str,
    hidden_size: int | None,
    input_forget: int,
    layout: int,
    ctx: Any,
) -> tuple[Array | None, ...]:
    defaults = ["Sigmoid", "Tanh", "Tanh"]
    functions = bind_activations(
        xp, activations, defaults, activation_alpha, activation_beta, clip, direction
    )
    cell = functools.partial(_lstm_cell, input_forget=input_forget)
    layer = _Layer("LSTM", cell, 4, functions, direction, hidden_size, layout)
    return _run(
        xp,
        layer,
        x,
        w,
        r,
        b,
        sequence_lens,
        p,
        ctx.wanted[0],
        initial_h=initial_h,
        initial_c=initial_c,
    )
