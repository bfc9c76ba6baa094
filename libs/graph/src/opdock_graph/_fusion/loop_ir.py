"""The loop IR, which fusion gives a code generator: typed formulas, and their sizes."""

import functools
from typing import Any, Literal

import numpy as np

from opdock_core import as_dtype
from opdock_graph._fusion.matmul_formats import Contraction, Matmul
from opdock_graph._sizes import Dim
from opdock_kernel.classes import frozen
from opdock_kernel.scalar_ops import COSTLY, SCALAR_OPS

REDUCTIONS = ("sum", "max", "min")
#: The terms whose `detail` numbers an access.
ACCESSING = ("load", "gather", "index")
#: The terms whose first argument is an index. Each has a `Lookup`.
INDEXING = ("gather", "scatter")


@frozen
class Access:
    """How an array is walked."""

    dtype: str  #: The name of its elements' dtype.
    #: Its stride along the row: 0, 1, or one that is in `Loop.steps`.
    step: Literal["zero", "unit", "any"]
    #: Arrays in one group have the same strides along the outer axes.
    group: int


@frozen
class Term:
    """One value of a formula: a scalar operator of earlier terms, a reduction, or a leaf.

    "sum", "max" and "min" reduce a term along the row. "constant" has its number in `detail`, a
    float as `float.hex()`. "count" is the row's length. "matmul" is an element of the product
    that the `Matmul` in `detail` describes. "load" reads the access that `detail` numbers, and
    "gather" does so at the index that its argument gives. "index" reads nothing: its value is the
    address of its access, which counts bytes from null. "scatter" is only ever the last term: its
    second argument is stored at the index that its first gives for the row.
    """

    op: str
    dtype: str
    arguments: tuple[int, ...] = ()
    detail: Any = None

    @property
    def reduces(self) -> bool:
        return self.op in REDUCTIONS

    @property
    def cost(self) -> int:
        return SCALAR_OPS[self.op].cost if self.op in SCALAR_OPS else 1

    @property
    def is_costly(self) -> bool:
        return self.cost >= COSTLY

    @property
    def value(self) -> Any:
        """The number of a constant, as a NumPy array of its dtype."""
        return constant_value(self.detail, self.dtype)


def constant_value(detail: str | int, dtype: str) -> Any:
    number = float.fromhex(detail) if isinstance(detail, str) else detail
    with np.errstate(over="ignore"):
        return np.array(number, as_dtype(dtype))


def identity_of(reduction: Term) -> Term:
    """Return the constant that a reduction of no elements gives."""
    dtype, end = reduction.dtype, ["min", "max", "sum"].index(reduction.op)
    if "float" in dtype:
        return Term("constant", dtype, detail=[np.inf, -np.inf, 0.0][end].hex())
    return Term("constant", dtype, detail=[np.iinfo(dtype).max, np.iinfo(dtype).min, 0][end])


@frozen(cache_hash=True)
class Formula:
    """What is computed for each element. It holds no size, so it can be the key of machine code.

    The last term is stored through the first access, and has its dtype. If that access has the
    step "zero", it is stored once for each row.
    """

    terms: tuple[Term, ...]
    accesses: tuple[Access, ...]
    #: The number of outer axes.
    rank: int
    groups: int

    def __str__(self) -> str:
        lines = []
        for index, term in enumerate(self.terms):
            detail = [] if term.detail is None else [term.detail]
            if term.op == "constant":
                detail = [term.value]
            elif term.op in ACCESSING:
                detail = [f"a{term.detail} by {self.accesses[term.detail].step}"]
            operands = ", ".join(map(str, [*detail, *(f"t{i}" for i in term.arguments)]))
            lines.append(f"t{index}: {term.dtype} = {term.op}({operands})")
        return "\n".join(lines)

    @functools.cached_property
    def varies(self) -> list[bool]:
        """For each term, whether it changes along the row."""
        flags: list[bool] = []
        for term in self.terms:
            moves = term.op in ACCESSING and self.accesses[term.detail].step != "zero"
            inherits = not term.reduces and any(flags[i] for i in term.arguments)
            flags.append(moves or inherits or term.op == "matmul")
        return flags

    @property
    def reduces(self) -> bool:
        return any(term.reduces for term in self.terms)

    @property
    def matmul(self) -> Matmul:
        """The matmul of a loop that has a contraction. The other terms are its epilogue."""
        matmul: Matmul = next(term.detail for term in self.terms if term.op == "matmul")
        return matmul

    @property
    def in_memory(self) -> list[int]:
        """The accesses that are loaded or stored along the row."""
        return [0, *(term.detail for term in self.terms if term.op in ("load", "gather"))]


@frozen(eq=False)
class Address:
    """Where an access starts: `offset` bytes into a launch's array, a constant or scratch memory.

    With none of those it counts from null, as that of an "index" term does.
    """

    offset: Dim
    #: A position among the arena, the region's inputs and its outputs.
    position: int | None = None
    constant: Any = None
    #: 0 or 1, for what that loop of a `Chain` passes to the next.
    scratch_index: int | None = None
    #: For each `Repeat` around it, outermost first, the bytes that an iteration adds to `offset`.
    advances: tuple[Dim, ...] = ()


@frozen
class Lookup:
    """The axis that a gather or a scatter indexes, and the node that it serves."""

    size: Dim  #: The number of valid positions.
    stride: Dim  #: The bytes from one position to the next.
    node: str  #: The node's label, for an error.
    #: For Gather, a negative index counts from the end. For any other it is out of range.
    op: str = "Gather"


@frozen(eq=False)
class Chain:
    """An attention chain, shared by three loops in a row: a matmul, a reduction and a matmul.

    They count their rows alike, and each needs only the same row of the one before. What they pass
    on has no place in the arena. Its strides are as if it lay whole, row after row.
    """

    #: B stays the same for this many rows, in both matmuls.
    rows: Dim
    row_bytes: Dim


@frozen(eq=False)
class Loop:
    """A formula over rows of `length` elements. Any size may be 0. Strides count bytes."""

    formula: Formula
    length: Dim
    #: Of the outer axes, outermost first.
    sizes: tuple[Dim, ...]
    #: For each group of accesses, along each outer axis.
    strides: tuple[tuple[Dim, ...], ...]
    #: For each access.
    addresses: tuple[Address, ...]
    #: For each access, along the row.
    steps: tuple[Dim, ...]
    #: For each "gather" or "scatter" term.
    lookups: tuple[Lookup, ...]
    #: For a "matmul" term.
    contraction: Contraction | None
    chain: Chain | None = None

    def all_sizes(self) -> list[Dim]:
        """Return every size, stride and offset that it holds, each once."""
        found = [self.length, *self.sizes, *self.steps, *(n for row in self.strides for n in row)]
        found += [n for address in self.addresses for n in (address.offset, *address.advances)]
        found += [n for lookup in self.lookups for n in (lookup.size, lookup.stride)]
        if inner := self.contraction:
            found += [*inner.taps, inner.depth, inner.row_stride, *inner.image]
        if self.chain:
            found += [self.chain.rows, self.chain.row_bytes]
        return list(dict.fromkeys(found))
