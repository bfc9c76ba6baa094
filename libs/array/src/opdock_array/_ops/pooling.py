"""Pooling over sliding windows and over whole images."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock_array._bounds import checked_indices
from opdock_array._numeric import summed, widen
from opdock_array._room import check_allocation
from opdock_array._table import Array, Namespace, kernel
from opdock_array._windows import (
    Sweep,
    explicit_pads,
    pad_to_reach,
    per_axis,
    plan_sweeps,
    spatial_shape,
    window_view,
)

_PAIRWISE = {"max": "maximum", "sum": "add"}


def _pool(xp: Namespace, padded: Array, sweeps: Sequence[Sweep], reduction: str) -> Array:
    """The "max" or the "sum" of every window."""
    if math.prod(s.steps for s in sweeps) < math.prod(s.taps for s in sweeps):
        taps = tuple(range(2, padded.ndim))
        return getattr(xp, reduction)(window_view(xp, padded, sweeps), axis=taps)
    # Both reductions are separable: a k by k window costs 2k passes, not k * k.
    y = padded
    for axis, sweep in enumerate(sweeps, 2):
        span = (sweep.steps - 1) * sweep.stride + 1
        starts = range(0, sweep.taps * sweep.dilation, sweep.dilation)
        parts = (y[(*[slice(None)] * axis, slice(at, at + span, sweep.stride))] for at in starts)
        y = functools.reduce(getattr(xp, _PAIRWISE[reduction]), parts)
    return y


def _lowest(x: Array) -> float:
    return -math.inf if x.dtype.kind == "f" else int(np.iinfo(x.dtype).min)


def _locate_maxima(
    xp: Namespace, padded: Array, maxima: Array, sweeps: Sequence[Sweep], storage_order: int
) -> Array:
    """The flat index in the input of the first element of each window that is its maximum."""
    sizes = [sweep.size for sweep in sweeps]
    area = math.prod(sizes)
    places = xp.arange(area, dtype="int64")
    places = places.reshape(sizes[::-1]).T if storage_order else places.reshape(sizes)
    places = window_view(xp, pad_to_reach(xp, places, sweeps, -1), sweeps)
    values = window_view(xp, padded, sweeps)
    found = xp.full(maxima.shape, -1, dtype="int64")
    for tap in itertools.product(*(reversed(range(sweep.taps)) for sweep in sweeps)):
        value, place = values[(slice(None), slice(None), *tap)], places[tap]
        # Padding can tie with an input of the lowest value, but has no index.
        found = xp.where(((value == maxima) | (value != value)) & (place >= 0), place, found)
    images = xp.arange(math.prod(maxima.shape[:2]), dtype="int64") * area
    return xp.where(found < 0, found, found + images.reshape(*maxima.shape[:2], *[1] * len(sizes)))


@kernel("MaxPool")
def max_pool(
    xp: Namespace,
    x: Array,
    *,
    auto_pad: str,
    ceil_mode: int,
    dilations: list[int] | None,
    kernel_shape: list[int],
    pads: list[int] | None,
    storage_order: int,
    strides: list[int] | None,
    ctx: Any,
) -> tuple[Array, Array | None]:
    sweeps = plan_sweeps(
        spatial_shape(x),
        kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        pads=pads,
        strides=strides,
    )
    wide = widen(x)
    padded = pad_to_reach(xp, wide, sweeps, _lowest(wide))
    y = _pool(xp, padded, sweeps, "max")
    indices = _locate_maxima(xp, padded, y, sweeps, storage_order) if any(ctx.wanted[1:]) else None
    return y.astype(x.dtype, copy=False), indices


def _window_counts(sweeps: Sequence[Sweep], include_pad: int) -> Array:
    """How many elements each window averages. What ceil_mode adds past the pads never counts."""
    counts = np.ones((), dtype=np.int64)
    for sweep in sweeps:
        low, high = (-sweep.before, sweep.size + sweep.after) if include_pad else (0, sweep.size)
        starts = np.arange(sweep.steps) * sweep.stride - sweep.before
        first, stop = (
            np.clip(-((starts - edge) // sweep.dilation), 0, sweep.taps) for edge in (low, high)
        )
        counts = counts[..., None] * (stop - first)
    return np.maximum(counts, 1)


@kernel("AveragePool")
def average_pool(
    xp: Namespace,
    x: Array,
    *,
    auto_pad: str,
    ceil_mode: int,
    count_include_pad: int,
    dilations: list[int] | None,
    kernel_shape: list[int],
    pads: list[int] | None,
    strides: list[int] | None,
) -> Array:
    sweeps = plan_sweeps(
        spatial_shape(x),
        kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        pads=pads,
        strides=strides,
    )
    sums = _pool(xp, pad_to_reach(xp, widen(x), sweeps), sweeps, "sum")
    counts = xp.asarray(_window_counts(sweeps, count_include_pad).astype(sums.dtype))
    return (sums / counts).astype(x.dtype, copy=False)


def _powers(xp: Namespace, x: Array, p: float) -> Array:
    if p <= 0:
        raise ValueError(f"p is {p}; it must be positive")
    return xp.abs(widen(x)) ** p


@kernel("LpPool")
def lp_pool(
    xp: Namespace,
    x: Array,
    *,
    auto_pad: str,
    ceil_mode: int,
    dilations: list[int] | None,
    kernel_shape: list[int],
    p: float,
    pads: list[int] | None,
    strides: list[int] | None,
) -> Array:
    sweeps = plan_sweeps(
        spatial_shape(x),
        kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        pads=pads,
        strides=strides,
    )
    sums = _pool(xp, pad_to_reach(xp, _powers(xp, x, p), sweeps), sweeps, "sum")
    return (sums ** (1 / p)).astype(x.dtype, copy=False)


def _image_axes(x: Array) -> tuple[int, ...]:
    if x.ndim < 2:
        raise ValueError(f"the input has shape {x.shape}; give it a batch and a channel axis")
    return tuple(range(2, x.ndim))


@kernel("GlobalAveragePool")
def global_average_pool(xp: Namespace, x: Array) -> Array:
    sums = summed(xp, widen(x), _image_axes(x))
    return (sums / math.prod(x.shape[2:])).astype(x.dtype, copy=False)


@kernel("GlobalMaxPool")
def global_max_pool(xp: Namespace, x: Array) -> Array:
    axes = _image_axes(x)
    if x.size == 0:
        return xp.full((*x.shape[:2], *[1] * len(axes)), -math.inf, dtype=x.dtype)
    return xp.max(widen(x), axis=axes, keepdims=True).astype(x.dtype, copy=False)


@kernel("GlobalLpPool")
def global_lp_pool(xp: Namespace, x: Array, *, p: float) -> Array:
    sums = summed(xp, _powers(xp, x, p), _image_axes(x))
    return (sums ** (1 / p)).astype(x.dtype, copy=False)


@kernel("MaxUnpool")
def max_unpool(
    xp: Namespace,
    x: Array,
    indices: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: list[int],
    pads: list[int] | None,
    strides: list[int] | None,
) -> Array:
    sizes = spatial_shape(x)
    if indices.shape != x.shape:
        raise ValueError(f"the indices have shape {indices.shape}; it must be that of X, {x.shape}")
    if output_shape is None:
        shape = list(x.shape[:2])
        for size, taps, stride, padding in zip(
            sizes,
            per_axis("kernel_shape", kernel_shape, len(sizes), 1),
            per_axis("strides", strides, len(sizes), 1),
            explicit_pads("NOTSET", pads, len(sizes)),
            strict=True,
        ):
            shape.append((size - 1) * stride + taps - sum(padding))
    else:
        shape = output_shape.reshape(-1).tolist()
    if len(shape) != x.ndim or min(shape) < 0:
        raise ValueError(f"the output would have shape {shape}; it needs {x.ndim} sizes, none < 0")
    check_allocation(xp, shape, x.itemsize)
    y = xp.zeros(math.prod(shape), dtype=x.dtype)
    y[checked_indices(xp, indices, y.size, "MaxUnpool", from_end=False)] = x
    return y.reshape(shape)
