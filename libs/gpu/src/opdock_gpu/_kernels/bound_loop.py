"""A loop once its sizes are known: plain integers, from which a kernel's form is chosen."""

import math
from collections.abc import Callable, Sequence

import attrs

from opdock_core import as_dtype
from opdock_graph.compiling import Dim
from opdock_graph.fuser import Address, Loop, Term
from opdock_kernel.classes import frozen


@frozen
class Operand:
    """An array that starts `offset` bytes after one of a launch's base addresses."""

    dtype: str
    base: int
    offset: int
    #: In bytes, for each axis.
    strides: tuple[int, ...]
    #: For a gather, the size and the stride of the axis that it indexes.
    lookup: tuple[int, int] | None = None
    #: Only its addresses are read, as those of an "index" term are.
    is_virtual: bool = False

    @property
    def itemsize(self) -> int:
        return as_dtype(self.dtype).itemsize


@frozen
class Nest:
    """A bound loop. The last term is stored through the first operand; rows come last."""

    terms: tuple[Term, ...]
    operands: tuple[Operand, ...]
    sizes: tuple[int, ...]
    #: The value of the term "count". It is not the row's length once the row has been split.
    count: int

    @property
    def reduces(self) -> bool:
        return any(term.reduces for term in self.terms)

    @property
    def gathers(self) -> bool:
        return any(x.lookup for x in self.operands)

    @property
    def stores_once_a_row(self) -> bool:
        return self.operands[0].strides[-1] == 0

    @property
    def is_empty(self) -> bool:
        """Whether it stores nothing. A reduction of no elements still has a result."""
        return not math.prod(self.sizes[:-1] if self.stores_once_a_row else self.sizes)

    @property
    def is_columnar(self) -> bool:
        """Whether it is rows, and not the elements of one, that are neighbours in memory."""
        if len(self.sizes) < 2 or self.sizes[-2] < 32:
            return False
        moving = [x for x in self.operands[1:] if x.strides[-1] and not x.is_virtual]
        along, across = (any(x.strides[axis] == x.itemsize for x in moving) for axis in (-1, -2))
        return across and not along


def nest_of(
    loop: Loop, value: Callable[[Dim], int], locate: Callable[[Address], tuple[int, int]]
) -> Nest:
    """Bind a loop. `locate` gives an address's base, and how far from that its array starts."""
    terms, operands = loop.formula.terms, []
    gathered = (term.detail for term in terms if term.op == "gather")
    lookups = {
        n: (value(x.size), value(x.stride)) for n, x in zip(gathered, loop.lookups, strict=True)
    }
    for n, (access, address) in enumerate(zip(loop.formula.accesses, loop.addresses, strict=True)):
        base, start = locate(address)
        strides = tuple(map(value, (*loop.strides[access.group], loop.steps[n])))
        offset, is_virtual = start + value(address.offset), n not in loop.formula.in_memory
        operands.append(Operand(access.dtype, base, offset, strides, lookups.get(n), is_virtual))
    sizes = tuple(map(value, (*loop.sizes, loop.length)))
    return Nest(terms, tuple(operands), sizes, sizes[-1])


def in_order_of_output(nest: Nest) -> Nest:
    """Reorder an elementwise nest, so that neighbouring threads write neighbouring elements."""
    strides = nest.operands[0].strides
    axes = [axis for axis, size in enumerate(nest.sizes) if size != 1 and strides[axis]]
    axes.sort(key=lambda axis: -abs(strides[axis]))

    def reordered(values: Sequence[int], lone: int) -> tuple[int, ...]:
        return tuple(values[axis] for axis in axes) or (lone,)

    operands = (attrs.evolve(x, strides=reordered(x.strides, x.itemsize)) for x in nest.operands)
    return attrs.evolve(nest, operands=tuple(operands), sizes=reordered(nest.sizes, 1))


def needed_for(terms: Sequence[Term], root: int, known: Sequence[int] = ()) -> list[int]:
    """Return, in order, the terms that it takes to compute one when some are known."""
    needed = {root}
    for index in range(root, -1, -1):
        if index in needed and index not in known:
            needed.update(terms[index].arguments)
    return sorted(needed.difference(known))
