"""RoiAlign. Each sample's taps serve several channels."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._native import Empty
from opdock_array._numeric import compute_dtype
from opdock_array._ops.detection import aligned_regions
from opdock_array._table import Array, Namespace
from opdock_kernel import jit, parallel

_CHANNELS = 16


@jit
def _taps(region: Array, axis: int, step: int, sample: int, count: int, size: int) -> Any:
    """Return whether a sample lies in the image, its two pixels, and the second one's weight."""
    start, pitch = region[axis], region[2 + axis]
    position = start + step * pitch + (region.dtype.type(sample) + 0.5) * pitch / count
    is_inside = size > 0 and -1 <= position <= size
    position = min(max(position, 0), size - 1) if is_inside else 0
    low = int(position)
    return is_inside, low, min(low + 1, size - 1), position - low


@functools.cache
def _kernel(averages: bool) -> Any:
    @jit
    def pool(x: Array, regions: Array, numbers: Array, zero: Any, y: Array) -> None:
        """`regions` has each one's corner and pitch, and `numbers` its image and samples."""
        channels, height, width = x.shape[1:]
        parts = (channels + _CHANNELS - 1) // _CHANNELS
        for r, part, i, j in parallel(len(y), parts, y.shape[2], y.shape[3]):
            image, down, across = x[numbers[r, 0]], numbers[r, 1], numbers[r, 2]
            first, count = part * _CHANNELS, min(_CHANNELS, channels - part * _CHANNELS)
            totals = np.full(_CHANNELS, zero if averages else -math.inf, zero.dtype)
            for row in range(down):
                is_level, top, bottom, v = _taps(regions[r], 0, i, row, down, height)
                for column in range(across):
                    is_inside, left, right, u = _taps(regions[r], 1, j, column, across, width)
                    for k in range(count):
                        a = b = c = d = zero
                        if is_level and is_inside:
                            plane = image[first + k]
                            a = zero.dtype.type(plane[top, left]) * ((1 - v) * (1 - u))
                            b = zero.dtype.type(plane[top, right]) * ((1 - v) * u)
                            c = zero.dtype.type(plane[bottom, left]) * (v * (1 - u))
                            d = zero.dtype.type(plane[bottom, right]) * (v * u)
                        if averages:
                            totals[k] += a + b + c + d
                        else:
                            # ONNX's test data takes the largest weighted corner.
                            largest = np.maximum(np.maximum(a, b), np.maximum(c, d))
                            totals[k] = np.maximum(totals[k], largest)
            for k in range(count):
                total = totals[k] / (down * across) if averages else totals[k]
                y[r, first + k, i, j] = total if down > 0 and across > 0 else zero

    return pool


def roi_align(xp: Namespace, empty: Empty, **given: Any) -> Callable[[Array, Array, Array], Array]:
    bins = given["output_height"], given["output_width"]

    def run(x: Array, rois: Array, images: Array) -> Array:
        starts, pitches, samples = aligned_regions(x, rois, images, **given)
        # A region far beyond any image would keep the kernel busy for days.
        most = [int(n) for n in np.abs(samples[(samples > 0).all(axis=1)]).max(axis=0, initial=0)]
        check_allocation(np, [*most, *bins], 16, "the samples of a region")
        counts = np.where((samples > 0).all(axis=1, keepdims=True), samples, 0).astype(np.int64)
        regions = xp.asarray(np.concatenate([starts, pitches], axis=1))
        numbers = xp.asarray(np.column_stack([images.astype(np.int64), counts]))
        y = empty((len(rois), x.shape[1], *bins), x.dtype)
        _kernel(given["mode"] == "avg")(x, regions, numbers, compute_dtype(x.dtype).type(0), y)
        return y

    return run
