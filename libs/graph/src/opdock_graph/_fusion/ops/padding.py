"""Pad: a constant border is filled in, and any other is gathered."""

from collections.abc import Callable
from typing import Any

from opdock_core import Call
from opdock_graph._fusion.expressions import Expr, call
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.ops.layout import indexed
from opdock_graph._fusion.ops.table import LoweringContext, lowers
from opdock_graph._shapes.rules.layout import paddings
from opdock_graph._sizes import Dim
from opdock_kernel.scalar_ops import DTYPES


def _wrapped(position: Expr, period: Expr) -> Expr:
    rest = position - position / period * period
    return call("where", call("<", rest, 0), rest + period, rest)


def _reflected(position: Expr, size: Expr) -> Expr:
    last = size - 1
    return last - call("abs", _wrapped(position, call("at_least", last * 2, 1)) - last)


#: From a position and the size of the axis to the element that is copied there.
_SOURCES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "edge": lambda position, size: call("at_least", call("at_most", position, size - 1), 0),
    "reflect": _reflected,
    "wrap": _wrapped,
}


def _is_known(node: Call) -> str | None:
    if node.attributes["mode"] in _SOURCES:
        return None
    value = node.inputs[2]
    if node.attributes["mode"] != "constant" or (value and not set(value.shape or ()) <= {1}):
        return f"pads with one constant, or in the modes {', '.join(_SOURCES)}"
    return None


@lowers("Pad", dtypes=DTYPES, needs=["gather", "index"], check=_is_known)
def _pad(
    ctx: LoweringContext, x: Tensor, pads: Tensor, value: Tensor | None, axes: Tensor | None
) -> Tensor:
    schedule, r = ctx.schedule, ctx.schedule.reasoner
    facts: Any = ctx.inputs
    amounts = paddings(r, len(x.shape), facts[1], facts[3])
    if ctx.attributes["mode"] != "constant":
        for axis, (before, after) in reversed(list(enumerate(amounts))):
            x = x if before == after == 0 else _with_copies(ctx, x, axis, before, after)
        return x
    added = [(r.maximum(before, 0), r.maximum(after, 0)) for before, after in amounts]
    filler = 0.0 if value is None else schedule.reshape(schedule.repeatable(value), ())
    if added == list(amounts):
        whole = ctx.place(0) or ctx.allocate(schedule.order_of(x), x.dtype)
        return schedule.pad_into(whole, x, added, filler)
    whole = schedule.padded(x, added, filler, schedule.order_of(x))
    for axis, ((before, _), (kept, _)) in enumerate(zip(amounts, added, strict=True)):
        whole = whole.sliced(axis, kept - before, ctx.shape[axis])
    return whole


def _with_copies(ctx: LoweringContext, x: Tensor, axis: int, before: Dim, after: Dim) -> Tensor:
    """Pad one axis with its own elements. What a negative margin crops is never copied."""
    schedule, r, length = ctx.schedule, ctx.schedule.reasoner, ctx.shape[axis]
    skipped = r.maximum(-before, 0)
    kept = r.maximum(x.shape[axis] - skipped - r.maximum(-after, 0), 0)
    if r.equal(kept, 0) and not r.equal(length, 0):
        raise ValueError(
            f"Pad in node {ctx.node.label!r} has nothing left to copy from on axis {axis}: "
            "use mode 'constant'."
        )
    positions, size = (
        Tensor.counting([length], -before - skipped, [1]),
        Tensor.counting([], kept, []),
    )
    indices = schedule.elementwise(_SOURCES[ctx.attributes["mode"]], positions, size)
    inside = schedule.materialize(x).sliced(axis, skipped, kept)
    return indexed(ctx, inside, axis, schedule.materialize(indices))
