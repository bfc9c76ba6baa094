"""How exporters spell out some standard operators. Each function is one with its choices made."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from opdock_core import Functional as F
from opdock_core import Schema, dtype_code
from opdock_core.planning import Body
from opdock_graph._planning.patterns.sketches import Finish, Pattern

Value: TypeAlias = Any
_Step: TypeAlias = Callable[..., Value]

_ROOT_2, _TANH_SCALE, _CUBIC = math.sqrt(2), math.sqrt(2 / math.pi), 0.044715
#: The orders in which x, a half and the gate are multiplied.
_HALVINGS: list[_Step] = [
    lambda x, gate: x * gate * 0.5,
    lambda x, gate: x * 0.5 * gate,
    lambda x, gate: x * (gate * 0.5),
    lambda x, gate: x * gate / 2,
]
_ERF_ARGUMENTS: list[_Step] = [lambda x: x / _ROOT_2, lambda x: x * (1 / _ROOT_2)]
_TANH_ARGUMENTS: list[_Step] = [
    lambda x: (x + x**3 * _CUBIC) * _TANH_SCALE,
    lambda x: (x + x * x * x * _CUBIC) * _TANH_SCALE,
    lambda x: (x + x * _CUBIC * x * x) * _TANH_SCALE,
    lambda x: x * _TANH_SCALE * (x * _CUBIC * x + 1),
]
_SQUARES: list[_Step] = [lambda x: x**2, lambda x: x * x]
#: From x and v to x / sqrt(v).
_SCALINGS: list[_Step] = [
    lambda x, v: x / F.Sqrt(v),
    lambda x, v: x * (1 / F.Sqrt(v)),
    lambda x, v: x * F.Reciprocal(F.Sqrt(v)),
    lambda x, v: x * v**-0.5,
]


def _gelu(halving: _Step, argument: _Step, x: Value) -> Value:
    return halving(x, F.Erf(argument(x)) + 1)


def _tanh_gelu(halving: _Step, argument: _Step, x: Value, *, approximate: str = "tanh") -> Value:
    return halving(x, F.Tanh(argument(x)) + 1)


def _silu(x: Value) -> Value:
    return x * F.Sigmoid(x)


def _swish(x: Value, *, alpha: float) -> Value:
    return x * F.Sigmoid(x * alpha)


def _softmax(shifts: bool, x: Value, *, axis: int) -> Value:
    powers = F.Exp(x - F.ReduceMax(x, [axis]) if shifts else x)
    return powers / F.ReduceSum(powers, [axis])


def _mean(x: Value, axis: int) -> Value:
    return F.ReduceMean(x, [axis, *range(axis % x.ndim + 1, x.ndim)])


def _layer_norm(
    square: _Step, scaling: _Step, x: Value, scale: Value, b: Value, *, axis: int, epsilon: float
) -> Value:
    centred = x - _mean(x, axis)
    y = scaling(centred, _mean(square(centred), axis) + epsilon) * scale
    return y if b is None else y + b


def _rms_norm(
    square: _Step, scaling: _Step, x: Value, scale: Value, *, axis: int, epsilon: float
) -> Value:
    """Halves are normalised in float32, as the operator's `stash_type` has it."""
    wide = x if x.dtype == np.float64 else F.Cast(x, to=dtype_code("float32"))
    y = scaling(wide, _mean(square(wide), axis) + epsilon)
    return F.Cast(y, to=dtype_code(x.dtype)) * scale


def _rms_norm_as_stored(
    square: _Step, scaling: _Step, x: Value, scale: Value, *, axis: int, epsilon: float
) -> Value:
    return scaling(x, _mean(square(x), axis) + epsilon) * scale


def _weights_fit(placer: Any, inputs: list[str], attributes: dict[str, Any]) -> str | None:
    """What is added to a norm may as well be a residual."""
    x, *weights = (placer.facts[name].shape for name in inputs if name)
    normalised = x[attributes["axis"] :]
    if any(shape != normalised for shape in weights):
        return "its scale or its bias does not have the shape of the normalised axes"
    return None


#: From q, the transposed keys and a constant to the scores; and from that constant to `scale`.
_SCORES: list[tuple[_Step, Callable[[float], float]]] = [
    (lambda q, keys, c: q @ keys * c, lambda c: c),
    (lambda q, keys, c: q @ keys / c, lambda c: 1 / c),
    (lambda q, keys, c: (q * c) @ keys, lambda c: c),
    (lambda q, keys, c: (q * c) @ (keys * c), lambda c: c * c),
    (lambda q, keys, c: q @ keys, lambda c: c),
]


