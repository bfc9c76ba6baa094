"""Work that a back end does with a library or a kernel of its own, on the region's own memory."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from opdock_graph._fusion.expressions import FLOAT, Expr
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._fusion.weights import is_fixed
from opdock_graph._sizes import Dim
from opdock_kernel.classes import frozen

#: The operator of a store's expression that stands for a `LibraryCall`.
CALL = "library"


@frozen
class Pending:
    """All of a `LibraryCall` but its addresses. The expression's views are the present operands."""

    kind: str
    operands: Sequence[Tensor | None]
    attributes: Mapping[str, Any]


def add_call(
    schedule: Schedule, kind: str, result: Tensor, operands: Sequence[Tensor | None], **given: Any
) -> Tensor:
    """Compute a stored tensor from others."""
    views = tuple(x.view for x in operands if x is not None)
    expr = Expr(CALL, result.dtype, views=views, detail=Pending(kind, [result, *operands], given))
    if 0 not in result.shape:
        schedule.stores.append((Tensor(expr, result.shape), result.view))
    return result


def stored_as(schedule: Schedule, x: Tensor, dtype: str) -> Tensor:
    """A weight is converted once, and not on each run."""
    x = schedule.latest(x)
    if x.dtype != dtype and is_fixed(x):
        return schedule.weights.computed([x], ("as", dtype), x.shape, dtype, lambda array: array)
    return schedule.materialize(x.cast(dtype))


def _as_matrices(schedule: Schedule, x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Return (batch, rows, columns), by rows or by columns, as BLAS takes them."""
    x = schedule.reshape(x, shape)
    (batch, *steps), sizes = x.view.strides, x.shape[1:]
    for unit, other in ((0, 1), (1, 0)):
        is_apart = sizes[other] == 1 or schedule.reasoner.at_least(steps[other], sizes[unit])
        if (steps[unit] == 1 or sizes[unit] == 1) and is_apart and schedule.estimate(batch) >= 0:
            return x
    return schedule.copied(x)


def matmul(
    schedule: Schedule, a: Tensor, b: Tensor, dtype: str, place: Tensor | None = None
) -> Tensor:
    """Multiply tensors of rank 2 or more, as `dtype` if the library has it.

    `place` is where the result must end up, if that is known.
    """
    r = schedule.reasoner
    dtype = dtype if dtype in schedule.capabilities.library_dtypes else FLOAT
    batch = r.broadcast(a.shape[:-2], b.shape[:-2])
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    shape = (*batch, rows, columns)
    result = schedule.allocate(shape, dtype=dtype)
    layout = shape, result.view.strides, dtype
    if place and (place.shape, place.view.strides, place.dtype) == layout:
        result = place
    if 0 in shape or not r.at_least(depth, 1):
        schedule.fill(result, 0.0)
        return result
    a, b = (stored_as(schedule, x, dtype) for x in (a, b))
    a, count = a.broadcast([*batch, rows, depth], r), math.prod(batch)
    if all(size == 1 for size in b.shape[:-2]):  # One large matmul is faster than many small.
        b, rows, count = b.permuted([len(b.shape) - 2, len(b.shape) - 1]), count * rows, 1
        b = b.broadcast([depth, columns], r)
    else:
        b = b.broadcast([*batch, depth, columns], r)
    operands = [_as_matrices(schedule, a, (count, rows, depth))]
    operands.append(_as_matrices(schedule, b, (count, depth, columns)))
    add_call(schedule, "matmul", schedule.reshape(result, (count, rows, columns)), operands)
    return result
