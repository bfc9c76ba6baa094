"""Exact convolutions of 8-bit codes."""

import math
from collections.abc import Sequence
from typing import Any

from opdock_core import Call
from opdock_graph._fusion.expressions import FLOAT, Expr, View
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.matmul_formats import Contraction, Depthwise, Matmul, Panels
from opdock_graph._fusion.ops import winograd_integer
from opdock_graph._fusion.ops.codes import CODES, ZERO, along, centred, requantized
from opdock_graph._fusion.ops.convolution import offsets_of, taps_of
from opdock_graph._fusion.ops.integer_operands import (
    Factors,
    corrected,
    depthwise_factors,
    factors,
    let_go,
    settled,
)
from opdock_graph._fusion.ops.matmul import contract, pack, panel_width
from opdock_graph._fusion.ops.table import LoweringContext, lowers
from opdock_graph._fusion.ops.windows import under_tap, with_border
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._fusion.weights import is_fixed
from opdock_graph._shapes.rules.nn import Window, windows_of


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
    """Return the sums of int32, plus a bias for each channel."""
    schedule, r, groups = ctx.schedule, ctx.schedule.reasoner, ctx.attributes["group"]
    w, x_zero = schedule.materialize(w), _single(schedule, x_zero, "zero point")
    w_zero = along(schedule, w, 0, w_zero, "zero point")
    windows = windows_of(r, x.shape[2:], w.shape[2:], dict(ctx.attributes))
    sources = [w] if w_zero is ZERO else [w, w_zero]
    if groups == 1 and all(map(is_fixed, sources)):
        if m := settled(
            ctx, sources, lambda: winograd_integer.tile_size(schedule, sources, windows), "tile"
        ):
            x = centred(schedule, x, x_zero, "int16")
            result = winograd_integer.convolve(schedule, x, sources, windows, m)
            return corrected(schedule, result, ZERO, None, bias)
    is_depthwise = groups > 1 and r.equal(w.shape[0], groups) and r.equal(w.shape[1], 1)
    method = _depthwise if is_depthwise and schedule.capabilities.has(Depthwise) else _by_matmul
    result, both = method(ctx, x, x_zero, w, w_zero, windows)
    sums = both.sums and schedule.reshape(both.sums, [w.shape[0], *[1] * len(windows)])
    return corrected(schedule, result, both.padding, sums, bias)


def _padded(schedule: Schedule, both: Factors, windows: Sequence[Window], spare: int) -> Tensor:
    return with_border(
        schedule, both.a, windows, 0.0 if both.padding is ZERO else both.padding, spare
    )


def _depthwise(
    ctx: LoweringContext,
    x: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_zero: Tensor,
    windows: Sequence[Window],
) -> tuple[Tensor, Factors]:
    """Channels have no neighbours to pair with, so the taps do."""
    schedule, channels = ctx.schedule, ctx.attributes["group"]

    def by_tap(each: Tensor) -> Tensor:
        return schedule.reshape(each, [channels, math.prod(each.shape[1:])]).permuted([1, 0])

    both = depthwise_factors(ctx, x, x_zero, by_tap(w), by_tap(w_zero) if w_zero.shape else w_zero)
    width = panel_width(schedule, None)
    padded = _padded(schedule, both, windows, -channels % width)
    corner = under_tap(padded, windows, [0] * len(windows)).sliced(1, 0, channels)
    rank, taps = len(x.shape), offsets_of(schedule, padded, windows)
    views = corner.view, pack(schedule, both.b.with_rank(rank + 2), rank, width)
    inner = Contraction((*taps, *taps[: len(taps) % 2]), 1)
    detail = Matmul(0, Depthwise(1, width, "int16")), inner
    return Tensor(Expr("matmul", "int32", views=views, detail=detail), corner.shape, 1), both


def _by_matmul(
    ctx: LoweringContext,
    x: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_zero: Tensor,
    windows: Sequence[Window],
) -> tuple[Tensor, Factors]:
    schedule, r, groups = ctx.schedule, ctx.schedule.reasoner, ctx.attributes["group"]
    rank, (outputs, depth) = len(x.shape), w.shape[:2]

    def by_group(each: Tensor) -> Tensor:
        split = schedule.reshape(each, [groups, outputs // groups, *each.shape[1:]])
        return split.permuted([0, *range(3, rank + 1), 2, 1])

    w_zero = by_group(w_zero) if w_zero.shape else w_zero
    both = factors(ctx, x, x_zero, by_group(w), w_zero, 1)
    # A group's last word may reach into the next group, or past the end. There B has zeros.
    spare = r.integer(-depth % both.k_pack)
    padded = _padded(schedule, both, windows, spare)
    corner = under_tap(padded, windows, [0] * len(windows)).view
    batch, _, *spatial = corner.strides
    shape = (ctx.shape[0], groups, outputs // groups, *ctx.shape[2:])
    rows = View(corner.buffer, corner.offset, (batch, depth * (groups > 1), 0, *spatial))
    b = both.b.permuted([None, 0, *[None] * (rank - 1), *range(1, len(both.b.shape))])
    taps, joined = taps_of(schedule, padded, windows, depth + spare)
    result = contract(schedule, shape, 2, rows, taps, joined // both.k_pack, b)
    if groups == 1:
        return result.permuted([0, *range(2, rank + 1)]), both
    stored = schedule.materialize(result, [0, *range(3, rank + 1), 1, 2])
    return schedule.reshape(stored, ctx.shape), both


@lowers("ConvInteger", dtypes=CODES, check=_is_per_channel, needs=[Panels, "pair"], cost="costly")
def _conv_integer(ctx: LoweringContext, x: Tensor, w: Tensor, x_zero: Any, w_zero: Any) -> Tensor:
    sums = _sums(ctx, x, x_zero, w, w_zero, None)
    let_go(ctx, w, 1, 3)
    return sums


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
