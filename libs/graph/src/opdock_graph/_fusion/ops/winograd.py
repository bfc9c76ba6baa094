"""Winograd's method for convolutions of stride 1: far fewer multiplications, for some transforms.

Along one axis, m outputs of r taps are `A ((G w) * (B x))`, where x is m + r - 1 inputs. The
products at each of those positions, summed over the channels, are a matrix product.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from opdock_graph._fusion.expressions import FLOAT, Expr, View, dot
from opdock_graph._fusion.lazy_tensor import Tensor, channels_last
from opdock_graph._fusion.matmul_formats import Contraction, Matmul, Winograd
from opdock_graph._fusion.ops.matmul import contract, pack, panel_width
from opdock_graph._fusion.ops.windows import under_tap, with_border
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._shapes.rules.nn import Window
from opdock_graph._sizes import Dim

# Where the polynomials are evaluated, besides at infinity, by the number of positions.
_POINTS = {
    4: (0, 1, -1),
    6: (0, 0.625, -0.625, 1.5, -1.5),
    8: (0, 1, -1, 0.5, -0.5, 2, -2),
}
#: By the taps along each axis: m, the fewest channels at which the products save more than the
#: transforms cost, and the shortest output that repays the larger weights.
_VARIANTS: dict[tuple[Dim, ...], list[tuple[int, int, int]]] = {
    (3, 3): [(4, 48, 12), (2, 48, 6)],
    (3,): [(4, 128, 48)],
    (5,): [(4, 96, 48)],
    (7,): [(2, 128, 48)],
}
#: The fewest channels where a back end transforms in registers.
_MIN_FUSED_CHANNELS = 16


def _is_fused(schedule: Schedule, w: Tensor, windows: Sequence[Window]) -> bool:
    """Whether the back end can do all of it in one loop."""
    is_dense = all(window.dilation == 1 for window in windows)
    return schedule.capabilities.has(Winograd) and w.shape[2:] == (3, 3) and is_dense


def tile_size(schedule: Schedule, w: Tensor, windows: Sequence[Window]) -> int | None:
    """Return m for fixed weights of one group, or None if the direct method is better."""
    r = schedule.reasoner
    if any(window.stride != 1 for window in windows):
        return None
    for m, channels, length in _VARIANTS.get(w.shape[2:], ()):
        channels = _MIN_FUSED_CHANNELS if _is_fused(schedule, w, windows) else channels
        wide = all(r.at_least(count, channels) for count in w.shape[:2])
        asked = (window for window in windows if len(windows) > 1 or isinstance(window.count, int))
        if wide and all(r.at_least(window.count, length * window.dilation) for window in asked):
            return m
    return None


def is_settled(windows: Sequence[Window]) -> bool:
    """Whether `tile_size` is the same for all inputs. A length that varies is taken to be long."""
    return len(windows) == 1 or all(isinstance(window.count, int) for window in windows)


@functools.cache
def _matrices(m: int, taps: int) -> tuple[Any, Any, Any]:
    """Return A, G and B. The rows of B are scaled so that float32 holds them exactly."""
    a, g, b, scales = unscaled_matrices(_POINTS[m + taps - 1], m, taps)
    return a, g / scales[:, None], b


def unscaled_matrices(at: Sequence[float], m: int, taps: int) -> tuple[Any, Any, Any, Any]:
    """Return A, G and B for these points, and what the product at each must be divided by."""
    points = np.array(at, np.float64)

    def evaluation(terms: int) -> Any:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    roots = [*(np.delete(points, index) for index in range(len(points))), points]
    b = np.array([np.pad(np.poly(r)[::-1], (0, len(points) - len(r))) for r in roots])
    scales = np.diag(b @ evaluation(len(b)).T)
    return evaluation(m).T, evaluation(taps), b, scales


def _transform(schedule: Schedule, matrix: Any, parts: list[Tensor], axis: int) -> Tensor:
    """Store `matrix` times the parts, along `axis`, on which each of them is 1 long."""
    columns = schedule.weights.table(matrix)
    spare = [None] * (len(parts[0].shape) - axis - 1)
    factors = [columns.sliced(1, index, 1).permuted([0, *spare]) for index in range(len(parts))]
    return _stored(schedule, schedule.elementwise(dot, *parts, *factors))


def _spread(schedule: Schedule, x: Tensor, axis: int, window: Window, m: int, b: Any) -> Tensor:
    """Cut an axis into overlapping tiles, and transform each.

    It becomes three axes: the tile, the position, and which of the dilation's interleaved rows.
    """
    view, gap = x.view, window.dilation
    step, tiles = view.strides[axis], window.count // (m * gap)
    shape = (*x.shape[:axis], tiles, 1, gap, *x.shape[axis + 1 :])
    cut = (m * gap * step * (tiles != 1), 0, step * (gap != 1))
    strides = (*view.strides[:axis], *cut, *view.strides[axis + 1 :])
    starts = (view.offset + position * gap * step for position in range(len(b)))
    parts = [Tensor.of(View(view.buffer, start, strides), shape) for start in starts]
    return _transform(schedule, b, parts, axis + 1)


def _collect(schedule: Schedule, x: Tensor, axis: int, a: Any) -> Tensor:
    """Transform the positions back, and join the three axes that start at `axis`."""
    parts = [x.sliced(axis + 1, position, 1) for position in range(a.shape[1])]
    tiles = _transform(schedule, a, parts, axis + 1)
    joined = math.prod(tiles.shape[axis : axis + 3])
    return schedule.reshape(tiles, [*x.shape[:axis], joined, *x.shape[axis + 3 :]])


def _stored(schedule: Schedule, x: Tensor) -> Tensor:
    return schedule.materialize(x, [0, *range(2, len(x.shape)), 1])


def _transformed(schedule: Schedule, w: Tensor, m: int) -> Tensor:
    """Return the weights at each position: an axis for each of the window's, inputs, outputs."""
    (_, g, _), rank = _matrices(m, w.shape[2]), len(w.shape) - 2

    def transform(weights: Any) -> Any:
        every = functools.reduce(np.kron, [g] * rank)
        return every @ np.moveaxis(weights, (0, 1), (-1, -2)).reshape(every.shape[1], -1)

    sizes = [*[len(g)] * rank, w.shape[1], w.shape[0]]
    return schedule.weights.computed([w], ("winograd", m), sizes, FLOAT, transform)


