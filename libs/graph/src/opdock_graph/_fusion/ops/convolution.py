"""Convolutions: matmuls whose rows are read in place from an input with its channels innermost."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import attrs
import numpy as np

from opdock_graph._fusion.expressions import FLOAT, Expr, View, dot
from opdock_graph._fusion.lazy_tensor import Tensor, dense_strides
from opdock_graph._fusion.matmul_formats import Columns, Contraction, Depthwise, Matmul, Panels
from opdock_graph._fusion.ops import winograd
from opdock_graph._fusion.ops.matmul import contract, pack, panel_width
from opdock_graph._fusion.ops.table import LoweringContext, lowers
from opdock_graph._fusion.ops.windows import (
    MAX_TAPS,
    positions,
    under_tap,
    with_border,
)
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._fusion.weights import is_fixed
from opdock_graph._shapes.rules.nn import Window, windows_of
from opdock_graph._sizes import Dim

_MIN_SUMMED = 8
#: With so many groups, of so few outputs each, vectors run across the groups.
_MIN_GROUPS, _MAX_GROUP_OUTPUTS = 8, 4
#: The taps, stride, dilation and padding of a window that leaves its axis as it is.
_IDLE = (1, 1, 1, 0, 0)
#: A depthwise kernel adds all of a window's products in one float32 chain.
_MAX_DEPTHWISE_TAPS = 4096


def taps_of(
    schedule: Schedule, padded: Tensor, windows: Sequence[Window], depth: Dim
) -> tuple[list[Dim], Dim]:
    """Return the offsets at which a row is read, and how much at each. Neighbours are joined."""
    if padded.view.strides[-1] * windows[-1].dilation == depth:
        return offsets_of(schedule, padded, windows[:-1]), depth * windows[-1].taps
    return offsets_of(schedule, padded, windows), depth


def offsets_of(schedule: Schedule, padded: Tensor, windows: Sequence[Window]) -> list[Dim]:
    """Return how far each tap lies from the first."""
    steps = [s * each.dilation for s, each in zip(padded.view.strides[2:], windows, strict=False)]
    return [sum(map(operator.mul, steps, tap)) for tap in positions(schedule, windows)]


def _biased(schedule: Schedule, x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    return schedule.elementwise(operator.add, x, bias.permuted([0, *[None] * len(x.shape[2:])]))


def _explicit_pads(attributes: Mapping[str, Any]) -> Sequence[int]:
    return attributes["pads"] or () if attributes["auto_pad"] == "NOTSET" else ()


@lowers("Conv", needs=[Panels], cost="costly", input_padding=_explicit_pads)
def _conv(ctx: LoweringContext, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    schedule, r, groups = ctx.schedule, ctx.schedule.reasoner, ctx.attributes["group"]
    windows = windows_of(r, x.shape[2:], w.shape[2:], dict(ctx.attributes))
    if groups == 1 and (result := _by_winograd(ctx, x, w, windows)):
        return _biased(schedule, result, bias)
    taps, has = len(positions(schedule, windows)), schedule.capabilities.has
    if has(Depthwise) and _has_small_groups(w, groups, taps) and x.dtype == w.dtype == FLOAT:
        return _biased(schedule, _across_groups(ctx, x, w, windows), bias)
    padded, w = with_border(schedule, x, windows, 0.0), schedule.materialize(w)
    if taps <= (_MAX_DEPTHWISE_TAPS if has(Depthwise) else MAX_TAPS):
        if groups > 1 and r.equal(w.shape[0], groups) and r.equal(w.shape[1], 1):
            return _biased(schedule, _depthwise(schedule, padded, w, windows), bias)
        if w.shape[0] == 1 and not has(Columns) and r.at_least(w.shape[1], _MIN_SUMMED):
            # A matmul of one column would leave all but one lane of each vector idle.
            each = _depthwise(
                schedule, padded, w.permuted([1, 0, *range(2, len(w.shape))]), windows
            )
            return _biased(schedule, schedule.materialize(schedule.reduce("sum", each, 1)), bias)
    rank, (outputs, depth) = len(x.shape), w.shape[:2]
    corner = under_tap(padded, windows, [0] * len(windows)).view
    batch, _, *spatial = corner.strides
    shape = (ctx.shape[0], groups, outputs // groups, *ctx.shape[2:])
    rows = View(corner.buffer, corner.offset, (batch, depth * (groups > 1), 0, *spatial))
    by_group = schedule.reshape(w, [groups, outputs // groups, *w.shape[1:]])
    b = by_group.permuted([None, 0, *[None] * (rank - 1), *range(3, rank + 1), 2, 1])
    result = contract(schedule, shape, 2, rows, *taps_of(schedule, padded, windows, depth), b)
    if groups == 1:
        return _biased(schedule, result.permuted([0, *range(2, rank + 1)]), bias)
    stored = schedule.materialize(result, [0, *range(3, rank + 1), 1, 2])
    return _biased(schedule, schedule.reshape(stored, ctx.shape), bias)


def _has_small_groups(w: Tensor, groups: int, taps: int) -> bool:
    outputs, depth = w.shape[:2]
    if groups < _MIN_GROUPS or not isinstance(outputs, int) or not isinstance(depth, int):
        return False
    fits = 0 < outputs <= groups * _MAX_GROUP_OUTPUTS and 0 < depth * taps <= _MAX_DEPTHWISE_TAPS
    return fits and (outputs, depth) != (groups, 1)


def _across_groups(ctx: LoweringContext, x: Tensor, w: Tensor, windows: Sequence[Window]) -> Tensor:
    """Convolve with a group in each lane, where one group's outputs would not fill a vector.

    This is a depthwise convolution for each output of a group, whose inputs are further taps.
    """
    schedule, groups, rank = ctx.schedule, ctx.attributes["group"], len(x.shape)
    (outputs, depth), spatial = cast(tuple[int, int], w.shape[:2]), range(3, rank + 1)
    if depth > 1:
        split = schedule.reshape(x, [x.shape[0], groups, depth, *x.shape[2:]])
        dealt = schedule.copied(split.permuted([0, 2, 1, *spatial]), [0, *spatial, 1, 2])
        x = schedule.reshape(dealt, x.shape)
    padded = with_border(schedule, x, windows, 0.0)
    corner = under_tap(padded, windows, [0] * len(windows)).view
    batch, _, *steps = corner.strides
    a = View(corner.buffer, corner.offset, (batch, 1, 0, *steps))
    taps = [i * groups + tap for i in range(depth) for tap in offsets_of(schedule, padded, windows)]
    by_group = schedule.reshape(schedule.materialize(w), [groups, outputs // groups, *w.shape[1:]])
    b = by_group.permuted([None, None, 1, *[None] * (rank - 2), 2, *spatial, 0])
    shape = (ctx.shape[0], groups, outputs // groups, *ctx.shape[2:])
    sums = schedule.materialize(by_channel(schedule, shape, 1, a, taps, b), [0, *spatial, 2, 1])
    return schedule.reshape(schedule.copied(sums, [0, *spatial, 1, 2]), ctx.shape)


def _by_winograd(
    ctx: LoweringContext, x: Tensor, w: Tensor, windows: Sequence[Window]
) -> Tensor | None:
    schedule, choices = ctx.schedule, ctx.schedule.weights.choices
    if not is_fixed(w):
        return None
    idle = [
        a for a, each in enumerate(windows, 2) if attrs.astuple(each, recurse=False)[:5] == _IDLE
    ]
    if is_line := len(windows) == 2 and len(idle) == 1:
        along = 5 - idle[0]
        w, windows = w.permuted([0, 1, along]), [windows[along - 2]]
    if (tile := choices.get(ctx.node) or winograd.tile_size(schedule, w, windows)) is None:
        return None
    if is_line:
        result = _by_lines(
            schedule, x, along, lambda x: winograd.convolve(schedule, x, w, windows, tile)
        )
    else:
        result = winograd.convolve(schedule, x, w, windows, tile)
    if ctx.owns(1) and winograd.is_settled(windows):
        choices[ctx.node] = tile
        schedule.weights.let_go(w)
    return result


def _by_lines(
    schedule: Schedule, x: Tensor, along: int, convolve: Callable[[Tensor], Tensor]
) -> Tensor:
    """Apply a convolution of one axis to an image, whose other axis joins the batch."""
    lines = x.permuted([0, 5 - along, 1, along])
    shape = [lines.shape[0] * lines.shape[1], *lines.shape[2:]]
    result = convolve(
        lines.reshaped(shape) or schedule.reshape(schedule.copied(lines, [0, 1, 3, 2]), shape)
    )
    result = schedule.reshape(result, [*lines.shape[:2], *result.shape[1:]])
    return result.permuted([0, 2, 3, 1] if along == 2 else [0, 2, 1, 3])


def _depthwise(schedule: Schedule, padded: Tensor, w: Tensor, windows: Sequence[Window]) -> Tensor:
    """Lower a depthwise convolution to an elementwise formula.

    Each channel has its own window, and rows run along the channels.
    """
    if schedule.capabilities.has(Depthwise) and padded.dtype == w.dtype == FLOAT:
        return _depthwise_microkernel(schedule, padded, w, windows)
    order = [*range(1, len(w.shape)), 0]
    if is_fixed(w):
        source = w.permuted(order)
        buffer = schedule.weights.rearranged(
            source, "dense", source.shape, lambda a, b: np.copyto(b, a)
        )
        w = Tensor.of(View(buffer, 0, dense_strides(w.shape, order)), w.shape)
    else:
        w = schedule.copied(w, order)
    still = [attrs.evolve(window, dilation=1, count=1) for window in windows]
    w = w.permuted([1, 0, *range(2, len(w.shape))])
    taps = positions(schedule, windows)
    values = [under_tap(padded, windows, tap) for tap in taps]
    return schedule.elementwise(dot, *values, *(under_tap(w, still, tap) for tap in taps))


def _depthwise_microkernel(
    schedule: Schedule, padded: Tensor, w: Tensor, windows: Sequence[Window]
) -> Tensor:
    rank, corner = len(w.shape), under_tap(padded, windows, [0] * len(windows))
    b = w.permuted([*[None] * rank, *range(2, rank), 0])
    return by_channel(
        schedule, corner.shape, 1, corner.view, offsets_of(schedule, padded, windows), b
    )


def by_channel(
    schedule: Schedule, shape: Sequence[Dim], column: int, a: View, taps: Sequence[Dim], b: Tensor
) -> Tensor:
    """Like `contract`, for a B in the format `Depthwise`."""
    width = panel_width(schedule, shape[column], FLOAT)
    views = a, pack(schedule, b, len(shape), width)
    detail = Matmul(0, Depthwise(1, width)), Contraction(tuple(4 * tap for tap in taps), 1)
    return Tensor(Expr("matmul", FLOAT, views=views, detail=detail), tuple(shape), column)
