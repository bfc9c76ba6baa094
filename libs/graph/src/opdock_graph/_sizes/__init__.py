"""Symbolic sizes: integer polynomials in symbols, and in a few functions of such polynomials.

Arithmetic returns a plain `int` wherever the result is constant. `==` compares forms, so it is
true only for sizes that are always equal. To order sizes, ask a `Reasoner`.
"""

from opdock_graph._sizes.evaluation import Evaluator, applied_in, evaluator, substitute
from opdock_graph._sizes.polynomials import (
    FUNCTIONS,
    Applied,
    Dim,
    Size,
    Symbol,
    apply,
    atom_of,
    divide_exactly,
    never_negative,
    size_of,
    stays_within,
    symbols_in,
)

__all__ = [
    "FUNCTIONS",
    "Applied",
    "Dim",
    "Evaluator",
    "Size",
    "Symbol",
    "applied_in",
    "apply",
    "atom_of",
    "divide_exactly",
    "evaluator",
    "never_negative",
    "size_of",
    "stays_within",
    "substitute",
    "symbols_in",
]
