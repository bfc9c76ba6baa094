"""Reductions, softmax and norms: formulas that pass over a row more than once."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

from opdock_core import Call
from opdock_graph._fusion.expressions import FLOAT, Expr, call
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.ops.table import SINGLES, LoweringContext, first_output_only, lowers
from opdock_graph._fusion.schedule import Schedule

_FLOATS = SINGLES | {"float64"}
_WORDS = _FLOATS | {"int32", "int64", "uint32", "uint64"}
_costly = functools.partial(lowers, dtypes=SINGLES, cost="costly")
# For each operator: what is done to the elements, the reduction, and what is done to its result.
_REDUCTIONS: dict[str, tuple[Callable[[Expr], Expr] | None, str, str | None]] = {
    "ReduceL1": (lambda x: call("abs", x), "sum", None),
    "ReduceL2": (lambda x: x * x, "sum", "sqrt"),
    "ReduceMax": (None, "max", None),
    "ReduceMean": (None, "mean", None),
    "ReduceMin": (None, "min", None),
    "ReduceSum": (None, "sum", None),
    "ReduceSumSquare": (lambda x: x * x, "sum", None),
    "GlobalAveragePool": (None, "mean", None),
    "GlobalMaxPool": (None, "max", None),
}


def _as_rows(schedule: Schedule, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, int]:
    """Return `x` with `axes` made into one, and that axis. Several go last."""
    if len(axes) == 1:
        return x, axes[0]
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    shape = [*(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes)]
    return schedule.reshape(x.permuted([*kept, *axes]), shape), len(kept)


def _axes(ctx: LoweringContext, rank: int) -> list[int]:
    if ctx.node.op.startswith("Global"):
        return list(range(2, rank))
    listed = ctx.inputs[1].integers(ctx.schedule.reasoner) if ctx.inputs[1] else []
    everything = [] if ctx.attributes["noop_with_empty_axes"] else list(range(rank))
    return sorted({axis % rank for axis in listed}) or everything


@lowers("ReduceL1 ReduceMax ReduceMin ReduceSum ReduceSumSquare", dtypes=_WORDS, reduces=True)
@lowers("GlobalAveragePool GlobalMaxPool ReduceL2 ReduceMean", dtypes=_FLOATS, reduces=True)
def _reduce(ctx: LoweringContext, x: Tensor, *host_inputs: Tensor | None) -> Tensor:
    schedule, axes = ctx.schedule, _axes(ctx, len(x.shape))
    before, op, after = _REDUCTIONS[ctx.node.op]
    x = schedule.elementwise(before, x) if before else x
    result = x
    if axes:
        rows, axis = _as_rows(schedule, x, axes)
        reduce = (
            schedule.reduce_columns if schedule.lies_in_columns(rows, axis) else schedule.reduce
        )
        result = reduce(op, rows, axis)
    result = schedule.elementwise(lambda total: call(after, total), result) if after else result
    return schedule.reshape(result, ctx.shape)


@lowers("ReduceLogSumExp", dtypes=SINGLES, needs=["exp", "log"], reduces=True)
def _log_sum_exp(ctx: LoweringContext, x: Tensor, *host_inputs: Tensor | None) -> Tensor:
    schedule = ctx.schedule
    if not (axes := _axes(ctx, len(x.shape))):
        return x
    x, axis = _as_rows(schedule, x, axes)
    x = schedule.in_rows(x, axis)
    # inf - inf would be NaN.
    shift = schedule.elementwise(
        lambda peak: call("where", call("<", call("abs", peak), math.inf), peak, 0),
        schedule.reduce("max", x, axis),
    )
    powers = schedule.elementwise(lambda x, s: call("exp", x - s), x, shift)
    total = schedule.reduce("sum", powers, axis)
    result = schedule.elementwise(lambda total, s: call("log", total) + s, total, shift)
    return schedule.reshape(result, ctx.shape)


def _exponentials(schedule: Schedule, x: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return each row's maximum, the elements less that, and `exp` of those."""
    x = schedule.in_rows(x, axis)
    peak = schedule.reduce("max", x, axis)
    shifted = schedule.elementwise(operator.sub, x, peak)
    return peak, shifted, schedule.elementwise(lambda x: call("exp", x), shifted)


