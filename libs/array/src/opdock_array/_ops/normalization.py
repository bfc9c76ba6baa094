"""Normalisation layers. Narrow floats are computed in float32, and rounded once at the end."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock_array._arguments import normalize_axis
from opdock_array._numeric import compute_dtype, summed, widen
from opdock_array._table import Array, Namespace, kernel
from opdock_core import dtype_from_code


def _mean(xp: Namespace, x: Array, axes: Sequence[int]) -> Array:
    # xp.mean would warn about an empty axis.
    return summed(xp, x, axes) / math.prod(x.shape[axis] for axis in axes)


def _moments(xp: Namespace, x: Array, axes: Sequence[int]) -> tuple[Array, Array, Array]:
    """A new array of x less its mean, the mean, and the variance."""
    mean = _mean(xp, x, axes)
    # Centring first keeps the variance of data that lies far from zero.
    centred = x - mean
    # The mean's own rounding would otherwise be all that is left of a row that hardly varies.
    centred -= _mean(xp, centred, axes)
    return centred, mean, _mean(xp, centred * centred, axes)


def _stashed(x: Array, stash_type: int) -> Array:
    """`x` in at least the precision that `stash_type` asks for: float64 is never narrowed."""
    stash = compute_dtype(dtype_from_code(stash_type))
    if stash.kind != "f":
        raise ValueError(f"stash_type is {stash_type}, which means {stash}; name a float type")
    return x.astype(np.promote_types(compute_dtype(x.dtype), stash), copy=False)


def _broadcast_to(name: str, parameter: Array, x: Array) -> Array:
    sizes = zip(reversed(parameter.shape), reversed(x.shape), strict=False)
    if parameter.ndim > x.ndim or any(size not in (1, full) for size, full in sizes):
        raise ValueError(f"{name} has shape {parameter.shape}; it must broadcast to {x.shape}")
    return parameter.astype(x.dtype, copy=False)


def _channels(x: Array) -> int:
    if x.ndim < 2:
        raise ValueError(f"the input has shape {x.shape}; give it a batch and a channel axis")
    return int(x.shape[1])


def _per_channel(name: str, parameter: Array, x: Array) -> Array:
    channels = _channels(x)
    if parameter.shape != (channels,):
        raise ValueError(
            f"{name} has shape {parameter.shape}; it must be ({channels},), one value a channel"
        )
    return parameter.astype(x.dtype, copy=False).reshape(channels, *[1] * (x.ndim - 2))


@kernel("BatchNormalization")
def batch_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    b: Array,
    input_mean: Array,
    input_var: Array,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
    ctx: Any,
) -> tuple[Array, ...]:
    wide = widen(x[:, None] if x.ndim == 1 else x)
    mean = _per_channel("input_mean", input_mean, wide)
    variance = _per_channel("input_var", input_var, wide)
    running = []
    if training_mode:
        y, mean, variance = _moments(xp, wide, (0, *range(2, wide.ndim)))
        for old, new in ((input_mean, mean), (input_var, variance)):
            blend = widen(old) * momentum + new.reshape(old.shape) * (1 - momentum)
            running.append(blend.astype(old.dtype, copy=False))
    elif any(ctx.wanted[1:]):
        raise ValueError("running statistics exist only in training; set training_mode=1")
    else:
        y = wide - mean
    y *= _per_channel("scale", scale, wide) / xp.sqrt(variance + epsilon)
    y += _per_channel("B", b, wide)
    return y.reshape(x.shape).astype(x.dtype, copy=False), *running


@kernel("LayerNormalization")
def layer_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    b: Array | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> tuple[Array, Array, Array]:
    axes = range(normalize_axis(axis, x.ndim), x.ndim)
    y, mean, variance = _moments(xp, _stashed(x, stash_type), axes)
    inverse = 1 / xp.sqrt(variance + epsilon)
    y *= inverse
    y *= _broadcast_to("Scale", scale, y)
    if b is not None:
        y += _broadcast_to("B", b, y)
    stash = dtype_from_code(stash_type)
    return y.astype(x.dtype, copy=False), mean.astype(stash), inverse.astype(stash)


@kernel("RMSNormalization")
def rms_normalization(
    xp: Namespace, x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: int
) -> Array:
    wide = _stashed(x, stash_type)
    axes = range(normalize_axis(axis, x.ndim), x.ndim)
    y = wide / xp.sqrt(_mean(xp, wide * wide, axes) + epsilon)
    y = y.astype(compute_dtype(scale.dtype), copy=False)
    y *= _broadcast_to("scale", scale, y)
    return y.astype(scale.dtype, copy=False)


def _normalize_groups(
    xp: Namespace, x: Array, scale: Array, bias: Array, grouped: tuple[int, int], epsilon: float
) -> Array:
    """Standardise each image's channels, split as `grouped`: (groups, channels in each)."""
    rows = x.reshape(x.shape[0], grouped[0], grouped[1] * math.prod(x.shape[2:]))
    y, _, variance = _moments(xp, rows, (2,))
    y /= xp.sqrt(variance + epsilon)
    y = y.reshape(x.shape)
    y *= _per_channel("scale", scale, y)
    y += _per_channel("the bias", bias, y)
    return y


@kernel("InstanceNormalization")
def instance_normalization(
    xp: Namespace, x: Array, scale: Array, b: Array, *, epsilon: float
) -> Array:
    y = _normalize_groups(xp, widen(x), scale, b, (_channels(x), 1), epsilon)
    return y.astype(x.dtype, copy=False)


@kernel("GroupNormalization")
def group_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    bias: Array,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int,
) -> Array:
    channels = _channels(x)
    if num_groups < 1 or channels % num_groups:
        raise ValueError(f"num_groups is {num_groups}; it must divide the {channels} channels")
    grouped = (num_groups, channels // num_groups)
    y = _normalize_groups(xp, _stashed(x, stash_type), scale, bias, grouped, epsilon)
    return y.astype(x.dtype, copy=False)


@kernel("LpNormalization")
def lp_normalization(xp: Namespace, x: Array, *, axis: int, p: int) -> Array:
    if p not in (1, 2):
        raise ValueError(f"p is {p}; use 1 or 2")
    axis = normalize_axis(axis, x.ndim)
    wide = widen(x)
    norm = summed(xp, xp.abs(wide) if p == 1 else wide * wide, [axis])
    if p == 2:
        norm = xp.sqrt(norm)
    return xp.where(norm == 0, xp.zeros_like(norm), wide / norm).astype(x.dtype, copy=False)


@kernel("LRN")
def lrn(xp: Namespace, x: Array, *, alpha: float, beta: float, bias: float, size: int) -> Array:
    if size < 1:
        raise ValueError(f"size is {size}; it must be at least 1")
    channels = _channels(x)
    wide = widen(x)
    squares = wide * wide
    sums = squares.copy()
    for shift in range(1, min(size // 2 + 1, channels)):
        sums[:, :-shift] += squares[:, shift:]
        # An even region reaches one channel further up than down.
        if shift <= (size - 1) // 2:
            sums[:, shift:] += squares[:, :-shift]
    return (wide / (bias + alpha / size * sums) ** beta).astype(x.dtype, copy=False)


@kernel("MeanVarianceNormalization")
def mean_variance_normalization(
    xp: Namespace, x: Array, *, axes: list[int], epsilon: float
) -> Array:
    reduced = sorted({normalize_axis(axis, x.ndim) for axis in axes}) or range(x.ndim)
    centred, _, variance = _moments(xp, widen(x), reduced)
    return xp.asarray(centred / (xp.sqrt(variance) + epsilon)).astype(x.dtype, copy=False)
