"""Einsum, whose equation says all."""

from collections import Counter
from typing import Any

from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._checks import ranked, require_rank
from opdock_graph._shapes.rules._table import Shape, shape_rule
from opdock_graph._sizes import Dim
from opdock_graph._sizes.reasoner import Reasoner

_ELLIPSIS = "."


@shape_rule("Einsum")
def _einsum(r: Reasoner, *inputs: Fact, equation: str, **_: Any) -> Shape:
    left, arrow, output = equation.replace(" ", "").replace("...", _ELLIPSIS).partition("->")
    terms = left.split(",")
    r.same(len(terms), len(inputs), "the numbers of terms in the equation and of inputs")
    sizes: dict[str, Shape] = {_ELLIPSIS: ()}
    for term, x in zip(terms, inputs, strict=True):
        for label, shape in _labelled(r, term, x):
            sizes[label] = r.broadcast(sizes.get(label, ()), shape)
    if not arrow:
        counts = Counter(left.replace(",", "").replace(_ELLIPSIS, ""))
        output = _ELLIPSIS + "".join(sorted(label for label, n in counts.items() if n == 1))
    if not sizes.keys() >= set(output) or len(set(output)) < len(output):
        raise ValueError(f"each label of the output of {equation!r} must be in an input, and once.")
    return [size for label in output for size in sizes[label]]


def _labelled(r: Reasoner, term: str, x: Fact) -> list[tuple[str, list[Dim]]]:
    """Pair each label of a term with the sizes that it stands for."""
    name = f"the input for {term.replace(_ELLIPSIS, '...')!r}"
    if _ELLIPSIS not in term:
        return [(label, [n]) for label, n in zip(term, ranked(r, x, len(term), name), strict=True)]
    shape = require_rank(x, len(term) - 1, name)
    groups = [[size] for size in shape]
    start = term.index(_ELLIPSIS)
    middle = slice(start, start + len(shape) - len(term) + 1)
    groups[middle] = [list(shape[middle])]
    return list(zip(term, groups, strict=True))
