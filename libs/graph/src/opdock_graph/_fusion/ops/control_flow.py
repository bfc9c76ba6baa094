"""Loop, Scan and If, as `control_rules.py` describes them, and the nodes that only they hold."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from opdock_graph._fusion.blocks import branch, repeat
from opdock_graph._fusion.control_rules import scan_layout, trip_count
from opdock_graph._fusion.expressions import Expr, constant
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.loop_ir import Lookup
from opdock_graph._fusion.ops.table import LoweringContext, dtype_of, lowers
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._ir.graph import Graph
from opdock_graph._shapes.facts import Fact
from opdock_graph._sizes import Dim

_lowers = functools.partial(lowers, is_offered=False)
_TRUE = Tensor(constant(1, "bool"), ())


def _new(schedule: Schedule, fact: Fact) -> Tensor:
    return schedule.allocate(fact.dims, dtype=dtype_of(fact))


def _outputs(ctx: LoweringContext) -> list[Tensor]:
    return [ctx.place(i) or _new(ctx.schedule, fact) for i, fact in enumerate(ctx.outputs)]


def _captured(ctx: LoweringContext, inputs: Sequence[Any], first: int) -> dict[str, Tensor]:
    """Return by name the inputs from `first` on, computed ahead of the block."""
    pairs = zip(ctx.node.inputs[first:], inputs[first:], strict=True)
    return {name: ctx.schedule.repeatable(x) for name, x in pairs}


def _row(x: Tensor, iteration: Dim, axis: int = 0, backwards: int = 0) -> Tensor:
    axis %= len(x.shape)
    index = x.shape[axis] - 1 - iteration if backwards else iteration
    return x.sliced(axis, index, 1).permuted([a for a in range(len(x.shape)) if a != axis])


def _size(size: Dim, shape: Sequence[Dim] = ()) -> Tensor:
    return Tensor.counting(shape, size, [0] * len(shape))


def _iterate(
    ctx: LoweringContext,
    inner: Schedule,
    body: Graph,
    own: Sequence[Tensor],
    captured: Mapping[str, Tensor],
    states: Sequence[Tensor],
    rows: Sequence[Tensor],
) -> None:
    """Add one iteration. No state is overwritten until all the new ones are computed."""
    given = {value.name: x for value, x in zip(body.inputs, own, strict=True)}
    new = [_new(inner, ctx.facts[value.name]) for value in body.outputs[: len(states)]]
    ctx.lower_body(body, inner, {**given, **captured}, [*new, *rows])
    for x, state in zip(new, states, strict=True):
        inner.store(x if state.shape else x.permuted([]), state)


@_lowers("Loop")
def _loop(ctx: LoweringContext, *inputs: Any) -> list[Tensor]:
    schedule, given, outputs = ctx.schedule, ctx.attributes, _outputs(ctx)
    body, count, (counter_shape, flag_shape) = (
        given["body"],
        given["carried"],
        given["counter_shapes"],
    )
    carried, scans = outputs[:count], outputs[count : len(body.outputs) - 1]
    for x, state in zip(inputs[2:], carried, strict=False):
        schedule.store(x, state)
    captured, flag, states = _captured(ctx, inputs, 2 + count), _TRUE, carried
    if given["is_steady"]:
        body = attrs.evolve(body, outputs=body.outputs[1:])
    else:
        flag = schedule.allocate((), dtype="bool")
        schedule.store(schedule.reshape(inputs[1] or _TRUE, ()), flag)
        states = [flag, *carried]
    if given["counts_iterations"]:
        schedule.fill(outputs[-1], 0)
    trips = trip_count(schedule.reasoner, ctx.inputs[0])
    with repeat(schedule, trips, flag if given["stops"] else None) as (inner, iteration):
        own = [_size(iteration, counter_shape), flag.with_rank(len(flag_shape)), *carried]
        _iterate(ctx, inner, body, own, captured, states, [_row(x, iteration) for x in scans])
        if given["counts_iterations"]:
            inner.store(_size(iteration + 1), outputs[-1])
    return outputs


@_lowers("Scan")
def _scan(ctx: LoweringContext, *inputs: Tensor) -> list[Tensor]:
    schedule, given, outputs = ctx.schedule, ctx.attributes, _outputs(ctx)
    count, end = given["carried"], given["carried"] + given["num_scan_inputs"]
    carried, scans = outputs[:count], outputs[count:]
    for x, state in zip(inputs, carried, strict=False):
        schedule.store(x, state)
    captured, scanned = _captured(ctx, inputs, end), [*map(schedule.materialize, inputs[count:end])]
    reads, writes = (
        scan_layout(ctx.node, "input", end - count),
        scan_layout(ctx.node, "output", len(scans)),
    )
    with repeat(schedule, scanned[0].shape[reads[0][0]]) as (inner, iteration):
        own = [_row(x, iteration, *how) for x, how in zip(scanned, reads, strict=True)]
        rows = [_row(x, iteration, *how) for x, how in zip(scans, writes, strict=True)]
        _iterate(ctx, inner, given["body"], [*carried, *own], captured, carried, rows)
    return outputs


@_lowers("If")
def _if(ctx: LoweringContext, *inputs: Tensor) -> list[Tensor]:
    outputs, captured = _outputs(ctx), _captured(ctx, inputs, 1)
    with branch(ctx.schedule, ctx.schedule.materialize(inputs[0])) as sides:
        for key, side in zip(("then_branch", "else_branch"), sides, strict=True):
            ctx.lower_body(ctx.attributes[key], side, captured, outputs)
    return outputs


@_lowers("Sizes")
def _sizes(ctx: LoweringContext, *measured: Tensor) -> list[Tensor]:
    results = []
    for fact in ctx.outputs:
        if fact.symbolic.size == 1:
            results.append(_size(fact.symbolic.item(), fact.dims).cast(dtype_of(fact)))
            continue
        flat = ctx.schedule.allocate([fact.symbolic.size], dtype=dtype_of(fact))
        for index, size in enumerate(fact.symbolic.flat):
            ctx.schedule.store(_size(size, [1]), flat.sliced(0, index, 1))
        results.append(ctx.schedule.reshape(flat, fact.dims))
    return results


@_lowers("Window")
def _window(ctx: LoweringContext, x: Tensor, start: Tensor) -> Tensor:
    schedule, length = ctx.schedule, ctx.attributes["length"]
    x, axis = schedule.materialize(x), ctx.attributes["axis"] % len(x.shape)
    start = schedule.repeatable(start).permuted([])
    stride = x.view.strides[axis] * x.view.buffer.itemsize
    lookup = Lookup(x.shape[axis] - length + 1, stride, ctx.node.label, "Slice")
    schedule.lookups.append((lookup, start))
    first, index = x.sliced(axis, 0, length), start.with_rank(len(x.shape))
    return Tensor(Expr("gather", x.dtype, (index.expr,), (first.view,), lookup), first.shape)
