"""Operators whose result is true or false."""

import math

from opdock_core import Functional
from opdock_graph._bodies.standard._table import Family, Value, widened

BODIES = Family()


@BODIES.add("Not")
def negation(x: Value) -> Value:
    return Functional.Equal(x, False)


@BODIES.add("And")
def both(a: Value, b: Value) -> Value:
    return Functional.Where(a, b, False)


@BODIES.add("Or")
def either(a: Value, b: Value) -> Value:
    return Functional.Where(a, True, b)


@BODIES.add("Xor")
def differ(a: Value, b: Value) -> Value:
    return Functional.Not(Functional.Equal(a, b))


@BODIES.add("Greater")
def greater(a: Value, b: Value) -> Value:
    return Functional.Less(b, a)


@BODIES.add("IsNaN")
def is_nan(x: Value) -> Value:
    wide = widened(x)
    return Functional.Not(Functional.Equal(wide, wide))


@BODIES.add("IsInf")
def is_inf(x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    """The body of IsInf.

    Nothing equals NaN, so that stands for an infinity which is not to be detected.
    """
    wide = widened(x)
    lowest = Functional.Equal(wide, -math.inf if detect_negative else math.nan)
    return Functional.Or(lowest, Functional.Equal(wide, math.inf if detect_positive else math.nan))
