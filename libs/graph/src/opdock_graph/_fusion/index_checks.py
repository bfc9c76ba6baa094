"""Bounds checks for indices that no loop reads. A loop checks those that it does read."""

import math

import attrs

from opdock_graph._fusion.expressions import Expr, View
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.loop_ir import INDEXING
from opdock_graph._fusion.schedule import Schedule


def check_unread_indices(schedule: Schedule) -> None:
    """Add bounds checks for the indices that no loop reads.

    A bad index is an error even where the Gather's result is empty, or is sliced away.
    """
    if not schedule.lookups:
        return
    readers = [
        (x, part) for x, _ in schedule.stores for part in x.expr.walk() if part.op in INDEXING
    ]
    for lookup, indices in schedule.lookups:
        own = ((x, part) for x, part in readers if part.detail is lookup)
        if not any(_reads_all(schedule, x, part, indices) for x, part in own):
            # With a stride of 0, each valid index reads the first element of the loop's own target.
            target = schedule.allocate(indices.shape)
            first = View(target.view.buffer, 0, (0,) * len(indices.shape))
            probe = Expr(
                "gather", target.dtype, (indices.expr,), (first,), attrs.evolve(lookup, stride=0)
            )
            schedule.store(Tensor(probe, indices.shape), target)


def _reads_all(schedule: Schedule, x: Tensor, gather: Expr, indices: Tensor) -> bool:
    sizes = list(x.shape)
    if x.axis is not None and x.extent is not None:
        sizes[x.axis] = x.extent
    views = gather.arguments[0].all_views()
    moves = [any(view.strides[axis] != 0 for view in views) for axis in range(len(sizes))]
    read = math.prod(size for size, moving in zip(sizes, moves, strict=True) if moving)
    return read == math.prod(indices.shape) and all(
        moving or schedule.reasoner.at_least(size, 1)
        for size, moving in zip(sizes, moves, strict=True)
    )
