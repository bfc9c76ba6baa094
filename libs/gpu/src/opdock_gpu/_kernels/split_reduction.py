"""Reduce long rows in stages. One block for each row would leave most of a card idle."""

import math
from collections.abc import Sequence

import attrs

from opdock_core import as_dtype
from opdock_gpu._kernels.bound_loop import Nest, Operand, needed_for
from opdock_graph.fuser import ACCESSING, Term

#: The longest row that stays whole, and the length of the parts of a longer one.
_ROWS = 1 << 17, 1 << 13
#: The same for columns, each of which gets only one thread.
_COLUMNS = 256, 64


class Scratch:
    """Lays out the partial results of a program, after one base address."""

    def __init__(self, base: int) -> None:
        self._base = base
        self.nbytes = 0

    def array(self, sizes: Sequence[int], dtype: str) -> Operand:
        itemsize = as_dtype(dtype).itemsize
        strides = tuple(itemsize * math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))
        operand = Operand(dtype, self._base, self.nbytes, strides)
        self.nbytes += -(-math.prod(sizes) * itemsize // 16) * 16
        return operand


def in_stages(nest: Nest, scratch: Scratch) -> list[Nest]:
    """Split each long reduction into partial results and their total, which later stages load."""
    longest, part = _COLUMNS if nest.is_columnar else _ROWS
    *outer, length = nest.sizes
    if not nest.reduces or length <= longest:
        return [nest]
    index = next(index for index, term in enumerate(nest.terms) if term.reduces)
    whole, rest = divmod(length, part)
    parts = whole + bool(rest)
    op, dtype = nest.terms[index].op, nest.terms[index].dtype
    partials = scratch.array([parts, *outer], dtype)
    totals = _for_each_row(scratch.array(outer, dtype))
    head = _up_to(nest, index)
    stages = [_reduce_parts(head, partials, 0, whole, part, part)]
    if rest:
        stages.append(_reduce_parts(head, partials, whole, 1, part, rest))
    by_row = attrs.evolve(partials, strides=(*partials.strides[1:], partials.strides[0]))
    fold = (Term("load", dtype, (), 1), Term(op, dtype, (0,)))
    stages += in_stages(Nest(fold, (totals, by_row), (*outer, parts), parts), scratch)
    total = Term("load", dtype, (), len(nest.operands))
    terms = (*nest.terms[:index], total, *nest.terms[index + 1 :])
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
        detail = term.detail
        if term.op in ACCESSING:
            detail = len(operands)
            operands.append(nest.operands[term.detail])
        terms.append(Term(term.op, term.dtype, tuple(map(kept.index, term.arguments)), detail))
    return attrs.evolve(nest, terms=tuple(terms), operands=tuple(operands))
