"""Winograd's method for 3x3 convolutions: a quarter of the multiplications, for four transforms.

Along one axis, m outputs are `A ((G w) * (B x))`, where x is m + 2 inputs. The products of each of
the (m + 2)^2 positions, summed over the channels, are a matrix product.
"""

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from opdock_graph._fusion.ops.products import product
from opdock_graph._fusion.ops.windows import with_border
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._fusion.tensors import Tensor, View, dot
from opdock_graph._fusion.weights import is_fixed
from opdock_graph._rules.networks import Window

# Where the polynomials are evaluated, besides at infinity. These round better than 1 and 2 do.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
#: For each m, the least height and width of the output that repays its larger weights.
_LEAST_SIZES = {4: 12, 2: 6}
#: With fewer, the transforms cost more than the products save.
_LEAST_CHANNELS = 48


def tile_size(schedule: Schedule, w: Tensor, moves: Sequence[Window]) -> int | None:
    """Return m for a convolution of one group, or None if the direct method is better."""
    r = schedule.reasoner
    plain = [(move.taps, move.stride, move.dilation) for move in moves] == [(3, 1, 1)] * 2
    if plain and is_fixed(w) and all(r.at_least(n, _LEAST_CHANNELS) for n in w.shape[:2]):
        for m, least in _LEAST_SIZES.items():
            if all(r.at_least(move.count, least) for move in moves):
                return m
    return None


@functools.cache
def _matrices(m: int) -> tuple[Any, Any, Any]:
    """Return A, G and B. The rows of B are scaled so that float32 holds them exactly."""
    points = np.array(_POINTS[m], np.float64)

    def evaluation(terms: int) -> Any:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    roots = [*(np.delete(points, index) for index in range(len(points))), points]
    b = np.array([np.pad(np.poly(r)[::-1], (0, len(points) - len(r))) for r in roots])
    scales = np.diag(b @ evaluation(m + 2).T)
    return evaluation(m).T, evaluation(3) / scales[:, None], b


def _transform(schedule: Schedule, matrix: Any, parts: list[Tensor], axis: int) -> Tensor:
    """Return `matrix` times the parts, along `axis`, on which each of them is 1 long."""
    columns = schedule.weights.table(matrix)
    spare = [None] * (len(parts[0].shape) - axis - 1)
    factors = [columns.sliced(1, index, 1).arranged([0, *spare]) for index in range(len(parts))]
    return schedule.combine(dot, *parts, *factors)


def _spread(schedule: Schedule, x: Tensor, axis: int, tiles: Any, m: int) -> Tensor:
    """Cut an axis into overlapping tiles, and transform each: it becomes two axes."""
    rank = len(x.shape)
    axes = [*range(axis + 1), None, *range(axis + 1, rank)]
    parts = [x.sliced(axis, start, tiles, m).arranged(axes) for start in range(m + 2)]
    return _stored(schedule, _transform(schedule, _matrices(m)[2], parts, axis + 1))


def _collect(schedule: Schedule, x: Tensor, axis: int, m: int) -> Tensor:
    """Transform back the axis after `axis`, and join the tiles: the two become one."""
    parts = [x.sliced(axis + 1, index, 1) for index in range(m + 2)]
    tiles = _stored(schedule, _transform(schedule, _matrices(m)[0], parts, axis + 1))
    return schedule.reshape(tiles, [*x.shape[:axis], x.shape[axis] * m, *x.shape[axis + 2 :]])


def _stored(schedule: Schedule, x: Tensor) -> Tensor:
    return schedule.stored(x, [0, *range(2, len(x.shape)), 1])


def convolve(schedule: Schedule, x: Tensor, w: Tensor, moves: Sequence[Window], m: int) -> Tensor:
    down, across = ((move.count + m - 1) // m for move in moves)
    whole = [attrs.evolve(v, count=n * m) for v, n in zip(moves, (down, across), strict=True)]
    padded = with_border(schedule, x, whole, 0.0)
    padded = padded.sliced(3, 0, across * m + 2)
    spread = _spread(schedule, _spread(schedule, padded, 2, down, m), 4, across, m)

    def transformed(weights: Any) -> Any:
        both = np.kron(_matrices(m)[1], _matrices(m)[1])
        return both @ weights.transpose(2, 3, 1, 0).reshape(9, -1)

    outputs, inputs = w.shape[:2]
    sizes = [m + 2, m + 2, inputs, outputs]
    b = schedule.weights.computed([w], ("winograd", m), sizes, w.dtype, transformed)
    view = spread.view
    rows = View(view.buffer, view.offset, (view.strides[0], 0, *view.strides[2:]))
    shape = (x.shape[0], outputs, *spread.shape[2:])
    b = b.arranged([None, None, None, 0, None, 1, 2, 3])
    products = _stored(schedule, product(schedule, shape, 1, rows, [0], inputs, b))
    result = _collect(schedule, _collect(schedule, products, 4, m), 2, m)
    return result.sliced(2, 0, moves[0].count).sliced(3, 0, moves[1].count)
