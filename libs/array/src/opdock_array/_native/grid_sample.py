"""GridSample. The taps of a run of points are worked out once, and serve every channel."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdock_array._native import Empty
from opdock_array._numeric import compute_dtype
from opdock_array._ops.sampling import MARGIN, grid_mode
from opdock_array._table import Array, Namespace
from opdock_kernel import jit, parallel

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
#: The taps that a program on the CPU holds for its run of points.
_HOST_TAPS = 1024


@jit
def _cubic(distance: Any) -> Any:
    d = np.minimum(abs(distance), 2)
    return (1.25 * d - 2.25) * d * d + 1 if d <= 1 else -0.75 * (d - 1) * (d - 2) * (d - 2)


@functools.cache
def _kernel(rank: int, mode: str, padding: str, aligned: bool, is_host: bool) -> Any:
    taps = _TAPS[mode]
    corners = taps**rank
    run = min(_HOST_TAPS // corners, 128) if is_host else 1

    @jit
    def pixel_of(index: int, size: int, period: int) -> int:
        """Return the pixel that an index reads, or -1 for the zero outside."""
        if padding == "border":
            return min(max(index, 0), size - 1)
        if padding == "reflection":
            turned = index % period
            return min(turned, (period if aligned else period - 1) - turned)
        return index if 0 <= index < size else -1

    @jit
    def along(coordinate: Any, size: int, pixels: Array, weights: Array) -> None:
        """Fill in the taps along one axis."""
        position = (
            (coordinate + 1) / 2 * (size - 1) if aligned else ((coordinate + 1) * size - 1) / 2
        )
        period = max(2 * size - 2, 1) if aligned else 2 * size
        if padding != "reflection":
            position = np.minimum(np.maximum(position, -MARGIN), size + MARGIN)
        elif math.isinf(position):
            position = position - position
        elif abs(position) >= period:
            position = math.fmod(position, period)
        low = np.rint(position) if mode == "nearest" else np.floor(position)
        first, fraction = int(low if low == low else -(2.0**31)), position - low
        for tap in range(taps):
            step = tap - 1 if mode == "cubic" else tap
            pixels[tap] = pixel_of(first + step, size, period) if size else -1
            if mode == "cubic":
                weights[tap] = _cubic(fraction - step)
            else:
                weights[tap] = 1 if mode == "nearest" else fraction if tap else 1 - fraction

    @jit
    def sample(
        x: Array, grid: Array, depth: int, height: int, width: int, zero: Any, y: Array
    ) -> None:
        """The spatial axes of `x`, of `grid` and of `y` are each made into one."""
        sizes = (depth, height, width) if rank == 3 else (height, width)
        for image, part in parallel(len(y), (y.shape[2] + run - 1) // run):
            first, count = part * run, min(run, y.shape[2] - part * run)
            pixels, weights = np.empty((rank, taps), np.int64), np.empty((rank, taps), grid.dtype)
            offsets, shares = (
                np.empty((run, corners), np.int64),
                np.empty((run, corners), grid.dtype),
            )
            for point in range(count):
                for axis in range(rank):
                    # The grid lists its coordinates from the innermost axis outwards.
                    coordinate = grid[image, first + point, rank - 1 - axis]
                    along(coordinate, sizes[axis], pixels[axis], weights[axis])
                for corner in range(corners):
                    offset, share, is_inside, stride = 0, grid.dtype.type(1), True, corners
                    for axis in range(rank):
                        stride //= taps
                        tap = corner // stride % taps
                        offset, share = (
                            offset * sizes[axis] + pixels[axis, tap],
                            share * weights[axis, tap],
                        )
                        is_inside = is_inside and pixels[axis, tap] >= 0
                    offsets[point, corner], shares[point, corner] = (
                        offset if is_inside else -1,
                        share,
                    )
            for channel in range(y.shape[1]):
                plane = x[image, channel]
                for point in range(count):
                    total = zero
                    for corner in range(corners):
                        offset = offsets[point, corner]
                        value = zero.dtype.type(plane[offset]) if offset >= 0 else zero
                        total = (
                            value if mode == "nearest" else total + value * shares[point, corner]
                        )
                    y[image, channel, first + point] = total

    return sample


def grid_sample(
    xp: Namespace, empty: Empty, *, align_corners: int, mode: str, padding_mode: str
) -> Callable[[Array, Array], Array]:
    def run(x: Array, grid: Array) -> Array:
        known, sizes, points = grid_mode(x, grid, mode, padding_mode), x.shape[2:], grid.shape[1:-1]
        kernel = _kernel(len(sizes), known, padding_mode, bool(align_corners), xp is np)
        y = empty((*x.shape[:2], *points), x.dtype)
        if y.size:
            wide = grid.astype(compute_dtype(grid.dtype), copy=False)
            planes = x.reshape(*x.shape[:2], math.prod(sizes))
            zero, flat = compute_dtype(x.dtype).type(0), y.reshape(*x.shape[:2], -1)
            kernel(planes, wide.reshape(len(x), -1, len(sizes)), *(1, *sizes)[-3:], zero, flat)
        return y

    return run
