"""Choose the form of a nest's kernel: its threads, the width of its loads and of its indices."""

import math
from collections.abc import Sequence
from typing import Literal

from opdock_gpu._kernels.bound_loop import Nest, Operand
from opdock_gpu._kernels.toolchain import LaunchSettings
from opdock_graph.fuser import Access, Formula
from opdock_kernel.classes import frozen

WIDEST_LOAD = 16
#: Short of 2^31 by the items of a block, by which an index can overshoot.
_MAX_FOR_32_BITS = (1 << 31) - (1 << 16)
#: HIP counts the threads of a grid in 32 bits. With fewer blocks than work, each one loops.
MAX_THREADS = 1 << 31
#: The elements that a thread may hold before it risks spilling registers.
_MAX_LOADED = 64


@frozen(cache_hash=True)
class Variant:
    """All that a kernel's source depends on. It holds no size."""

    formula: Formula
    index_bits: int
    threads: int
    #: The neighbouring elements that are moved as one pack.
    width: int
    #: The packs of a thread, in an elementwise kernel.
    packs: int = 1
    #: The threads that share a row, in a kernel that reduces.
    team: int = 1


def choose(nest: Nest, bases: Sequence[int], settings: LaunchSettings, warp: int) -> Variant:
    """Choose a nest's kernel. Only the lowest four bits of the base addresses matter."""
    formula, bits = _formula(nest), _index_bits(nest)
    moving = [x for x in nest.operands if x.strides[-1] and not x.is_virtual]
    itemsize = max((x.itemsize for x in moving), default=4)
    affordable = 1 << max((_MAX_LOADED // len(nest.operands)).bit_length() - 1, 0)
    width = min(_aligned_width(nest, bases), WIDEST_LOAD // itemsize, affordable)
    if nest.reduces:
        team = _team(nest, width, settings.row_threads, warp)
        return Variant(formula, bits, settings.row_threads, width, team=team)
    threads, by_size = settings.threads, settings.items
    if width == 1:
        threads, by_size = settings.strided_threads, settings.strided_items
    items = min(by_size[min(itemsize, 4)], affordable)
    width = min(width, items)
    return Variant(formula, bits, threads, width, packs=items // width)


def blocks_for(nest: Nest, variant: Variant) -> int:
    if nest.reduces:
        work, each = math.prod(nest.sizes[:-1]), variant.threads // variant.team
    else:
        work, each = math.prod(nest.sizes), variant.threads * variant.packs * variant.width
    return min(-(-work // each), MAX_THREADS // variant.threads)


def _formula(nest: Nest) -> Formula:
    groups: dict[tuple[int, ...], int] = {}
    accesses = tuple(
        Access(x.dtype, _step(x), groups.setdefault(x.strides[:-1], len(groups)))
        for x in nest.operands
    )
    return Formula(nest.terms, accesses, len(nest.sizes) - 1, len(groups))


def _step(operand: Operand) -> Literal["zero", "unit", "any"]:
    step = operand.strides[-1]
    return "zero" if step == 0 else "unit" if step == operand.itemsize else "any"


def _index_bits(nest: Nest) -> int:
    extents = (
        sum(abs(stride) * max(size, 1) for stride, size in zip(x.strides, nest.sizes, strict=True))
        for x in nest.operands
    )
    return 32 if max(math.prod(nest.sizes), *extents) <= _MAX_FOR_32_BITS else 64


def _aligned_width(nest: Nest, bases: Sequence[int]) -> int:
    """The most elements at which every pack of every gapless row is aligned."""
    starts = [
        start // x.itemsize
        for x in nest.operands
        if _step(x) == "unit" and not (x.is_virtual or x.lookup)
        for start in (bases[x.base] + x.offset, *x.strides[:-1])
    ]
    has_tail = len(nest.sizes) == 1 and not nest.reduces
    return math.gcd(WIDEST_LOAD, *starts, 0 if has_tail else nest.sizes[-1]) if starts else 1


def _team(nest: Nest, width: int, threads: int, warp: int) -> int:
    """Choose the threads that share a row, from four counts, so a growing row compiles seldom."""
    packs = nest.sizes[-1] // width
    if nest.is_columnar:
        return 1
    return next((team for team in (1, 8, warp) if packs <= 8 * team), threads)
