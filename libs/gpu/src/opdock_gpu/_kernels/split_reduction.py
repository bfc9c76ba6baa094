"""Reduce long rows in stages. One block for each row would leave most of a card idle."""

import math
from collections.abc import Sequence

import attrs

from opdock_gpu._kernels.bound_loop import Nest, Operand, needed_for
from opdock_graph.compiling import Term

#: The longest row that stays whole, and the length of the parts of a longer one.
_ROWS = 1 << 17, 1 << 13
#: The same for columns, each of which gets only one thread.
_COLUMNS = 256, 64


class Scratch:
    """Lays out the partial results of a program, after one base address."""

    def __init__(self, base: int) -> None:
        self._base = base
        self.nbytes = 0

    def floats(self, sizes: Sequence[int]) -> Operand:
        strides = tuple(4 * math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))
        operand = Operand("float32", self._base, self.nbytes, strides)
        self.nbytes += -(-math.prod(sizes) // 4) * 16
        return operand


def in_stages(nest: Nest, scratch: Scratch) -> list[Nest]:
    """Each reduction becomes partial results, then their total, which later stages load."""
    longest, part = _COLUMNS if nest.is_columnar else _ROWS
    *outer, length = nest.sizes
    if not nest.reduces or length <= longest:
        return [nest]
    index = next(index for index, term in enumerate(nest.terms) if term.reduces)
    whole, rest = divmod(length, part)
    parts = whole + bool(rest)
    partials, totals = scratch.floats([parts, *outer]), _for_each_row(scratch.floats(outer))
    head = _up_to(nest, index)
    stages = [_reduce_parts(head, partials, 0, whole, part, part)]
    if rest:
        stages.append(_reduce_parts(head, partials, whole, 1, part, rest))
    by_row = attrs.evolve(partials, strides=(*partials.strides[1:], partials.strides[0]))
    fold = (Term("load", (), 1), Term(nest.terms[index].op, (0,)))
    stages += in_stages(Nest(fold, (totals, by_row), (*outer, parts), parts), scratch)
    terms = (*nest.terms[:index], Term("load", (), len(nest.operands)), *nest.terms[index + 1 :])
    remaining = attrs.evolve(nest, terms=terms, operands=(*nest.operands, totals))
    return stages + in_stages(_up_to(remaining, len(terms) - 1), scratch)


def _for_each_row(operand: Operand) -> Operand:
    return attrs.evolve(operand, strides=(*operand.strides, 0))


def _reduce_parts(
    nest: Nest, partials: Operand, first: int, count: int, part: int, length: int
) -> Nest:
    """Reduce `length` elements from the start of each of `count` parts, along a new first axis."""

    def skipped(x: Operand) -> Operand:
        return attrs.evolve(x, offset=x.offset + first * x.strides[0])

    inputs = (
        attrs.evolve(x, strides=(x.strides[-1] * part, *x.strides)) for x in nest.operands[1:]
    )
    operands = tuple(map(skipped, (_for_each_row(partials), *inputs)))
    return attrs.evolve(nest, operands=operands, sizes=(count, *nest.sizes[:-1], length))


def _up_to(nest: Nest, root: int) -> Nest:
    """Keep only the terms and the inputs that one term needs."""
    kept = needed_for(nest.terms, root)
    operands, terms = [nest.operands[0]], []
    for term in (nest.terms[index] for index in kept):
        if term.op == "load":
            terms.append(Term("load", (), len(operands)))
            operands.append(nest.operands[term.detail])
        else:
            terms.append(attrs.evolve(term, arguments=tuple(map(kept.index, term.arguments))))
    return attrs.evolve(nest, terms=tuple(terms), operands=tuple(operands))