def _attention(
    scores: _Step, q: Value, keys: Value, v: Value, mask: Value, *, scale: float = 1.0
) -> Value:
    x = scores(q, keys, scale)
    return F.Softmax(x if mask is None else x + mask, axis=-1) @ v


def _as_attention(
    scale_of: Callable[[float], float], placer: Any, inputs: list[str], attributes: dict[str, Any]
) -> str | None:
    q, keys, v = shapes = [placer.facts[name].shape for name in inputs[:3]]
    if any(shape is None or len(shape) != 4 for shape in shapes) or not attributes["scale"] > 0:
        return "it is not over [batch, heads, length, size] with a positive scale"
    sizes = [
        (q[0], keys[0]),
        (q[0], v[0]),
        (keys[1], v[1]),
        (q[1], q[1] if keys[1] == 1 else keys[1]),
    ]
    if any(m != n and 1 in (m, n) for m, n in sizes):
        return "it broadcasts a batch or a head"
    attributes["scale"] = scale_of(attributes["scale"])
    mask = placer.facts[inputs[3]].shape if inputs[3] else (keys[3],)
    outer = zip((mask or ())[-2::-1], q[2::-1], strict=False)
    if mask is None or len(mask) > 4 or any(m != 1 == n for m, n in outer):
        return "its mask is larger than its scores"
    if mask[-1:] != (keys[3],):
        # Add broadcasts a mask of one column, which Attention would pad.
        length = placer.add_call("Shape", [inputs[1]], start=3)
        inputs[3] = placer.add_call("Expand", [inputs[3], length])
    inputs[1] = placer.add_call("Transpose", [inputs[1]], perm=[0, 1, 3, 2])
    return None


def _fused_conv(activates: bool, x: Value, w: Value, b: Value, z: Value, **given: Any) -> Value:
    y = F.Conv(x, w, b, **{k: n for k, n in given.items() if not k.startswith("activation")})
    y = y if z is None else y + z
    return F.Relu(y) if activates else y


def _as_fused_conv(
    activates: bool, placer: Any, inputs: list[str], attributes: dict[str, Any]
) -> str | None:
    attributes.update(activation="Relu" if activates else None, activation_params=None)
    if not inputs[3]:
        return None if activates else "it is a Conv alone"
    w, z = (placer.facts[name].shape for name in (inputs[1], inputs[3]))
    if z is None or len(z) != len(w) or z[1] != w[0] or 1 in z[2:]:
        return "what it adds is broadcast"
    return None


def _as_it_is(placer: Any, inputs: list[str], attributes: dict[str, Any]) -> None:
    return None


def _each(function: _Step, *choices: Any, finish: Finish = _as_it_is) -> Iterator[Any]:
    return ((functools.partial(function, *x), finish) for x in itertools.product(*choices))


_SPELLINGS: dict[str, list[tuple[_Step, Finish]]] = {
    "Gelu": [
        *_each(_gelu, _HALVINGS, _ERF_ARGUMENTS),
        *_each(_tanh_gelu, _HALVINGS, _TANH_ARGUMENTS),
    ],
    "Swish": [*_each(_silu), *_each(_swish)],
    "Softmax": [*_each(_softmax, (True, False))],
    "LayerNormalization": [*_each(_layer_norm, _SQUARES, _SCALINGS, finish=_weights_fit)],
    "RMSNormalization": [
        *_each(_rms_norm, _SQUARES, _SCALINGS, finish=_weights_fit),
        *_each(_rms_norm_as_stored, _SQUARES, _SCALINGS, finish=_weights_fit),
    ],
    "Attention": [
        (functools.partial(_attention, scores), functools.partial(_as_attention, scale_of))
        for scores, scale_of in _SCORES
    ],
    "com.microsoft.FusedConv": [
        (functools.partial(_fused_conv, activates), functools.partial(_as_fused_conv, activates))
        for activates in (True, False)
    ],
}
#: In an order in which each comes after those that its spellings call.


def spellings_of(schema: Schema) -> list[Pattern]:
    return [
        Pattern(schema, Body(schema.name, "opdock-graph", function), finish)
        for function, finish in _SPELLINGS[schema.name]
    ]
