"""Let loops that are nearly alike share one function, so that fewer are compiled."""

import math
from collections.abc import Iterable

import attrs
import numpy as np

from opdock_cpu._jit.codegen.operands import Code, Passed
from opdock_graph.fuser import Formula, Term

#: These take as long with any number. Others are quicker with one that LLVM knows.
_ARITHMETIC = frozenset(["+", "-", "*", "/", "fma"])


def with_passed_constants(formula: Formula) -> Formula:
    """Make arguments of the numbers that differ from layer to layer, such as scales."""
    if not any(map(_is_arbitrary, formula.terms)):
        return formula
    known = {i for term in formula.terms if term.op not in _ARITHMETIC for i in term.arguments}
    terms = tuple(
        attrs.evolve(term, detail=Passed(term.value.view(np.int32).item()))
        if index not in known and _is_arbitrary(term)
        else term
        for index, term in enumerate(formula.terms)
    )
    return attrs.evolve(formula, terms=terms)


def _is_arbitrary(term: Term) -> bool:
    """Whether it is a float32 constant of more than four bits, unlike 0, 0.5 or 6."""
    if (term.op, term.dtype) != ("constant", "float32") or not math.isfinite(term.value):
        return False
    return not (16 * math.frexp(term.value)[0]).is_integer()


def with_all_cases(code: Iterable[Code]) -> list[Code]:
    """Give each function every case that any of its uses needs."""
    wanted = [(each, (each.generate, each.parameters)) for each in code]
    cases: dict[object, frozenset[str]] = {}
    for each, key in wanted:
        if each.cases is not None:
            cases[key] = each.cases | cases.get(key, frozenset())
    return [x if x.cases is None else attrs.evolve(x, cases=cases[key]) for x, key in wanted]
