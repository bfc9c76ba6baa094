"""Pooling over sliding windows and over whole images."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._bounds import checked_indices
from opdock_array._numeric import summed, widen
from opdock_array._table import Array, Namespace, kernel
from opdock_array._window_reductions import window_maxima, window_sums
from opdock_array._windows import (
    Sweep,
    explicit_pads,
    per_axis,
    plan_sweeps,
    spatial_shape,
)


def _flat_indices(xp: Namespace, places: Array, sizes: Sequence[int], storage_order: int) -> Array:
    """Turn row-major indices within each image into indices in the whole input. -1 stays."""
    found, rest = places, places
    if storage_order:
        found = xp.zeros_like(places)
        for size in map(max, reversed(sizes), itertools.repeat(1)):
            found, rest = found * size + rest % size, rest // size
    images = xp.arange(math.prod(places.shape[:2]), dtype="int64") * math.prod(sizes)
    return xp.where(places < 0, -1, found + images.reshape(*places.shape[:2], *[1] * len(sizes)))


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
    y, places = window_maxima(xp, widen(x), sweeps, locate=any(ctx.wanted[1:]))
    indices = None if places is None else _flat_indices(xp, places, x.shape[2:], storage_order)
    return y.astype(x.dtype, copy=False), indices


def _window_counts(sweeps: Sequence[Sweep], include_pad: int) -> Array:
    """How many elements each window averages. What ceil_mode adds past the pads never counts."""
    counts = np.ones(())
    for sweep in sweeps:
        low, high = (-sweep.before, sweep.size + sweep.after) if include_pad else (0, sweep.size)
        _, along_axis = sweep.taps_within(range(sweep.steps), low, high)
        counts = counts[..., None] * along_axis.astype(float)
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
    sums = window_sums(xp, widen(x), sweeps)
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
    sums = window_sums(xp, _powers(xp, x, p), sweeps)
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
