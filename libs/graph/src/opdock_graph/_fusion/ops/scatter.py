"""Write new tokens into a cache, where data says."""

from opdock_core import Call
from opdock_graph._fusion.expressions import FLOAT, Expr
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.loop_ir import Lookup
from opdock_graph._fusion.ops.table import LoweringContext, lowers


def _is_linear(call: Call) -> str | None:
    is_float = all(x and x.dtype == FLOAT for x in call.inputs[:2])
    is_linear = call.attributes["mode"] == "linear"
    return None if is_float and is_linear else "writes only float32, in the mode linear"


@lowers(
    "TensorScatter",
    dtypes=frozenset(["float32", "int64"]),
    check=_is_linear,
    needs=["scatter"],
    in_place=True,
)
def _tensor_scatter(
    ctx: LoweringContext, cache: Tensor, update: Tensor, starts: Tensor | None
) -> Tensor:
    schedule, last = ctx.schedule, len(cache.shape) - 1
    axis = ctx.attributes["axis"] % len(cache.shape)
    whole = ctx.place(0) or schedule.allocate(cache.shape)
    if cache is not whole:
        schedule.store(cache, whole)
    first = whole.sliced(axis, 0, update.shape[axis])
    if starts is None:
        schedule.store(update, first)
    elif schedule.reasoner.at_least(update.shape[axis], 1):
        places = whole.shape[axis] - update.shape[axis] + 1
        stride = whole.view.strides[axis] * whole.view.buffer.itemsize
        lookup = Lookup(places, stride, ctx.node.label, ctx.node.op)
        schedule.lookups.append((lookup, starts))
        parts = (
            schedule.repeatable(starts).permuted([0, *[None] * last]),
            schedule.materialize(update),
        )
        arguments = tuple(x.broadcast(first.shape, schedule.reasoner).expr for x in parts)
        # A row lies along the last axis, and so has only one index.
        moved = Expr("scatter", FLOAT, arguments, detail=lookup)
        schedule.store(Tensor(moved, first.shape, last, first.shape[last]), first)
    return whole
