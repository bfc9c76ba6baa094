"""The primitives that compute each element from the elements at the same position."""

import functools
from typing import Any

import numpy as np

from acme_opencl.device import Array
from acme_opencl.walking import C_TYPES, FLOATS, NUMBERS, broadcast, kernel, launch
from opdock_core import Call, Context, Registry, dtype_code, dtype_from_code

#: OpenCL C has each of these under the same name, in lower case.
_FUNCTIONS = ("Cos", "Erf", "Exp", "Expm1", "Floor", "Log", "Log1p", "Sin", "Sqrt", "Tanh")
_ARITHMETIC = {"Add": "*a + *b", "Mul": "*a * *b", "Sub": "*a - *b"}
_COMPARISONS = {"Equal": "*a == *b", "Less": "*a < *b"}
# A CPU traps on these two divisors.
_INTEGER_DIVISION = "*b == 0 ? 0 : *b == -1 ? -*a : *a / *b"


def register(registry: Registry) -> None:
    for op in _FUNCTIONS:
        kernel(registry, op, FLOATS)(functools.partial(_apply, f"{op.lower()}(*a)", None))
    for op, formula in _ARITHMETIC.items():
        kernel(registry, op, NUMBERS)(functools.partial(_apply, formula, None))
    for op, formula in _COMPARISONS.items():
        kernel(registry, op)(functools.partial(_apply, formula, bool))
    kernel(registry, "Pow", FLOATS)(functools.partial(_apply, "pow(*a, (float)*b)", None))
    kernel(registry, "Div", NUMBERS)(div)
    kernel(registry, "Max", NUMBERS)(maximum)
    kernel(registry, "Where")(where)
    kernel(registry, "Cast", check=_to_our_dtypes)(cast)


def _apply(formula: str, dtype: Any, /, *inputs: Array, ctx: Context) -> Array:
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    y: Array = ctx.output(0, shape, dtype or inputs[0].dtype)
    launch(f"*y = {formula};", shape, *(broadcast(x, shape) for x in (y, *inputs)))
    return y


def div(a: Array, b: Array, *, ctx: Context) -> Array:
    return _apply("*a / *b" if a.dtype.kind == "f" else _INTEGER_DIVISION, None, a, b, ctx=ctx)


def maximum(*inputs: Array, ctx: Context) -> Array:
    """Unlike `fmax`, it keeps a NaN."""
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    y: Array = ctx.output(0, shape, inputs[0].dtype)
    first, *others = inputs
    for x in others or inputs:
        walks = (broadcast(each, shape) for each in (y, first, x))
        launch("*y = *a > *b || *a != *a ? *a : *b;", shape, *walks)
        first = y
    return y


def where(condition: Array, x: Array, y: Array, *, ctx: Context) -> Array:
    return _apply("*a ? *b : *c", x.dtype, condition, x, y, ctx=ctx)


def _to_our_dtypes(call: Call) -> str | None:
    known = call.attributes["to"] in map(dtype_code, C_TYPES)
    return None if known else f"casts only to {', '.join(C_TYPES)}"


def cast(x: Array, *, to: int, saturate: int, round_mode: str, ctx: Context) -> Array:
    """The last two attributes matter only for floats of eight bits."""
    dtype = dtype_from_code(to)
    return _apply("*a != 0" if dtype.kind == "b" else "(T)*a", dtype, x, ctx=ctx)
