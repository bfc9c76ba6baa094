"""Formulas that make 8-bit codes of real numbers, and take the zero points off them again."""

import numpy as np

from opdock_graph._fusion.expressions import FLOAT, Expr, call, constant
from opdock_graph._fusion.folding import folded
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._fusion.weights import is_fixed
from opdock_graph._sizes.reasoner import axis_of

CODES = frozenset(["int8", "uint8"])
#: An absent zero point.
ZERO = Tensor(constant(0), ())
_SHIFT = constant(128, "int16")


def along(schedule: Schedule, x: Tensor, axis: int, values: Tensor | None, what: str) -> Tensor:
    """Shape one value, or one for each index of an axis, to broadcast against `x`."""
    r = schedule.reasoner
    if values is None or not values.shape:
        return values or ZERO
    values = schedule.repeatable(values)
    if r.equal(values.shape[0], 1):
        return values.sliced(0, 0, 1).permuted([])
    axis = axis_of(axis, len(x.shape))
    r.same(values.shape[0], x.shape[axis], f"the length of the {what} and the size of its axis")
    return values.permuted([0, *[None] * len(x.shape[axis + 1 :])])


def unsigned(codes: Expr) -> Expr:
    """Return codes as uint8, which for signed ones is 128 more."""
    return codes if codes.dtype == "uint8" else _unshifted(codes) or _shifted(codes)


def _shifted(codes: Expr) -> Expr:
    return (codes.cast("int16") + _SHIFT).cast("uint8")


def _unshifted(codes: Expr) -> Expr | None:
    """Return the unsigned codes that `encoded` made signed ones of."""
    match codes:
        case Expr("cast", "int8", (Expr("-", _, (Expr("cast", _, (source,)), shift)),)):
            if source.dtype == "uint8" and (shift.op, shift.detail) == ("constant", _SHIFT.detail):
                return source
    return None


def unsigned_zero(schedule: Schedule, zero: Tensor, codes: str, dtype: str) -> Tensor:
    """Return the zero point of codes that are made unsigned. `ZERO` if it is known to be 0."""
    shift = 128 * (codes == "int8")
    if zero is ZERO:
        return Tensor(constant(shift, dtype), ()) if shift else ZERO
    if is_fixed(zero) and np.all(schedule.weights.array(zero) == -shift):
        return ZERO
    result = schedule.elementwise(lambda zero: unsigned(zero).cast(dtype), zero)
    return result if result.is_leaf else folded(schedule.weights, result)


def encoded(schedule: Schedule, steps: Tensor, zero: Tensor, dtype: str) -> Tensor:
    """Round a value in units of the scale, add the zero point, and saturate."""
    offset = unsigned_zero(schedule, zero, dtype, FLOAT)

    def formula(steps: Expr, zero: Expr) -> Expr:
        # The zero point comes after the rounding, or an odd one would turn ties the other way.
        code = call("saturate", steps if offset is ZERO else call("roundeven", steps) + zero)
        return code if dtype == "uint8" else (code.cast("int16") - _SHIFT).cast(dtype)

    return schedule.elementwise(formula, steps, offset)


def centred(schedule: Schedule, codes: Tensor, zero: Tensor, dtype: str) -> Tensor:
    """Return codes less their zero point, in a dtype that has room for that."""
    codes = schedule.latest(codes)
    source = codes.expr if codes.dtype == "uint8" else _unshifted(codes.expr)
    if source is None:
        return schedule.elementwise(lambda x, zero: x.cast(dtype) - zero.cast(dtype), codes, zero)
    offset = unsigned_zero(schedule, zero, codes.dtype, dtype)

    def formula(codes: Expr, zero: Expr) -> Expr:
        value = _widened(unsigned(codes), dtype)
        return value if offset is ZERO else value - zero

    return schedule.elementwise(formula, codes, offset)


def _widened(codes: Expr, dtype: str) -> Expr:
    """Cast unsigned codes. Those that are made in the same formula never leave float32."""
    if (codes.op, dtype) != ("saturate", FLOAT):
        return codes.cast(dtype)
    (x,) = codes.arguments
    # This lower bound rounds to 0, and unlike 0 compiles to one instruction.
    bounded = call("at_most", call("where", call(">", x, 0.25), x, 0.25), 255)
    return call("roundeven", bounded)


def requantized(
    schedule: Schedule, sums: Tensor, scales: tuple[Tensor, Tensor, Tensor], zero: Tensor
) -> Tensor:
    """Return the codes for sums of products, given the scales of both factors and the result."""
    multiplier = schedule.elementwise(lambda a, b, y: a * b / y, *scales)
    multiplier = folded(schedule.weights, multiplier)
    steps = schedule.elementwise(lambda x, factor: x.cast(FLOAT) * factor, sums, multiplier)
    return encoded(schedule, steps, zero, zero.dtype)
