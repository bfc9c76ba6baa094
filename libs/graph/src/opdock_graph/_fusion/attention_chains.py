"""Find attention chains: a matmul's rows go through a reduction into another matmul.

Such loops can take a few rows at a time from the first to the last, so what passes between them,
which grows with the square of a sequence's length, is never stored whole.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias, cast

import attrs

from opdock_graph._fusion.expressions import FLOAT, Buffer, Expr, View
from opdock_graph._fusion.lazy_tensor import Tensor, dense_strides
from opdock_graph._fusion.loop_ir import Chain
from opdock_graph._fusion.loop_order import Estimate
from opdock_graph._fusion.matmul_formats import Depthwise, Winograd
from opdock_graph._sizes import Dim
from opdock_kernel.classes import frozen

Store: TypeAlias = tuple[Tensor, View]


@frozen
class Stage:
    """Stores that run together: one alone, or the three of a chain."""

    stores: Sequence[Store]
    chain: Chain | None = None
    #: For each store of a chain, a view whose strides give the order of its rows.
    row_orders: Sequence[View] = ()

    @property
    def passed(self) -> list[Buffer]:
        return [target.buffer for _, target in self.stores[:-1]]


def with_chains(stores: Sequence[Store], estimate: Estimate) -> list[Stage]:
    """Return the stores in an order that can run. A chain takes the place of its last."""
    touching: dict[Buffer, list[int]] = defaultdict(list)
    for index, (source, target) in enumerate(stores):
        for buffer in {view.buffer for view in (target, *source.expr.all_views())}:
            touching[buffer].append(index)

    def only_reader(index: int) -> int | None:
        buffer = stores[index][1].buffer
        first, *others = touching[buffer]
        is_private = buffer.position is None and first == index and len(others) == 1
        return others[0] if is_private and stores[others[0]][1].buffer is not buffer else None

    stages: list[Stage | None] = [Stage([store]) for store in stores]
    for first, (source, _) in enumerate(stores):
        if source.has_matmul and (own := stages[first]) and not own.chain:
            if (middle := only_reader(first)) and (last := only_reader(middle)):
                if stage := _chain([stores[i] for i in (first, middle, last)], estimate):
                    stages[first], stages[middle], stages[last] = None, None, stage
    return [stage for stage in stages if stage]


def _chain(stores: Sequence[Store], estimate: Estimate) -> Stage | None:
    (first, scores), (middle, shares), (last, _) = stores
    if middle.axis is None or middle.extent is None or not last.has_matmul:
        return None
    length, (_, before), (a, after) = middle.extent, _operands(first), _operands(last)
    reads = [
        {view for view in x.expr.all_views() if view.buffer is passed.buffer}
        for x, passed in ((middle, scores), (last, shares))
    ]
    # Fixed weights are large, and are better shared among threads by their columns.
    if before.buffer.is_constant or after.buffer.is_constant or reads[1] != {a}:
        return None
    matmul, inner = _matmul(last).detail
    if any(isinstance(each.b, Depthwise | Winograd) for each in (matmul, _matmul(first).detail[0])):
        return None
    if len(reads[0]) != 1 or (inner.taps, inner.depth) != ((0,), length):
        return None
    if {first.shape[first.axis or 0], middle.shape[middle.axis]} != {length} or length == 1:
        return None
    strides = tuple(1 if axis == last.axis else step for axis, step in enumerate(a.strides))
    row_orders = [scores, reads[0].pop(), attrs.evolve(a, strides=strides)]
    orders = [
        _dense_order(x, g, length, estimate) for (x, _), g in zip(stores, row_orders, strict=True)
    ]
    if orders[0] is None or orders[2] is None or None in orders:
        return None
    if (shares.offset, shares.strides) != (0, row_orders[1].strides):
        return None
    rows = _rows_of_one_matrix(first, orders[0], before)
    if rows != _rows_of_one_matrix(last, orders[2], after):
        return None
    return Stage(stores, Chain(rows, length * scores.buffer.itemsize), row_orders)


def _matmul(x: Tensor) -> Expr:
    return cast(Expr, x.expr.matmul())


def _operands(x: Tensor) -> tuple[View, View]:
    part = _matmul(x)
    return part.views[part.detail[0].a], part.views[part.detail[0].b.access]


def _dense_order(x: Tensor, view: View, length: Dim, estimate: Estimate) -> list[int] | None:
    """Return the outer axes, outermost first, if the view is all of its buffer, row after row."""
    outer = [axis for axis, size in enumerate(x.shape) if axis != x.axis and size != 1]
    outer.sort(key=lambda axis: -estimate(view.strides[axis]))
    shape = [length if axis == x.axis else size for axis, size in enumerate(x.shape)]
    found = view.buffer.dtype, view.buffer.count, view.offset, view.strides
    whole = FLOAT, math.prod(shape), 0, dense_strides(shape, [*outer, x.axis or 0])
    return outer if found == whole else None


def _rows_of_one_matrix(x: Tensor, order: list[int], b: View) -> Dim:
    moving = [position for position, axis in enumerate(order) if b.strides[axis] != 0]
    return math.prod(x.shape[axis] for axis in order[max(moving, default=-1) + 1 :])
