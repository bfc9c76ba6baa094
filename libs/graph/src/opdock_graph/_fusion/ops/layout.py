"""Operators that only move elements. Most change strides, and cost nothing."""

from collections.abc import Sequence
from typing import Any

from opdock_core import Call
from opdock_graph._fusion.lazy_tensor import FLOAT, Expr, Tensor, View, constant
from opdock_graph._fusion.loop_ir import Lookup
from opdock_graph._fusion.ops.table import LoweringContext, lowers
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._shapes.rules.layout import paddings, slices
from opdock_graph._sizes import Dim

_MOVABLE = ("bool", "float32")


@lowers("Flatten Identity Reshape Squeeze Unsqueeze", dtypes=_MOVABLE)
def _reshape(ctx: LoweringContext, x: Tensor, *host_inputs: Tensor | None) -> Tensor:
    return ctx.schedule.reshape(x, ctx.shape)


@lowers("Transpose", dtypes=_MOVABLE)
def _transpose(ctx: LoweringContext, x: Tensor) -> Tensor:
    rank = len(x.shape)
    return x.permuted([axis % rank for axis in ctx.attributes["perm"] or range(rank)[::-1]])


@lowers("Expand", dtypes=_MOVABLE)
def _expand(ctx: LoweringContext, x: Tensor, shape: Tensor) -> Tensor:
    return (x if x.is_leaf else ctx.schedule.materialize(x)).broadcast(
        ctx.shape, ctx.schedule.reasoner
    )


def _fills_with_float(call: Call) -> str | None:
    value = call.attributes["value"]
    is_float = value is None or (value.dtype, value.size) == (FLOAT, 1)
    return None if is_float else "fills only with one float32"


@lowers("ConstantOfShape", check=_fills_with_float)
def _constant_of_shape(ctx: LoweringContext, shape: Tensor) -> Tensor:
    value = ctx.attributes["value"]
    return Tensor(constant(0 if value is None else value.item()), ctx.shape)


def _cuttable(ctx: LoweringContext, x: Tensor) -> Tensor:
    return x if x.axis is None else ctx.schedule.materialize(x)


@lowers("Slice", dtypes=_MOVABLE)
def _slice(ctx: LoweringContext, x: Tensor, *bounds: Tensor | None) -> Tensor:
    x = _cuttable(ctx, x)
    for axis, (first, _, step) in slices(ctx.schedule.reasoner, x.shape, *ctx.inputs[1:]).items():
        # Such a step takes one element at most, and would overflow a stride.
        x = x.sliced(axis, first, ctx.shape[axis], step if abs(step) < 1 << 40 else 1)
    return x


@lowers("Split", dtypes=_MOVABLE)
def _split(ctx: LoweringContext, x: Tensor, sizes: Tensor | None) -> list[Tensor]:
    x, axis = _cuttable(ctx, x), ctx.attributes["axis"] % len(x.shape)
    parts = []
    first: Dim = 0
    for shape in ctx.shapes:
        parts.append(x.sliced(axis, first, shape[axis]))
        first += shape[axis]
    return parts


@lowers("Concat")
def _concat(ctx: LoweringContext, *inputs: Tensor) -> Tensor:
    schedule, axis = ctx.schedule, ctx.attributes["axis"] % len(ctx.shape)
    order = schedule.order_of(inputs[0])
    whole = ctx.place(0) or schedule.allocate(ctx.shape, order, inputs[0].dtype)
    return concatenated(schedule, inputs, axis, whole)


def concatenated(schedule: Schedule, inputs: Sequence[Tensor], axis: int, whole: Tensor) -> Tensor:
    first: Dim = 0
    for x in inputs:
        schedule.store(x, whole.sliced(axis, first, x.shape[axis]))
        first += x.shape[axis]
    return whole


def _constant_mode(call: Call) -> str | None:
    value = call.inputs[2]
    if call.attributes["mode"] != "constant" or (value and not set(value.shape or ()) <= {1}):
        return "pads only with one constant"
    return None


@lowers("Pad", check=_constant_mode)
def _pad(
    ctx: LoweringContext, x: Tensor, pads: Tensor, value: Tensor | None, axes: Tensor | None
) -> Tensor:
    schedule, r = ctx.schedule, ctx.schedule.reasoner
    facts: Any = ctx.inputs
    amounts = paddings(r, len(x.shape), facts[1], facts[3])
    added = [(r.maximum(before, 0), r.maximum(after, 0)) for before, after in amounts]
    filler = (
        0.0
        if value is None
        else schedule.reshape(value if value.is_leaf else schedule.materialize(value), ())
    )
    if added == list(amounts) and (place := ctx.place(0)):
        return schedule.pad_into(place, x, added, filler)
    whole = schedule.padded(x, added, filler, schedule.order_of(x))
    for axis, ((before, _), (kept, _)) in enumerate(zip(amounts, added, strict=True)):
        whole = whole.sliced(axis, kept - before, ctx.shape[axis])
    return whole


def _gathers_floats(call: Call) -> str | None:
    return None if call.inputs[0] and call.inputs[0].dtype == FLOAT else "gathers only float32"


@lowers("Gather", dtypes=("float32", "int32", "int64"), check=_gathers_floats)
def _gather(ctx: LoweringContext, x: Tensor, indices: Tensor) -> Tensor:
    return gathered(ctx, x, ctx.attributes["axis"] % len(x.shape), indices)


def gathered(ctx: LoweringContext, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    x = ctx.schedule.materialize(x)
    strides, rank = x.view.strides, len(indices.shape)
    data = View(x.view.buffer, x.view.offset, (*strides[:axis], *[0] * rank, *strides[axis + 1 :]))
    where = indices.permuted([*[None] * axis, *range(rank), *[None] * len(strides[axis + 1 :])])
    lookup = Lookup(x.shape[axis], strides[axis] * x.dtype.itemsize, ctx.node.label, ctx.node.op)
    ctx.schedule.lookups.append((lookup, indices))
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return Tensor(Expr("gather", (where.expr,), (data,), lookup), shape)
