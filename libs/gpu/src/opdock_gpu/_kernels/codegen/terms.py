"""Emit the arithmetic of a formula, in float32. Term 3 is `t3`, and the pack of access 1 `x1`."""

import math
from collections.abc import Iterable

import numpy as np

from opdock_graph.compiling import Formula

_INFIX = ("+", "-", "*", "/", "<", "<=", ">", ">=", "==", "!=")
_FROM_LIBM = ("ceil", "erf", "exp", "fabs", "floor", "log", "log1p", "sqrt", "tanh")
_FUNCTIONS = {
    **{sign: f"{{0}} {sign} {{1}}" for sign in _INFIX},
    **{name: f"{name}f({{0}})" for name in _FROM_LIBM},
    "and": "{0} && {1}",
    "at_least": "{0} < {1} ? {1} : {0}",
    "at_most": "{0} > {1} ? {1} : {0}",
    "count": "count",
    "expm1_negative": "expm1f({0} > 0.0f ? 0.0f : {0})",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "neg": "-{0}",
    "not": "!{0}",
    "or": "{0} || {1}",
    "pow": "powf({0}, {1})",
    "roundeven": "rintf({0})",
    "sigmoid": "sigmoid({0})",
    "to_bfloat16": "widen(narrow<Bfloat16>({0}))",
    "to_float": "float({0})",
    "to_float16": "widen(narrow<Half>({0}))",
    "where": "{0} ? {1} : {2}",
    "xor": "{0} != {1}",
}


def literal(number: float) -> str:
    with np.errstate(over="ignore"):
        single = np.float32(number)
    if math.isfinite(single):
        return f"{float(single)!r}f"
    # Neither runtime compiler defines INFINITY or NAN.
    return f"same_bits<float>({int(single.view(np.uint32)):#x}u)"


def compute(formula: Formula, indices: Iterable[int]) -> list[str]:
    """A pack is read at lane `k`, unless it is the same along the row."""
    return [f"const auto t{index} = {_expression(formula, index)};" for index in indices]


def _expression(formula: Formula, index: int) -> str:
    term = formula.terms[index]
    if term.op == "constant":
        return literal(float.fromhex(term.detail))
    if term.op == "load":
        return f"widen(x{term.detail}.lanes[{'k' if formula.varies[index] else 0}])"
    return _FUNCTIONS[term.op].format(*(f"t{argument}" for argument in term.arguments))


def stored_term(formula: Formula) -> int:
    """The last term, or what it rounds if storing that rounds it in the same way."""
    last = formula.terms[-1]
    rounds = last.op == f"to_{formula.accesses[0].dtype}"
    return last.arguments[0] if rounds else len(formula.terms) - 1


def accesses_of(formula: Formula, indices: Iterable[int]) -> list[int]:
    return [formula.terms[index].detail for index in indices if formula.terms[index].op == "load"]
