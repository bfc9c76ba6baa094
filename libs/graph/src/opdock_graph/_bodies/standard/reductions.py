"""Reductions, from a sum or a maximum."""

import math

from opdock_core import Functional
from opdock_graph._bodies.standard._table import (
    Family,
    Value,
    cast,
    host_values,
    is_float,
    is_zero,
    positions,
    widened,
)
from opdock_graph._bodies.standard.arithmetic import mirrored
from opdock_graph._sizes.reasoner import axis_of

BODIES = Family()


@BODIES.add("ReduceMean")
def reduce_mean(x: Value, axes: Value = None, *, keepdims: int, noop_with_empty_axes: int) -> Value:
    chosen = {axis_of(axis, x.ndim) for axis in host_values(axes)}
    if not chosen and noop_with_empty_axes:
        return x
    count = math.prod(x.shape[axis] for axis in chosen or range(x.ndim))
    wide = cast(x, f"{'u' * (x.dtype.kind == 'u')}int64") if not is_float(x) else widened(x)
    return cast(Functional.Div(Functional.ReduceSum(wide, axes, keepdims=keepdims), count), x.dtype)


@BODIES.add("ReduceMin")
def reduce_min(x: Value, axes: Value = None, *, keepdims: int, noop_with_empty_axes: int) -> Value:
    largest = Functional.ReduceMax(
        mirrored(x), axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes
    )
    return mirrored(largest)


@BODIES.add("ArgMax")
def arg_max(x: Value, *, axis: int, keepdims: int, select_last_index: int) -> Value:
    axis = axis_of(axis, x.ndim)
    size = x.shape[axis]
    if is_zero(size):
        raise ValueError(f"axis {axis} is empty, so it has no extreme")
    hits = Functional.Equal(x, Functional.ReduceMax(x, [axis]))
    if is_float(x):
        hits = Functional.Or(hits, Functional.IsNaN(x))
    places = Functional.Where(
        hits, positions(size, axis, x.ndim), -1 if select_last_index else size
    )
    choose = Functional.ReduceMax if select_last_index else Functional.ReduceMin
    return choose(places, [axis], keepdims=keepdims)


@BODIES.add("ArgMin")
def arg_min(x: Value, *, axis: int, keepdims: int, select_last_index: int) -> Value:
    return Functional.ArgMax(
        mirrored(x), axis=axis, keepdims=keepdims, select_last_index=select_last_index
    )