def softmax(schedule: Schedule, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Also return each row's maximum."""
    peak, _, powers = _exponentials(schedule, x, axis)
    total = schedule.reduce("sum", powers, axis)
    return schedule.elementwise(lambda x, total: x * call("/", 1, total), powers, total), peak


@_costly("Softmax", reduces=True)
def _softmax(ctx: LoweringContext, x: Tensor) -> Tensor:
    return softmax(ctx.schedule, x, ctx.attributes["axis"] % len(x.shape))[0]


@_costly("LogSoftmax", reduces=True)
def _log_softmax(ctx: LoweringContext, x: Tensor) -> Tensor:
    schedule, axis = ctx.schedule, ctx.attributes["axis"] % len(x.shape)
    _, shifted, powers = _exponentials(schedule, x, axis)
    # The maximum's own 1 is kept out of the sum, where it would swamp the small terms.
    below = schedule.elementwise(
        lambda x, e: call("where", call("==", x, 0), 0, e), shifted, powers
    )
    equal = schedule.elementwise(lambda x: call("==", x, 0).cast(FLOAT), shifted)
    sums = (schedule.reduce("sum", part, axis) for part in (below, equal))
    return schedule.elementwise(lambda x, a, b: x - call("log1p", a + (b - 1)), shifted, *sums)


def _normalised(ctx: LoweringContext, x: Tensor, first_axis: int, centre: bool) -> Tensor:
    schedule, epsilon = ctx.schedule, ctx.attributes["epsilon"]
    rows, axis = _as_rows(schedule, x, range(first_axis, len(x.shape)))
    if schedule.lies_in_columns(rows, axis):
        rows, mean = schedule.materialize(rows), functools.partial(schedule.reduce_columns, "mean")
    else:
        rows, mean = schedule.in_rows(rows, axis), functools.partial(schedule.reduce, "mean")
    if centre:
        rows = schedule.elementwise(operator.sub, rows, mean(rows, axis))
    power = mean(schedule.elementwise(lambda x: x * x, rows), axis)
    factor = schedule.elementwise(lambda p: call("/", 1, call("sqrt", p + epsilon)), power)
    return schedule.reshape(schedule.elementwise(operator.mul, rows, factor), x.shape)


def _affine(schedule: Schedule, x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    x = schedule.elementwise(operator.mul, x, scale)
    return x if bias is None else schedule.elementwise(operator.add, x, bias)


def _by_channel(x: Tensor, weight: Tensor) -> Tensor:
    return weight.permuted([0, *[None] * len(x.shape[2:])])


@_costly("LayerNormalization RMSNormalization", check=first_output_only, reduces=True)
def _layer_norm(
    ctx: LoweringContext, x: Tensor, scale: Tensor, bias: Tensor | None = None
) -> Tensor:
    axis, centre = ctx.attributes["axis"] % len(x.shape), ctx.node.op == "LayerNormalization"
    return _affine(ctx.schedule, _normalised(ctx, x, axis, centre), scale, bias)


def _has_channels(call: Call) -> str | None:
    if call.attributes.get("training_mode"):
        return "does not train"
    least = 2 if call.op == "BatchNormalization" else 3
    if call.inputs[0] is None or len(call.inputs[0].shape or ()) < least:
        return f"needs rank {least} or more"
    return first_output_only(call)


@_costly("InstanceNormalization", check=_has_channels, reduces=True)
def _instance_norm(ctx: LoweringContext, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    normalised = _normalised(ctx, x, 2, centre=True)
    return _affine(ctx.schedule, normalised, _by_channel(x, scale), _by_channel(x, bias))


@_costly("BatchNormalization", check=_has_channels, fuses=True)
def _batch_norm(ctx: LoweringContext, x: Tensor, *weights: Tensor) -> Tensor:
    schedule, epsilon = ctx.schedule, ctx.attributes["epsilon"]
    scale, bias, mean, variance = (_by_channel(x, weight) for weight in weights)
    factor = schedule.elementwise(lambda s, v: s / call("sqrt", v + epsilon), scale, variance)
    return _affine(schedule, schedule.elementwise(operator.sub, x, mean), factor, bias)
