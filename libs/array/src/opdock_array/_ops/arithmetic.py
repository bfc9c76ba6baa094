"""Elementwise arithmetic and elementary functions."""

import functools
from collections.abc import Callable

import numpy as np

from opdock_array._numeric import divide_towards_zero, truncated_remainder, widen, widening
from opdock_array._special import erf
from opdock_array._table import Array, Namespace, binary, kernel

_FUNCTIONS = {
    "Abs": "absolute",
    "Acos": "arccos",
    "Acosh": "arccosh",
    "Asin": "arcsin",
    "Asinh": "arcsinh",
    "Atan": "arctan",
    "Atanh": "arctanh",
    "Ceil": "ceil",
    "Cos": "cos",
    "Cosh": "cosh",
    "Exp": "exp",
    "Expm1": "expm1",
    "Floor": "floor",
    "Log": "log",
    "Log1p": "log1p",
    "Neg": "negative",
    "Reciprocal": "reciprocal",
    "Round": "rint",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Tan": "tan",
    "Tanh": "tanh",
}


def _function(name: str) -> Callable[..., Array]:
    @widening
    def apply(xp: Namespace, x: Array) -> Array:
        return getattr(xp, name)(x)

    return apply


for _op, _name in _FUNCTIONS.items():
    kernel(_op)(_function(_name))


@kernel("Erf")
def error_function(xp: Namespace, x: Array) -> Array:
    if x.dtype.kind in "iu":
        return erf(xp, x.astype(np.float32)).astype(x.dtype)
    return erf(xp, x)


binary("Add", "add")
binary("Sub", "subtract")
binary("Mul", "multiply")


@kernel("Div")
def divide(xp: Namespace, a: Array, b: Array) -> Array:
    if a.dtype.kind in "iu":
        return divide_towards_zero(xp, a, b)
    return xp.divide(a, b)


@kernel("Mod")
@widening
def modulo(xp: Namespace, a: Array, b: Array, *, fmod: int) -> Array:
    if fmod not in (0, 1):
        raise ValueError(f"fmod is {fmod}: use 0 for the sign of B, or 1 for the sign of A")
    remainder = truncated_remainder(xp, a, b)
    if fmod:
        return remainder
    # Not xp.remainder: CuPy's is a - floor(a / b) * b, which is wrong for large or infinite values.
    remainder = xp.where((remainder != 0) & ((remainder < 0) != (b < 0)), remainder + b, remainder)
    return xp.copysign(remainder, b) if a.dtype.kind == "f" else remainder


@kernel("Pow")
def power(xp: Namespace, x: Array, y: Array) -> Array:
    base, exponent = widen(x), widen(y)
    if xp is np and y.size == 1 and y.ndim <= x.ndim and (times := exponent.item()) in (2, 3):
        # Norms and GELU use these two, and pow() is tens of times slower.
        result = base * base
        if times == 3:
            result *= base
    elif exponent.dtype.kind == "f":
        result = xp.power(base if base.dtype.kind == "f" else base.astype(np.float64), exponent)
        if xp is np and (roots := exponent == 0.5).any():
            # NumPy may take a square root instead, which differs from pow() at -inf and at -0.
            result = np.where(roots, np.where(base == -np.inf, np.inf, np.abs(result)), result)
    elif base.dtype.kind == "f":
        # A large exponent loses its parity as a float, and with it the sign of the result.
        size = xp.power(xp.abs(base), exponent.astype(base.dtype))
        result = xp.where(exponent & 1 == 1, xp.copysign(size, base), size)
    else:
        result = _integer_power(xp, base, exponent)
    return result.astype(x.dtype, copy=False)


def _integer_power(xp: Namespace, base: Array, exponent: Array) -> Array:
    """Raise integers to integer powers.

    Exact until it wraps. A negative power truncates to 0, unless the base is 1 or -1.
    """
    wide = np.uint64 if exponent.dtype.kind == "u" else np.int64
    negative = exponent < 0
    result = xp.power(base.astype(wide), xp.where(negative, exponent & 1, exponent).astype(wide))
    return xp.where(negative & (xp.abs(base) != 1), 0, result)


@kernel("Max")
@widening
def maximum(xp: Namespace, *xs: Array) -> Array:
    return functools.reduce(xp.maximum, xs)


@kernel("Min")
@widening
def minimum(xp: Namespace, *xs: Array) -> Array:
    return functools.reduce(xp.minimum, xs)


@kernel("Sum")
@widening
def total(xp: Namespace, *xs: Array) -> Array:
    return functools.reduce(xp.add, xs)


@kernel("Mean")
@widening
def mean(xp: Namespace, *xs: Array) -> Array:
    return functools.reduce(xp.add, xs) / len(xs)
