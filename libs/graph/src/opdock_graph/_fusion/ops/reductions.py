"""Reductions, softmax and norms: formulas that pass over a row more than once."""

import math
import operator
from collections.abc import Callable, Sequence

from opdock_core import Call
from opdock_graph._fusion.lazy_tensor import Expr, Tensor, call
from opdock_graph._fusion.ops.table import Site, first_output_only, lowers
from opdock_graph._fusion.schedule import Schedule

# For each operator: what is done to the elements, the reduction, and what is done to its result.
_REDUCTIONS: dict[str, tuple[Callable[[Expr], Expr] | None, str, str | None]] = {
    "ReduceL1": (lambda x: call("fabs", x), "sum", None),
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
    return schedule.reshape(x.arranged([*kept, *axes]), shape), len(kept)


@lowers(" ".join(_REDUCTIONS), reduces=True)
def _reduce(site: Site, x: Tensor, *steering: Tensor | None) -> Tensor:
    schedule, rank = site.schedule, len(x.shape)
    before, op, after = _REDUCTIONS[site.node.op]
    if site.node.op.startswith("Global"):
        axes = list(range(2, rank))
    else:
        listed = site.inputs[1].integers(schedule.reasoner) if site.inputs[1] else []
        everything = [] if site.attributes["noop_with_empty_axes"] else list(range(rank))
        axes = sorted({axis % rank for axis in listed}) or everything
    x = schedule.combine(before, x) if before else x
    result = schedule.reduce(op, *_as_rows(schedule, x, axes)) if axes else x
    result = schedule.combine(lambda total: call(after, total), result) if after else result
    return schedule.reshape(result, site.shape)


def _exponentials(schedule: Schedule, x: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return each row's maximum, the elements less that, and `exp` of those."""
    x = schedule.in_rows(x, axis)
    peak = schedule.reduce("max", x, axis)
    shifted = schedule.combine(operator.sub, x, peak)
    return peak, shifted, schedule.combine(lambda x: call("exp", x), shifted)


def softmax(schedule: Schedule, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Also return each row's maximum."""
    peak, _, powers = _exponentials(schedule, x, axis)
    total = schedule.reduce("sum", powers, axis)
    return schedule.combine(lambda x, total: x * call("/", 1, total), powers, total), peak


@lowers("Softmax", reduces=True)
def _softmax(site: Site, x: Tensor) -> Tensor:
    return softmax(site.schedule, x, site.attributes["axis"] % len(x.shape))[0]


@lowers("LogSoftmax", reduces=True)
def _log_softmax(site: Site, x: Tensor) -> Tensor:
    schedule, axis = site.schedule, site.attributes["axis"] % len(x.shape)
    _, shifted, powers = _exponentials(schedule, x, axis)
    # The maximum's own 1 is kept out of the sum, where it would swamp the small terms.
    below = schedule.combine(lambda x, e: call("where", call("==", x, 0), 0, e), shifted, powers)
    equal = schedule.combine(lambda x: call("to_float", call("==", x, 0)), shifted)
    sums = (schedule.reduce("sum", part, axis) for part in (below, equal))
    return schedule.combine(lambda x, a, b: x - call("log1p", a + (b - 1)), shifted, *sums)


def _normalised(site: Site, x: Tensor, first_axis: int, centre: bool) -> Tensor:
    schedule, epsilon = site.schedule, site.attributes["epsilon"]
    rows, axis = _as_rows(schedule, x, range(first_axis, len(x.shape)))
    rows = schedule.in_rows(rows, axis)
    if centre:
        rows = schedule.combine(operator.sub, rows, schedule.reduce("mean", rows, axis))
    power = schedule.reduce("mean", schedule.combine(lambda x: x * x, rows), axis)
    scaled = schedule.combine(lambda x, p: x * call("/", 1, call("sqrt", p + epsilon)), rows, power)
    return schedule.reshape(scaled, x.shape)


def _affine(schedule: Schedule, x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    x = schedule.combine(operator.mul, x, scale)
    return x if bias is None else schedule.combine(operator.add, x, bias)


def _by_channel(x: Tensor, weight: Tensor) -> Tensor:
    return weight.arranged([0, *[None] * len(x.shape[2:])])


@lowers("LayerNormalization RMSNormalization", check=first_output_only, reduces=True)
def _layer_norm(site: Site, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    axis, centre = site.attributes["axis"] % len(x.shape), site.node.op == "LayerNormalization"
    return _affine(site.schedule, _normalised(site, x, axis, centre), scale, bias)


def _has_channels(call: Call) -> str | None:
    if call.attributes.get("training_mode"):
        return "does not train"
    least = 2 if call.op == "BatchNormalization" else 3
    if call.inputs[0] is None or len(call.inputs[0].shape or ()) < least:
        return f"needs rank {least} or more"
    return first_output_only(call)


@lowers("InstanceNormalization", check=_has_channels, reduces=True)
def _instance_norm(site: Site, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    normalised = _normalised(site, x, 2, centre=True)
    return _affine(site.schedule, normalised, _by_channel(x, scale), _by_channel(x, bias))


@lowers("BatchNormalization", check=_has_channels, fuses=True)
def _batch_norm(site: Site, x: Tensor, *weights: Tensor) -> Tensor:
    schedule, epsilon = site.schedule, site.attributes["epsilon"]
    scale, bias, mean, variance = (_by_channel(x, weight) for weight in weights)
    factor = schedule.combine(lambda s, v: s / call("sqrt", v + epsilon), scale, variance)
    return _affine(schedule, schedule.combine(operator.sub, x, mean), factor, bias)
