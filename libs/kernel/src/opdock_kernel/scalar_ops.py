"""The table of scalar operators: all that a formula or a kernel can compute of single elements.

Each is defined for every value of its dtypes, so generated code never traps. Integers wrap.
This module is not stable yet.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdock_core import as_dtype
from opdock_kernel.classes import frozen

BOOLS = frozenset(["bool"])
INTEGERS = frozenset(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOATS = frozenset(["float32", "float64"])
#: These are stored, moved and cast, but no arithmetic is defined on them.
HALVES = frozenset(["bfloat16", "float16"])
NUMBERS = INTEGERS | FLOATS
DTYPES = BOOLS | NUMBERS | HALVES
_SINGLE = frozenset(["float32"])
#: The cost of a function that takes longer than storing its result and loading it again.
COSTLY = 12


@frozen
class ScalarOp:
    """One row of the table."""

    arity: int
    #: The dtypes that its operands may have. They all have the same one, a condition aside.
    takes: frozenset[str]
    #: What it computes, in NumPy. This is its definition.
    meaning: Callable[..., Any]
    summary: str
    #: The dtype of its result, unless that is its operands'.
    gives: str | None = None
    #: Roughly, in additions.
    cost: int = 1
    #: `expansion(call, *operands)` spells it in other operators, for a back end that lacks it.
    expansion: Callable[..., Any] | None = None
    #: The function of C's library that computes it for a double.
    libm: str | None = None
    #: The unary ONNX operator that is just this. The fuser then needs no lowering for that.
    onnx: str | None = None


def _divide(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _shift(function: Any) -> Callable[[Any, Any], Any]:
    return lambda x, count: function(x, count & (8 * x.dtype.itemsize - 1))


def _cast(x: Any, to: str) -> Any:
    if x.dtype.kind != "f" or to not in INTEGERS:
        return x.astype(as_dtype(to))
    if to == "uint64":
        large = x >= 2.0**63
        return _cast(np.where(large, x - 2.0**63, x), "int64").astype(to) ^ large.astype(to) << 63
    bits = 64 if to in ("int64", "uint32") else 32
    least = -(2.0 ** (bits - 1))
    return np.where(abs(x) < -least, x, least).astype(f"int{bits}").astype(to)


def _relation(function: Any, summary: str, takes: frozenset[str] = NUMBERS) -> ScalarOp:
    return ScalarOp(2, takes, function, summary, gives="bool")


def _exact(function: Any, libm: str, onnx: str, summary: str) -> ScalarOp:
    return ScalarOp(1, FLOATS, function, summary, libm=libm, onnx=onnx)


def _elementary(function: Any, libm: str, onnx: str) -> ScalarOp:
    def meaning(x: Any) -> Any:
        return np.asarray(function(x.astype(np.float64)), x.dtype)

    return ScalarOp(1, _SINGLE, meaning, f"`{libm}(a)`", cost=COSTLY, libm=libm, onnx=onnx)


SCALAR_OPS: dict[str, ScalarOp] = {
    "+": ScalarOp(2, NUMBERS, np.add, "`a + b`"),
    "-": ScalarOp(2, NUMBERS, np.subtract, "`a - b`"),
    "*": ScalarOp(2, NUMBERS, np.multiply, "`a * b`"),
    "/": ScalarOp(2, NUMBERS, _divide, "`a / b`; for integers towards zero, and 0 if `b` is 0"),
    "neg": ScalarOp(1, NUMBERS, np.negative, "`-a`", onnx="Neg"),
    "abs": ScalarOp(1, NUMBERS, np.absolute, "The magnitude of `a`", onnx="Abs"),
    "fma": ScalarOp(
        3,
        FLOATS,
        lambda a, b, c: a * b + c,
        "`a * b + c`, rounded once or twice",
        expansion=lambda call, a, b, c: call("+", call("*", a, b), c),
    ),
    "<": _relation(np.less, "`a < b`"),
    "<=": _relation(np.less_equal, "`a <= b`"),
    ">": _relation(np.greater, "`a > b`"),
    ">=": _relation(np.greater_equal, "`a >= b`"),
    "==": _relation(np.equal, "`a == b`", NUMBERS | BOOLS),
    "!=": _relation(np.not_equal, "`a != b`, which holds for NaN", NUMBERS | BOOLS),
    "and": ScalarOp(2, INTEGERS | BOOLS, np.bitwise_and, "The bits that are in both"),
    "or": ScalarOp(2, INTEGERS | BOOLS, np.bitwise_or, "The bits that are in either"),
    "xor": ScalarOp(2, INTEGERS | BOOLS, np.bitwise_xor, "The bits that differ"),
    "not": ScalarOp(1, INTEGERS | BOOLS, np.invert, "Each bit flipped"),
    "<<": ScalarOp(2, INTEGERS, _shift(np.left_shift), "`a << b`, with `b` modulo the width"),
    ">>": ScalarOp(2, INTEGERS, _shift(np.right_shift), "`a >> b`, likewise; it keeps the sign"),
    "where": ScalarOp(3, DTYPES, np.where, "`b` if the bool `a` holds, else `c`"),
    "maximum": ScalarOp(2, NUMBERS, np.maximum, "The larger; NaN if either is"),
    "minimum": ScalarOp(2, NUMBERS, np.minimum, "The smaller; NaN if either is"),
    "at_least": ScalarOp(
        2,
        NUMBERS,
        lambda x, bound: np.where(x < bound, bound, x),
        "`b` if `a < b`, else `a`",
        expansion=lambda call, x, bound: call("where", call("<", x, bound), bound, x),
    ),
    "at_most": ScalarOp(
        2,
        NUMBERS,
        lambda x, bound: np.where(x > bound, bound, x),
        "`b` if `a > b`, else `a`",
        expansion=lambda call, x, bound: call("where", call(">", x, bound), bound, x),
    ),
    "cast": ScalarOp(
        1,
        DTYPES,
        _cast,
        "`a` in the term's dtype. Halves convert only to and from float32. A float becomes an "
        "integer through int32, or int64 if it must; NaN, or one too large, gives the least",
    ),
    "pair": ScalarOp(
        2,
        frozenset(["int16"]),
        lambda low, high: low.astype(np.int32) & 0xFFFF | high.astype(np.int32) << 16,
        "The word whose low half is `a`, and high half `b`",
        gives="int32",
        expansion=lambda call, low, high: call(
            "or", call("and", low.cast("int32"), 0xFFFF), call("<<", high.cast("int32"), 16)
        ),
    ),
    "saturate": ScalarOp(
        1,
        _SINGLE,
        lambda x: np.rint(np.fmin(np.fmax(x, 0), 255)),
        "The uint8 that is nearest to `a`, ties to even; 0 for NaN",
        gives="uint8",
        expansion=lambda call, x: call(
            "roundeven", call("at_most", call("where", call(">", x, 0), x, 0), 255)
        ).cast("uint8"),
    ),
    "ceil": _exact(np.ceil, "ceil", "Ceil", "`a` rounded up"),
    "floor": _exact(np.floor, "floor", "Floor", "`a` rounded down"),
    "roundeven": _exact(np.rint, "rint", "Round", "The nearest whole number, ties to even"),
    "sqrt": _exact(np.sqrt, "sqrt", "Sqrt", "The square root"),
    "atan": _elementary(np.arctan, "atan", "Atan"),
    "cos": _elementary(np.cos, "cos", "Cos"),
    "erf": _elementary(np.vectorize(math.erf, [np.float64]), "erf", "Erf"),
    "exp": _elementary(np.exp, "exp", "Exp"),
    "expm1": _elementary(np.expm1, "expm1", "Expm1"),
    "log": _elementary(np.log, "log", "Log"),
    "log1p": _elementary(np.log1p, "log1p", "Log1p"),
    "sin": _elementary(np.sin, "sin", "Sin"),
    "tanh": _elementary(np.tanh, "tanh", "Tanh"),
    "pow": ScalarOp(2, _SINGLE, np.float_power, "`pow(a, b)`", cost=COSTLY, libm="pow"),
    "sigmoid": ScalarOp(
        1,
        _SINGLE,
        lambda x: 1 / (1 + np.exp(-x.astype(np.float64))),
        "`1 / (1 + exp(-a))`",
        cost=COSTLY,
        onnx="Sigmoid",
    ),
    "expm1_negative": ScalarOp(
        1,
        _SINGLE,
        lambda x: np.expm1(np.minimum(x, 0)),
        "`expm1(min(a, 0))`",
        cost=COSTLY,
        expansion=lambda call, x: call("expm1", call("at_most", x, 0)),
    ),
}


def result_dtype(op: str, operands: Sequence[str], to: str | None = None) -> str:
    """Return the dtype of an operator's result, or raise TypeError. A cast's result is `to`."""
    row = SCALAR_OPS[op]
    conditions, values = (operands[:1], operands[1:]) if op == "where" else ((), operands)
    fits = len(operands) == row.arity and len(set(values)) == 1 and values[0] in row.takes
    if op == "cast" and fits:
        pair = {values[0], to}
        fits = len(pair) == 2 and to in DTYPES and (not pair & HALVES or "float32" in pair)
    if not fits or not BOOLS.issuperset(conditions):
        raise TypeError(f"{op} is not defined for {', '.join(operands)}{f' to {to}' * bool(to)}.")
    return to or row.gives or values[0]


def evaluate(op: str, dtype: str, *operands: Any) -> Any:
    """Compute an operator whose result has this dtype, as its row defines it."""
    arrays = map(np.asarray, operands)
    with np.errstate(all="ignore"):
        result = SCALAR_OPS[op].meaning(*arrays, *[dtype] * (op == "cast"))
        return np.asarray(result).astype(as_dtype(dtype))
