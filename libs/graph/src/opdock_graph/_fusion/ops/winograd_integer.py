"""Winograd's method for 3x3 convolutions of 8-bit codes. It is exact.

At small whole points, the transforms of centred codes fit 16 bits. The fractions move to the last
transform, which so gives a multiple of each sum, modulo 2**32. That is enough to recover the sum,
provided that the weights cannot make it too large.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.matmul_formats import Winograd
from opdock_graph._fusion.ops.integer_operands import as_words, less_zero
from opdock_graph._fusion.ops.windows import with_border
from opdock_graph._fusion.ops.winograd import in_one_loop, unscaled_matrices
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._shapes.rules.nn import Window

#: By m, the largest first: the points, and the shortest output that repays the larger weights.
_VARIANTS = {4: ((0, 1, -1, 2, -2), 12), 2: ((0, 1, -1), 6)}
_MIN_CHANNELS = 16
#: Transformed weights are up to 8 times the size of their codes, so large ones are left alone.
_MAX_BYTES = 5 << 18


@functools.cache
def _matrices(m: int) -> tuple[Any, Any, Any, int]:
    """Return A, G and B in integers, and the factor by which the results are then too large."""
    a, g, b, scales = (np.rint(x).astype(int) for x in unscaled_matrices(_VARIANTS[m][0], m, 3))
    factor = math.lcm(*scales)
    return a * (factor // scales), g, b, factor**2


def tile_size(schedule: Schedule, sources: Sequence[Tensor], windows: Sequence[Window]) -> int:
    """Return m for fixed weights of one group and any zero points, or 0 if the method is no use.

    The answer serves all later inputs, so a size that varies is taken to be large.
    """
    shape: Any = sources[0].shape
    is_dense = all(window.stride == window.dilation == 1 for window in windows)
    if not schedule.capabilities.has(Winograd) or shape[2:] != (3, 3) or not is_dense:
        return 0
    lengths = [window.count for window in windows if isinstance(window.count, int)]
    for m, (_, least) in _VARIANTS.items():
        nbytes = 2 * (m + 2) ** 2 * shape[0] * shape[1]
        if min(shape[:2]) < _MIN_CHANNELS or nbytes > _MAX_BYTES or min([least, *lengths]) < least:
            continue
        weights, factor = less_zero(*map(schedule.weights.array, sources)), _matrices(m)[3]
        # An odd factor can be divided out modulo 2**32. Each factor of 2 loses a bit.
        if 255 * int(np.abs(weights).sum((1, 2, 3)).max()) * (factor & -factor) < 1 << 31:
            return m
    return 0


def convolve(
    schedule: Schedule, x: Tensor, sources: Sequence[Tensor], windows: Sequence[Window], m: int
) -> Tensor:
    """Convolve centred codes of int16 with the weights and any zero points in `sources`."""
    a, g, b, factor = _matrices(m)
    shape: Any = sources[0].shape

    def transform(*arrays: Any) -> Any:
        taps = np.moveaxis(less_zero(*arrays), (0, 1), (-1, -2)).reshape(9, -1)
        # float32 holds these exactly, and has a quick matmul.
        positions = np.kron(g, g).astype(np.float32) @ taps.astype(np.float32)
        return as_words(positions.astype(np.int16).reshape(-1, shape[1], shape[0]))

    sizes = [len(g), len(g), -(-shape[1] // 2), shape[0]]
    words = schedule.weights.computed(sources, ("winograd", m), sizes, "int32", transform)
    padded = with_border(schedule, x, windows, 0.0, shape[1] % 2)
    return in_one_loop(schedule, padded, words, windows, (b, a), factor)
