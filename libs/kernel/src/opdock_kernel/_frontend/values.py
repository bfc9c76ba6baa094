"""What an expression stands for while a kernel is read.

What is known at compile time is the Python object itself: a number, a tuple, a dtype, a function.
A number's kind is the class that it has in Python. So `int`, `float` and `bool` are NumPy's weak
scalars, and are held as int64, float64 and bool.
"""

import functools
from typing import Any

import numpy as np

from opdock_core import as_dtype
from opdock_kernel._frontend.source import Unsupported
from opdock_kernel._ir import Apply, Array, Const, Expression, Size
from opdock_kernel.classes import frozen
from opdock_kernel.scalar_ops import DTYPES, INTEGERS, evaluate, result_dtype

WEAK = (bool, int, float)


@frozen
class Number:
    """A number that is known only at run time."""

    expression: Expression
    kind: type


@frozen
class View:
    """An array, or the part of it that some leading indices select."""

    array: Array
    #: What its author calls it.
    label: str
    prefix: tuple[Expression, ...] = ()

    @property
    def sizes(self) -> tuple[Expression, ...]:
        array = self.array
        if array.shape is not None:
            return tuple(map(integer, array.shape[len(self.prefix) :]))
        return tuple(Size(array, axis) for axis in range(len(self.prefix), array.rank))


@frozen
class Unsure:
    """A variable that has its value only if a bool holds."""

    value: Any
    is_bound: Expression


@functools.cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """NumPy works out a name afresh each time, and slowly."""
    return dtype.name


def dtype_of(kind: type) -> str:
    return dtype_name(np.dtype(kind))


def is_number(value: Any) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.name in DTYPES
    return isinstance(value, Number | int | float)


def kind_of(value: Any) -> type:
    if isinstance(value, Number):
        return value.kind
    if not is_number(value):
        remedy = "Index it, element by element." if isinstance(value, View | tuple) else ""
        raise Unsupported(f"A number is needed here, not {described(value)}. {remedy}".strip())
    if isinstance(value, np.generic):
        return value.dtype.type
    return next(kind for kind in WEAK if isinstance(value, kind))


def is_integer(kind: type) -> bool:
    return dtype_of(kind) in INTEGERS


def is_float(kind: type) -> bool:
    return "float" in dtype_of(kind)


def limits(dtype: str) -> tuple[int, int]:
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def described(value: Any) -> str:
    if isinstance(value, View):
        return f"the array {value.label}"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if is_number(value):
        kind = kind_of(value)
        return f"a Python {kind.__name__}" if kind in WEAK else f"a {dtype_of(kind)}"
    return "None" if value is None else f"a {type(value).__name__}"


def integer(value: int) -> Const:
    return Const("int64", value)


def constant(dtype: str, value: Any) -> Const:
    """Return a number rounded to a dtype. An integer must fit."""
    if dtype in INTEGERS:
        return Const(dtype, int(value))
    if dtype == "bool":
        return Const(dtype, bool(value))
    return Const(dtype, float(evaluate("cast", dtype, np.float64(value))))


def apply(op: str, *operands: Expression | float, to: str | None = None) -> Expression:
    """Apply a scalar operator. A Python number takes the dtype of the last operand that has one."""
    dtype = next(x.dtype for x in reversed(operands) if not isinstance(x, int | float))
    typed = tuple(constant(dtype, x) if isinstance(x, int | float) else x for x in operands)
    result = result_dtype(op, [x.dtype for x in typed], to)
    if op == "where" and isinstance(typed[0], Const):
        return typed[1] if typed[0].value else typed[2]
    if not all(isinstance(x, Const) for x in typed):
        return Apply(result, op, typed)
    arrays = [np.array(x.value, as_dtype(x.dtype)) for x in typed if isinstance(x, Const)]
    return Const(result, evaluate(op, result, *arrays).item())
