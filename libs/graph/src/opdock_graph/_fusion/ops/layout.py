"""Operators that only move elements. Most change strides, and cost nothing."""

from collections.abc import Sequence

from opdock_core import Call
from opdock_graph._fusion.expressions import Expr, View, constant
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.loop_ir import Lookup
from opdock_graph._fusion.ops.table import LoweringContext, lowers
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._shapes.rules.layout import slices
from opdock_graph._sizes import Dim
from opdock_kernel.scalar_ops import DTYPES, HALVES


@lowers("Flatten Identity Reshape Squeeze Unsqueeze", dtypes=DTYPES)
def _reshape(ctx: LoweringContext, x: Tensor, *host_inputs: Tensor | None) -> Tensor:
    return ctx.schedule.reshape(x, ctx.shape)


@lowers("Transpose", dtypes=DTYPES)
def _transpose(ctx: LoweringContext, x: Tensor) -> Tensor:
    rank = len(x.shape)
    return x.permuted([axis % rank for axis in ctx.attributes["perm"] or range(rank)[::-1]])


@lowers("Expand", dtypes=DTYPES)
def _expand(ctx: LoweringContext, x: Tensor, shape: Tensor) -> Tensor:
    return (ctx.schedule.repeatable(x)).broadcast(ctx.shape, ctx.schedule.reasoner)


def _has_one_value(call: Call) -> str | None:
    value = call.attributes["value"]
    return None if value is None or value.size == 1 else "fills only with one value"


@lowers("ConstantOfShape", check=_has_one_value)
def _constant_of_shape(ctx: LoweringContext, shape: Tensor) -> Tensor:
    value = ctx.attributes["value"]
    return Tensor(constant(0 if value is None else value.item(), ctx.dtype), ctx.shape)


def _cuttable(ctx: LoweringContext, x: Tensor) -> Tensor:
    return x if x.axis is None else ctx.schedule.materialize(x)


@lowers("Slice", dtypes=DTYPES)
def _slice(ctx: LoweringContext, x: Tensor, *bounds: Tensor | None) -> Tensor:
    x = _cuttable(ctx, x)
    for axis, (first, _, step) in slices(ctx.schedule.reasoner, x.shape, *ctx.inputs[1:]).items():
        # Such a step takes one element at most, and would overflow a stride.
        x = x.sliced(axis, first, ctx.shape[axis], step if abs(step) < 1 << 40 else 1)
    return x


@lowers("Split", dtypes=DTYPES)
def _split(ctx: LoweringContext, x: Tensor, sizes: Tensor | None) -> list[Tensor]:
    x, axis = _cuttable(ctx, x), ctx.attributes["axis"] % len(x.shape)
    parts = []
    first: Dim = 0
    for shape in (fact.dims for fact in ctx.outputs):
        parts.append(x.sliced(axis, first, shape[axis]))
        first += shape[axis]
    return parts


@lowers("Concat", dtypes=DTYPES)
def _concat(ctx: LoweringContext, *inputs: Tensor) -> Tensor:
    schedule, axis = ctx.schedule, ctx.attributes["axis"] % len(ctx.shape)
    order = schedule.order_of(inputs[0])
    # Some halves may be held as float32.
    dtype = next((x.dtype for x in inputs if x.dtype not in HALVES), inputs[0].dtype)
    whole = ctx.place(0) or ctx.allocate(order, dtype)
    return concatenated(schedule, inputs, axis, whole)


def concatenated(schedule: Schedule, inputs: Sequence[Tensor], axis: int, whole: Tensor) -> Tensor:
    first: Dim = 0
    for x in inputs:
        schedule.store(x, whole.sliced(axis, first, x.shape[axis]))
        first += x.shape[axis]
    return whole


@lowers("Gather", dtypes=DTYPES, needs=["gather"])
def _gather(ctx: LoweringContext, x: Tensor, indices: Tensor) -> Tensor:
    return gathered(ctx, x, ctx.attributes["axis"] % len(x.shape), indices)


def gathered(ctx: LoweringContext, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """Gather. Each index is checked, even if its elements are never read."""
    x, indices = ctx.schedule.materialize(x), ctx.schedule.repeatable(indices)
    result = indexed(ctx, x, axis, indices)
    ctx.schedule.lookups.append((result.expr.detail, indices))
    return result


def indexed(ctx: LoweringContext, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """Return the elements of a stored tensor at these indices along an axis."""
    strides, rank = x.view.strides, len(indices.shape)
    data = View(x.view.buffer, x.view.offset, (*strides[:axis], *[0] * rank, *strides[axis + 1 :]))
    where = indices.permuted([*[None] * axis, *range(rank), *[None] * len(strides[axis + 1 :])])
    lookup = Lookup(
        x.shape[axis], strides[axis] * x.view.buffer.itemsize, ctx.node.label, ctx.node.op
    )
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return Tensor(Expr("gather", x.dtype, (where.expr,), (data,), lookup), shape)
