"""Functions of numbers, element by element."""

import functools

import numpy as np

from opdock_core import Functional
from opdock_graph._bodies.standard._table import Family, Value, cast, is_float, uncovered, widened

BODIES = Family()


def mirrored(x: Value) -> Value:
    """Reverse the order of a dtype's values. Negating would overflow the least integer."""
    if is_float(x):
        return Functional.Neg(x)
    if x.dtype.kind == "b":
        return Functional.Not(x)
    return Functional.Sub(-1 if x.dtype.kind == "i" else x.dtype.type(np.iinfo(x.dtype).max), x)


@BODIES.add("Neg")
def neg(x: Value) -> Value:
    return Functional.Mul(x, -1)


@BODIES.add("Abs")
def absolute(x: Value) -> Value:
    """The body of Abs. Adding 0 turns -0 into 0."""
    return x if x.dtype.kind == "u" else Functional.Add(Functional.Max(x, Functional.Neg(x)), 0)


@BODIES.add("Sign")
def sign(x: Value) -> Value:
    rest = x if x.dtype.kind == "u" else Functional.Where(Functional.Less(x, 0), -1, x)
    return Functional.Where(Functional.Less(0, x), 1, rest)


@BODIES.add("Reciprocal")
def reciprocal(x: Value) -> Value:
    return Functional.Div(1, x)


@BODIES.add("Min")
def minimum(*inputs: Value) -> Value:
    return mirrored(Functional.Max(*map(mirrored, inputs)))


def _total(inputs: tuple[Value, ...]) -> Value:
    return functools.reduce(Functional.Add, map(widened, inputs))


@BODIES.add("Sum")
def total(*inputs: Value) -> Value:
    return cast(_total(inputs), inputs[0].dtype)


@BODIES.add("Mean")
def mean(*inputs: Value) -> Value:
    return cast(Functional.Div(_total(inputs), len(inputs)), inputs[0].dtype)


@BODIES.add("Mod")
def mod(a: Value, b: Value, *, fmod: int) -> Value:
    if is_float(a):
        uncovered("floats, whose rounded quotient gives a wrong remainder")
    rest = Functional.Where(
        Functional.Equal(b, 0), 0, Functional.Sub(a, Functional.Mul(Functional.Div(a, b), b))
    )
    if fmod or a.dtype.kind == "u":
        return rest
    opposed = Functional.Where(
        Functional.Less(b, 0), Functional.Less(0, rest), Functional.Less(rest, 0)
    )
    return Functional.Where(opposed, Functional.Add(rest, b), rest)


@BODIES.add("Ceil")
def ceil(x: Value) -> Value:
    return Functional.Neg(Functional.Floor(Functional.Neg(x)))


@BODIES.add("Round")
def nearest_even(x: Value) -> Value:
    below = Functional.Floor(x)
    fraction, half = Functional.Sub(x, below), Functional.Mul(below, 0.5)
    is_odd = Functional.Less(Functional.Floor(half), half)
    up = Functional.Where(Functional.Equal(fraction, 0.5), is_odd, Functional.Less(0.5, fraction))
    return Functional.Where(up, Functional.Ceil(x), below)


@BODIES.add("Sigmoid")
def sigmoid(x: Value) -> Value:
    decay = Functional.Exp(Functional.Neg(widened(x)))
    return cast(Functional.Div(1, Functional.Add(decay, 1)), x.dtype)


@BODIES.add("Tan")
def tan(x: Value) -> Value:
    wide = widened(x)
    return cast(Functional.Div(Functional.Sin(wide), Functional.Cos(wide)), x.dtype)


def _half_angle(x: Value) -> tuple[Value, Value]:
    """Return sinh and cosh of x / 2. Exp(x) overflows before either function of x does."""
    up, down = (Functional.Expm1(Functional.Mul(widened(x), half)) for half in (0.5, -0.5))
    odd, even = Functional.Sub(up, down), Functional.Add(up, down)
    return Functional.Mul(odd, 0.5), Functional.Add(Functional.Mul(even, 0.5), 1)


@BODIES.add("Sinh")
def sinh(x: Value) -> Value:
    return cast(Functional.Mul(Functional.Mul(*_half_angle(x)), 2), x.dtype)


@BODIES.add("Cosh")
def cosh(x: Value) -> Value:
    return cast(Functional.Add(*(Functional.Mul(part, part) for part in _half_angle(x))), x.dtype)
