"""Pools: formulas with a term for each tap."""

import functools
import math
import operator
from collections.abc import Sequence

import attrs
import numpy as np

from opdock_core import Call
from opdock_graph._fusion.expressions import Expr, call, constant
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.ops.codes import CODES
from opdock_graph._fusion.ops.table import SINGLES, LoweringContext, first_output_only, lowers
from opdock_graph._fusion.ops.windows import MAX_TAPS, positions, under_tap, with_border
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._shapes.rules.nn import Window, windows_of

#: A larger window is folded along one axis at a time.
_MAX_AT_ONCE = 16


def _is_small(call: Call) -> str | None:
    if max(call.attributes["kernel_shape"], default=0) > MAX_TAPS:
        return f"takes windows of up to {MAX_TAPS} elements along an axis"
    given = call.attributes
    spans = map(operator.mul, given["kernel_shape"], given["dilations"] or ())
    if max([0, *spans, *(given["pads"] or ())]) > MAX_TAPS:
        return f"stores its input inside a border, which may be up to {MAX_TAPS} wide"
    return first_output_only(call)


def _fold(
    schedule: Schedule, op: str, x: Tensor, windows: Sequence[Window], border: float
) -> Tensor:
    def combine(*parts: Expr) -> Expr:
        return functools.reduce(functools.partial(call, op), parts)

    x, taps = with_border(schedule, x, windows, border), positions(schedule, windows)
    if len(taps) <= _MAX_AT_ONCE:
        return schedule.elementwise(combine, *(under_tap(x, windows, tap) for tap in taps))
    for axis, window in enumerate(windows, 2):
        x, starts = schedule.materialize(x), range(schedule.reasoner.integer(window.taps))
        lines = (x.sliced(axis, n * window.dilation, window.count, window.stride) for n in starts)
        x = schedule.elementwise(combine, *lines)
    return x


def _windows(ctx: LoweringContext, x: Tensor) -> list[Window]:
    attributes = dict(ctx.attributes)
    return windows_of(ctx.schedule.reasoner, x.shape[2:], attributes["kernel_shape"], attributes)


@lowers("MaxPool", dtypes=SINGLES | CODES, check=_is_small, cost="costly")
def _max_pool(ctx: LoweringContext, x: Tensor) -> Tensor:
    least = np.iinfo(x.dtype).min if x.dtype in CODES else -math.inf
    return _fold(ctx.schedule, "maximum", x, _windows(ctx, x), least)


@lowers("AveragePool", dtypes=SINGLES, check=_is_small, cost="costly")
def _average_pool(ctx: LoweringContext, x: Tensor) -> Tensor:
    schedule, windows = ctx.schedule, _windows(ctx, x)
    total = _fold(schedule, "+", x, windows, 0.0)
    counted = list(x.shape[2:])
    if ctx.attributes["count_include_pad"]:
        counted = [
            size + window.before + window.after
            for size, window in zip(counted, windows, strict=True)
        ]
        windows = [attrs.evolve(window, before=0, after=0) for window in windows]
    if not ctx.attributes["ceil_mode"] and all(m.before == m.after == 0 for m in windows):
        return schedule.elementwise(lambda x: x / math.prod(ctx.attributes["kernel_shape"]), total)
    # Each window's divisor is the same sum, taken over ones.
    counts = _fold(schedule, "+", Tensor(constant(1), (1, 1, *counted)), windows, 0.0)
    # A window that lies wholly in the padding gives 0.
    counts = schedule.elementwise(lambda count: call("at_least", count, 1), counts)
    return schedule.elementwise(operator.truediv, total, counts)
