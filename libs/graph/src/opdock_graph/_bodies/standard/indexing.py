"""Operators that choose elements by their position."""

import math

from opdock_core import Functional
from opdock_graph._bodies.standard._table import (
    Family,
    Length,
    Value,
    blank,
    host_values,
    positions,
    reshaped,
)
from opdock_graph._sizes.reasoner import axis_of

BODIES = Family()


def _checked(indices: Value, size: Length) -> Value:
    """Return the indices, wrapped into range and checked.

    Gather resolves an index from the end, and reports one that a flat index would hide.
    """
    return Functional.Gather(positions(size), indices)


@BODIES.add("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int) -> Value:
    chosen, flat = axis_of(axis, x.ndim), None
    for each, (size, count) in enumerate(zip(x.shape, indices.shape, strict=True)):
        at = _checked(indices if each == chosen else positions(count, each, x.ndim), size)
        flat = at if flat is None else Functional.Add(Functional.Mul(flat, size), at)
    return Functional.Gather(reshaped(x, [math.prod(x.shape)]), flat)


@BODIES.add("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int) -> Value:
    batch, end = x.shape[:batch_dims], batch_dims + indices.shape[-1]
    flat = reshaped(positions(math.prod(batch)), [*batch, *[1] * (indices.ndim - 1 - batch_dims)])
    for column, size in enumerate(x.shape[batch_dims:end]):
        at = _checked(Functional.Gather(indices, column, axis=-1), size)
        flat = Functional.Add(Functional.Mul(flat, size), at)
    return Functional.Gather(reshaped(x, [math.prod(x.shape[:end]), *x.shape[end:]]), flat)


@BODIES.add("Trilu")
def triangle(x: Value, k: Value = None, *, upper: int) -> Value:
    (diagonal,), (rows, columns) = host_values(k) or [0], x.shape[-2:]
    offsets = Functional.Sub(positions(columns), positions(rows, 0, 2))
    outside = Functional.Less(offsets, diagonal) if upper else Functional.Less(diagonal, offsets)
    return Functional.Where(outside, blank(x), x)