def in_one_loop(
    schedule: Schedule,
    padded: Tensor,
    weights: Tensor,
    windows: Sequence[Window],
    transforms: tuple[Any, Any],
    divisor: int = 1,
) -> Tensor:
    """Convolve with transformed weights: float32, or words that pair with an input of int16."""
    *_, inputs, outputs = weights.shape
    # The loop takes its rows in the order in which they lie in the input.
    strides = [schedule.estimate(step) for step in padded.view.strides]
    if not 0 < strides[3] < strides[2] or (padded.shape[0] != 1 and strides[0] <= strides[2]):
        padded = schedule.copied(padded, channels_last(4))
    corner, size = under_tap(padded, windows, [0, 0]), padded.view.buffer.itemsize
    batch, _, down, along = padded.view.strides
    rows = attrs.evolve(corner.view, strides=(batch, 0, down, along))
    width = panel_width(schedule, outputs, weights.dtype)
    right = pack(schedule, weights.with_rank(8), 4, width)
    taps = tuple(size * (y * down + x * along) for y in range(3) for x in range(3))
    spread, collect = (tuple(map(tuple, each.tolist())) for each in transforms)
    layout = Winograd(1, width, spread, collect, padded.dtype, divisor)
    detail = Matmul(0, layout), Contraction(taps, inputs, image=corner.shape[2:])
    shape = (padded.shape[0], outputs, *corner.shape[2:])
    return Tensor(Expr("matmul", weights.dtype, views=(rows, right), detail=detail), shape, 1)


def convolve(schedule: Schedule, x: Tensor, w: Tensor, windows: Sequence[Window], m: int) -> Tensor:
    a, _, b = _matrices(m, w.shape[2])
    if _is_fused(schedule, w, windows):
        padded = with_border(schedule, x, windows, 0.0)
        return in_one_loop(schedule, padded, _transformed(schedule, w, m), windows, (b, a))
    spans = [m * window.dilation for window in windows]
    whole = [
        attrs.evolve(window, count=(window.count + span - 1) // span * span)
        for window, span in zip(windows, spans, strict=True)
    ]
    axes = range(2, 2 + 3 * len(windows), 3)
    spread = with_border(schedule, x, whole, 0.0)
    for axis, window in zip(axes, whole, strict=True):
        spread = _spread(schedule, spread, axis, window, m, b)

    (outputs, inputs), rank, weights = w.shape[:2], len(windows), _transformed(schedule, w, m)
    lead = [index for position in range(rank) for index in (None, position, None)]
    right = weights.permuted([None, None, *lead, rank, rank + 1])
    view = spread.view
    rows = View(view.buffer, view.offset, (view.strides[0], 0, *view.strides[2:]))
    shape = (x.shape[0], outputs, *spread.shape[2:])
    result = _stored(schedule, contract(schedule, shape, 1, rows, [0], inputs, right))
    for axis, window in zip(reversed(axes), reversed(windows), strict=True):
        result = _collect(schedule, result, axis, a).sliced(axis, 0, window.count)
    return result
