"""The loops that `opdock_graph.compiling` gives a code generator. No field may be added."""

import functools
from typing import Any

from opdock_graph._fusion.loop_ir import Access, Lookup
from opdock_graph._sizes import Dim
from opdock_kernel.classes import frozen


@frozen
class Term:
    """A function of earlier terms, a reduction of one along the row, or a leaf.

    The leaves are "constant" (`detail` is `float.hex()` of it), "count" (the row's length),
    "product" (an element of the loop's matrix product) and "load" (`detail` numbers an access).
    "gather" loads through an access, at the index that its argument gives. "scatter" is only ever
    the last term: its second argument is stored at the index that its first gives for the row.
    """

    op: str  #: Its name, as docs/compilers.md lists them.
    arguments: tuple[int, ...] = ()  #: The positions of earlier terms.
    detail: Any = None  #: What a leaf or a "gather" needs besides.

    @property
    def reduces(self) -> bool:
        """Whether it is a reduction along the row."""
        return self.op in ("sum", "max", "min")


@frozen(cache_hash=True)
class Formula:
    """What is computed for each element. It holds no size, so it can be the key of machine code.

    The last term is stored through the first access. If that has the step "zero", it is stored
    once for each row. With a product, the last two accesses are its A and its packed B.
    """

    terms: tuple[Term, ...]  #: Each after those that it reads.
    accesses: tuple[Access, ...]  #: The target, and then the arrays that are read.
    #: The number of outer axes.
    rank: int
    groups: int  #: The number of groups of accesses.

    @functools.cached_property
    def varies(self) -> list[bool]:
        """For each term, whether it changes along the row."""
        flags: list[bool] = []
        for term in self.terms:
            moves = term.op in ("load", "gather") and self.accesses[term.detail].step != "zero"
            inherits = not term.reduces and any(flags[i] for i in term.arguments)
            flags.append(moves or inherits or term.op == "product")
        return flags

    @property
    def reduces(self) -> bool:
        """Whether any term is a reduction."""
        return any(term.reduces for term in self.terms)


@frozen(eq=False)
class Address:
    """Where an access starts: `offset` bytes into one of a launch's arrays, or into a constant."""

    #: A position among the arena, the region's inputs and its outputs; None for a constant.
    position: int | None
    offset: Dim  #: In bytes.
    constant: Any = None  #: The constant's flat array, on the device.
    #: In place of all those: 0 or 1, for what that loop of a `Relay` passes to the next.
    passed: int | None = None


@frozen
class Product:
    """A matrix product, with its columns along the row. The outer axes of its batch come first.

    A row of A is `run` neighbouring floats at each of the byte offsets `taps`. B lies in panels
    of `width` columns, each of which holds all its `len(taps) * run` rows.

    If A is int16, each float's place holds two of those, as does each of B's ("pair" makes such a
    word), and the sums are int32. If A is uint8, each holds four, and B's hold four int8. A term
    "to_int" then makes an int32 of a float, for the arithmetic on those sums.

    With `bits`, each word of B holds the unsigned codes of several rows, the first in its lowest
    bits. An element is its code less a zero point, times a scale. The scales are the access before
    A, in panels that have a row for each `block` rows of B. There is one tap, of whole blocks.
    """

    taps: tuple[Dim, ...]  #: Where the parts of a row of A start, in bytes.
    run: Dim  #: The words of A at each tap.
    width: int  #: The columns of a panel.
    #: If given, B is not packed. Its rows lie this many bytes apart, there is one tap, and the
    #: number of columns is a multiple of `width`.
    pitch: "Dim | None" = None
    bits: int = 0  #: The width of a code of B; 0 if B holds no codes.
    block: int = 0  #: With `bits`, the rows of B that share a scale.
    #: With `bits`, None means that the access before the scales has one for each of them.
    zero_point: int | None = None
    #: With `bits`, the model allows each block of A to be rounded to integers of 8 bits or more.
    coarse: bool = False


@frozen(eq=False)
class Relay:
    """An attention chain, shared by three loops in a row: a product, a reduction and a product.

    They count their rows alike, and each needs only the same row of the one before. What they pass
    on has no place in the arena. Its strides are as if it lay whole, row after row.
    """

    #: B stays the same for this many rows, in both products.
    rows: Dim
    row_bytes: Dim  #: The size of a row that is passed on.


@frozen(eq=False)
class Loop:
    """A formula over rows of `length` elements. Any size may be 0. Strides count bytes."""

    formula: Formula  #: What is computed for each element.
    length: Dim  #: The elements of a row.
    #: The sizes of the outer axes, outermost first.
    sizes: tuple[Dim, ...]
    #: For each group of accesses, along each outer axis.
    strides: tuple[tuple[Dim, ...], ...]
    #: For each access.
    addresses: tuple[Address, ...]
    #: For each access, along the row.
    steps: tuple[Dim, ...]
    #: For each "gather" or "scatter" term.
    lookups: tuple[Lookup, ...]
    product: Product | None  #: For a "product" term.
    relay: Relay | None = None  #: Shared with two neighbours, if it is part of a relay.
