"""Convert a number to another kind, as NumPy does in arithmetic, in a cast or in a store."""

from typing import Any

from opdock_kernel._frontend.builder import Builder
from opdock_kernel._frontend.source import Unsupported
from opdock_kernel._frontend.values import (
    Number,
    apply,
    constant,
    described,
    dtype_of,
    is_float,
    is_integer,
    kind_of,
    limits,
)
from opdock_kernel._ir import Apply, Const, Expression
from opdock_kernel.scalar_ops import HALVES, INTEGERS


def cast(x: Expression, dtype: str) -> Expression:
    """Convert with no check: an integer wraps."""
    if x.dtype == dtype:
        return x
    if HALVES & {x.dtype, dtype} and "float32" not in (x.dtype, dtype):
        x = apply("cast", x, to="float32")
    return apply("cast", x, to=dtype)


def widened(x: Expression) -> Expression:
    """Return a half as float32, in which it is computed."""
    return cast(x, "float32") if x.dtype in HALVES else x


def expression_of(value: Any) -> Expression:
    if isinstance(value, Number):
        return value.expression
    kind = kind_of(value)
    if kind is int and not -(1 << 63) <= value < 1 << 63:
        raise Unsupported(
            f"A Python int has 64 bits in a kernel, so it cannot be {value}. "
            "Compute in np.uint64, or in floats."
        )
    return constant(dtype_of(kind), value)


def converted(builder: Builder, value: Any, kind: type) -> Expression:
    """Return a number as another kind. A Python int that does not fit is an OverflowError."""
    source, dtype = kind_of(value), dtype_of(kind)
    if source is not int or dtype not in INTEGERS:
        is_python = source is int and not isinstance(value, Number)
        return constant(dtype, value) if is_python else cast(expression_of(value), dtype)
    least, most = limits(dtype)
    problem = f"a Python int is out of bounds for {dtype}. Convert the other number with int()"
    if not isinstance(value, Number):
        builder.check(Const("bool", least <= value <= most), OverflowError, problem)
        return constant(dtype, min(max(value, least), most))
    low, high = _bounds(builder, value.expression)
    x = builder.bind(value.expression) if low < least or high > most else value.expression
    if low < least or high > most:
        fits = apply("and", apply(">=", x, least), apply("<=", x, min(most, (1 << 63) - 1)))
        builder.check(fits, OverflowError, problem)
    return cast(x, dtype)


def _bounds(builder: Builder, x: Expression) -> tuple[int, int]:
    match builder.resolved(x):
        case Apply(op="cast", operands=[inner]) if inner.dtype in {*INTEGERS, "bool"} - {"uint64"}:
            return limits(inner.dtype)
        case Apply(op="and", operands=[_, Const(value=int(mask))]) if mask >= 0:
            return 0, mask
    return limits("int64")


def to_python_int(builder: Builder, value: Any) -> Number:
    """Return `int(value)`."""
    x = widened(expression_of(value))
    if is_float(kind_of(value)):
        x = builder.bind(x)
        problem = "cannot convert NaN, an infinity or a float of over 63 bits to an integer"
        builder.check(apply("<", apply("abs", x), 2.0**63), ValueError, problem)
    return Number(cast(x, "int64"), int)


def index_of(value: Any, what: str) -> Expression:
    """Return an integer of any kind as int64."""
    if not is_integer(kind_of(value)):
        raise Unsupported(f"{what} must be an integer, not {described(value)}. Convert with int().")
    return cast(expression_of(value), "int64")


def truth(value: Any) -> Any:
    """Return `bool(value)`."""
    if value is None or isinstance(value, tuple | str):
        return bool(value)
    kind_of(value)
    return (
        Number(cast(value.expression, "bool"), bool) if isinstance(value, Number) else bool(value)
    )
