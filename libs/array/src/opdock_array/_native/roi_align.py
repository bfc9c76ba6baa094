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

#: The channels of one program: a few vectors on the CPU, and some registers on a GPU.
_ON_CPU, _ON_GPU = 64, 16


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
def _kernel(averages: bool, block: int) -> Any:
    @jit
    def pool(x: Array, regions: Array, numbers: Array, zero: Any, y: Array) -> None:
        """x is NHWC. `regions` has corners and pitches, and `numbers` images and samples."""
        height, width, channels = x.shape[1:]
        parts = (channels + block - 1) // block
        for r, part, i, j in parallel(len(y), parts, y.shape[2], y.shape[3]):
            image, down, across = x[numbers[r, 0]], numbers[r, 1], numbers[r, 2]
            first, count = part * block, min(block, channels - part * block)
            totals = np.full(block, zero if averages else -math.inf, zero.dtype)
            for row in range(down):
                is_level, top, bottom, v = _taps(regions[r], 0, i, row, down, height)
                for column in range(across):
                    is_inside, left, right, u = _taps(regions[r], 1, j, column, across, width)
                    for k in range(count):
                        a = b = c = d = zero
                        if is_level and is_inside:
                            at = first + k
                            a = zero.dtype.type(image[top, left, at]) * ((1 - v) * (1 - u))
                            b = zero.dtype.type(image[top, right, at]) * ((1 - v) * u)
                            c = zero.dtype.type(image[bottom, left, at]) * (v * (1 - u))
                            d = zero.dtype.type(image[bottom, right, at]) * (v * u)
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
        pixels = x.transpose(0, 2, 3, 1)
        if xp is np and 8 * y.size > x.size:
            # With so many samples, it pays to have a pixel's channels side by side.
            (pixels := empty(pixels.shape, x.dtype))[...] = x.transpose(0, 2, 3, 1)
        kernel = _kernel(given["mode"] == "avg", _ON_CPU if xp is np else _ON_GPU)
        kernel(pixels, regions, numbers, compute_dtype(x.dtype).type(0), y)
        return y

    return run
