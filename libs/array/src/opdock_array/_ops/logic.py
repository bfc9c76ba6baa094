"""Comparisons, Boolean logic and operations on bits."""

from collections.abc import Callable

from opdock_array._numeric import selected, widen
from opdock_array._table import Array, Namespace, binary, kernel

_UNARY = {"BitwiseNot": "invert", "IsNaN": "isnan", "Not": "logical_not"}
_BINARY = {
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Or": "logical_or",
    "Xor": "logical_xor",
}


def _unary(name: str) -> Callable[..., Array]:
    def apply(xp: Namespace, x: Array) -> Array:
        return getattr(xp, name)(widen(x))

    return apply


for _op, _name in _UNARY.items():
    kernel(_op)(_unary(_name))
for _op, _name in _BINARY.items():
    binary(_op, _name)


@kernel("IsInf")
def is_inf(xp: Namespace, x: Array, *, detect_negative: int, detect_positive: int) -> Array:
    x = widen(x)
    if detect_negative and detect_positive:
        return xp.isinf(x)
    return xp.isinf(x) & xp.where(x > 0, bool(detect_positive), bool(detect_negative))


@kernel("BitShift")
def bit_shift(xp: Namespace, x: Array, y: Array, *, direction: str) -> Array:
    if direction not in ("LEFT", "RIGHT"):
        raise ValueError(f"direction {direction!r} is unknown: use 'LEFT' or 'RIGHT'")
    shift = xp.left_shift if direction == "LEFT" else xp.right_shift
    # Hardware leaves a shift by the full width undefined, so that one is made in two steps.
    last = 8 * x.dtype.itemsize - 1
    beyond = (y < 0) | (y > last)
    return shift(shift(x, xp.where(beyond, last, y)), beyond.astype(x.dtype))


@kernel("Where")
def where(xp: Namespace, condition: Array, x: Array, y: Array) -> Array:
    return selected(xp, condition, x, y)
