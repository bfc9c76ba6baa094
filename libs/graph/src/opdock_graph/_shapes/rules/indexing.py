"""Operators that select elements, by position or by value."""

from typing import Any

from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._checks import ranked, require_shape, scalar
from opdock_graph._shapes.rules._table import Several, Shape, shape_rule
from opdock_graph._sizes.reasoner import Reasoner, axis_of


@shape_rule("Gather")
def _gather(r: Reasoner, x: Fact, indices: Fact, *, axis: int, **_: Any) -> Shape:
    axis = axis_of(axis, len(x.dims))
    return [*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :]]


@shape_rule("GatherElements")
def _gather_elements(r: Reasoner, x: Fact, indices: Fact, *, axis: int, **_: Any) -> Shape:
    if x.shape is None:
        return indices.dims
    shape, axis = ranked(r, indices, len(x.shape), "indices"), axis_of(axis, len(x.shape))
    for other in {*range(len(shape))} - {axis}:
        r.require(x.shape[other], shape[other], f"indices is larger than data on axis {other}.")
    return shape


@shape_rule("GatherND")
def _gather_nd(r: Reasoner, x: Fact, indices: Fact, *, batch_dims: int, **_: Any) -> Shape:
    depth = r.integer(indices.dims[axis_of(-1, len(indices.dims))])
    if not (0 <= batch_dims < len(indices.dims) and 1 <= depth <= len(x.dims) - batch_dims):
        raise ValueError(
            f"tuples of {depth} indices after {batch_dims} batch axes do not fit the ranks "
            f"{len(x.dims)} of data and {len(indices.dims)} of indices."
        )
    return [*indices.dims[:-1], *x.dims[batch_dims + depth :]]


@shape_rule("NonZero")
def _nonzero(r: Reasoner, x: Fact, **_: Any) -> Shape:
    return [r.unknown() if x.shape is None else len(x.shape), r.unknown()]


@shape_rule("Compress")
def _compress(r: Reasoner, x: Fact, condition: Any, *, axis: int | None, **_: Any) -> Shape:
    if axis is None:
        return [r.unknown()]
    shape = list(x.dims)
    shape[axis_of(axis, len(shape))] = r.unknown()
    return shape


@shape_rule("Unique")
def _unique(r: Reasoner, x: Fact, *, axis: int | None, **_: Any) -> Several:
    values = _compress(r, x, None, axis=axis) if axis is None or x.shape is not None else None
    return Several([values, [r.unknown()], [r.unknown()], [r.unknown()]])


@shape_rule("OneHot")
def _one_hot(r: Reasoner, indices: Fact, depth: Fact, values: Fact, *, axis: int, **_: Any) -> Any:
    shape, count = list(indices.dims), scalar(r, depth)
    r.require(count, 0, "depth cannot be negative.")
    require_shape(r, values, [2], "values")
    shape.insert(axis_of(axis, len(shape) + 1), count)
    return shape


@shape_rule("TopK")
def _top_k(r: Reasoner, x: Fact, k: Fact, *, axis: int, **_: Any) -> Shape:
    shape = list(x.dims)
    axis, count = axis_of(axis, len(shape)), scalar(r, k)
    r.require(count, 0, "K cannot be negative.")
    r.require(shape[axis], count, "K is larger than the axis.")
    shape[axis] = count
    return shape


@shape_rule("TensorScatter")
def _tensor_scatter(
    r: Reasoner, cache: Fact, update: Fact, starts: Fact | None, *, axis: int, **_: Any
) -> Shape:
    shape = list(cache.dims)
    if (axis := axis_of(axis, len(shape))) == 0:
        raise ValueError("axis 0 is the batch: name the sequence axis.")
    length = ranked(r, update, len(shape), "update")[axis]
    require_shape(r, update, [*shape[:axis], length, *shape[axis + 1 :]], "update")
    r.require(shape[axis], length, f"update is longer than past_cache on axis {axis}.")
    require_shape(r, starts, shape[:1], "write_indices")
    return shape
