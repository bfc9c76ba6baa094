"""Exact convolutions of 8-bit codes."""

import math
import operator
from typing import Any

import numpy as np

from opdock_core import Call
from opdock_graph._fusion.expressions import FLOAT, View
from opdock_graph._fusion.folding import folded
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.matmul_formats import Panels
from opdock_graph._fusion.ops import winograd_integer
from opdock_graph._fusion.ops.codes import CODES, ZERO, along, centred, requantized
from opdock_graph._fusion.ops.convolution import taps_of
from opdock_graph._fusion.ops.integer_operands import corrected, factors, let_go
from opdock_graph._fusion.ops.matmul import contract
from opdock_graph._fusion.ops.table import LOWERINGS, LoweringContext, lowers
from opdock_graph._fusion.ops.windows import under_tap, with_border
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._fusion.weights import is_fixed
from opdock_graph._shapes.rules.nn import windows_of

#: float32 holds every integer up to this, and so any sum of this many products of centred codes.
_MAX_EXACT = 1 << 24
_MAX_EXACT_TERMS = _MAX_EXACT // 255**2


def _is_per_channel(call: Call) -> str | None:
    others = [x for i, x in enumerate(call.inputs) if i not in (0, _weights_at(call.op))]
    fits = all(x is None or (x.ndim or 0) <= 1 for x in others)
    return None if fits else "takes scales, zero points and a bias of rank 0 or 1"


def _weights_at(op: str) -> int:
    return 1 if op == "ConvInteger" else 3


def _single(schedule: Schedule, value: Tensor | None, what: str) -> Tensor:
    if value is None or not value.shape:
        return value or ZERO
    schedule.reasoner.same(value.shape[0], 1, f"the length of the input's {what} and 1")
    return schedule.reshape(value, ())


def _sums(
    ctx: LoweringContext, x: Tensor, x_zero: Any, w: Tensor, w_zero: Any, bias: Tensor | None
) -> Tensor:
    """Return the sums plus a bias for each channel: as int32, or rounded once to float32."""
    schedule, r, w = ctx.schedule, ctx.schedule.reasoner, ctx.schedule.materialize(w)
    x_zero = _single(schedule, x_zero, "zero point")
    w_zero = along(schedule, w, 0, w_zero, "zero point")
    is_depthwise = ctx.attributes["group"] > 1 and r.equal(w.shape[1], 1)
    if is_depthwise and r.at_least(_MAX_EXACT_TERMS, math.prod(w.shape[2:])):
        return _depthwise(ctx, x, x_zero, w, w_zero, bias)
    return _by_matmul(ctx, x, x_zero, w, w_zero, bias)


def _depthwise(
    ctx: LoweringContext, x: Tensor, x_zero: Tensor, w: Tensor, w_zero: Tensor, bias: Tensor | None
) -> Tensor:
    """Convolve in float32, which is exact for so few terms. Channels have none to pair with."""
    schedule, weights = ctx.schedule, ctx.schedule.weights
    x, w = centred(schedule, x, x_zero, FLOAT), centred(schedule, w, w_zero, FLOAT)
    sums: Tensor = LOWERINGS["Conv"].function(ctx, x, folded(weights, w), None)
    if bias is None:
        return sums
    if is_fixed(bias) and np.all(np.abs(weights.array(bias), dtype=np.int64) <= _MAX_EXACT):
        return schedule.elementwise(operator.add, sums, folded(weights, bias.cast(FLOAT)))
    return schedule.elementwise(operator.add, sums.cast("int32"), bias)


def _by_matmul(
    ctx: LoweringContext, x: Tensor, x_zero: Tensor, w: Tensor, w_zero: Tensor, bias: Tensor | None
) -> Tensor:
    schedule, r, groups = ctx.schedule, ctx.schedule.reasoner, ctx.attributes["group"]
    windows = windows_of(r, x.shape[2:], w.shape[2:], dict(ctx.attributes))
    rank, (outputs, depth) = len(x.shape), w.shape[:2]
    sources, choices = [w] if w_zero is ZERO else [w, w_zero], schedule.weights.choices
    if groups == 1 and all(map(is_fixed, sources)):
        key = "winograd", ctx.node, *((each.view, each.shape) for each in sources)
        if key not in choices:
            choices[key] = winograd_integer.tile_size(schedule, sources, windows)
        if m := choices[key]:
            x = centred(schedule, x, x_zero, "int16")
            result = winograd_integer.convolve(schedule, x, sources, windows, m)
            return corrected(schedule, result, ZERO, None, bias)

    def by_group(each: Tensor) -> Tensor:
        split = schedule.reshape(each, [groups, outputs // groups, *each.shape[1:]])
        return split.permuted([0, *range(3, rank + 1), 2, 1])

    w_zero = by_group(w_zero) if w_zero.shape else w_zero
    both = factors(ctx, x, x_zero, by_group(w), w_zero, 1)
    # A group's last word may reach into the next group, or past the end. There B has zeros.
    spare = r.integer(-depth % both.k_pack)
    padding = 0.0 if both.padding is ZERO else both.padding
    padded = with_border(schedule, both.a, windows, padding, spare)
    corner = under_tap(padded, windows, [0] * len(windows)).view
    batch, _, *spatial = corner.strides
    shape = (ctx.shape[0], groups, outputs // groups, *ctx.shape[2:])
    rows = View(corner.buffer, corner.offset, (batch, depth * (groups > 1), 0, *spatial))
    b = both.b.permuted([None, 0, *[None] * (rank - 1), *range(1, len(both.b.shape))])
    taps, joined = taps_of(schedule, padded, windows, depth + spare)
    result = contract(schedule, shape, 2, rows, taps, joined // both.k_pack, b)
    if groups == 1:
        result = result.permuted([0, *range(2, rank + 1)])
    else:
        stored = schedule.materialize(result, [0, *range(3, rank + 1), 1, 2])
        result = schedule.reshape(stored, ctx.shape)
    sums = both.sums and schedule.reshape(both.sums, [outputs, *[1] * (rank - 2)])
    return corrected(schedule, result, both.padding, sums, bias)


@lowers("ConvInteger", dtypes=CODES, check=_is_per_channel, needs=[Panels, "pair"], cost="costly")
def _conv_integer(ctx: LoweringContext, x: Tensor, w: Tensor, x_zero: Any, w_zero: Any) -> Tensor:
    sums = _sums(ctx, x, x_zero, w, w_zero, None)
    let_go(ctx, w, 1, 3)
    return sums.cast("int32")


@lowers(
    "QLinearConv",
    dtypes=CODES | {FLOAT, "int32"},
    check=_is_per_channel,
    needs=[Panels, "pair"],
    cost="costly",
)
def _qlinear_conv(ctx: LoweringContext, *inputs: Any) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias = inputs
    schedule, y = ctx.schedule, Tensor(ZERO.expr, ctx.shape)
    sums = _sums(ctx, x, x_zero, w, w_zero, bias and along(schedule, y, 1, bias, "bias"))
    let_go(ctx, w, 3, 5)
    scales = (
        _single(schedule, x_scale, "scale"),
        along(schedule, y, 1, w_scale, "scale"),
        along(schedule, y, 1, y_scale, "scale"),
    )
    return requantized(schedule, sums, scales, along(schedule, y, 1, y_zero, "zero point"))
