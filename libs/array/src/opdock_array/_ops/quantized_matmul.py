"""Matmuls and convolutions of quantised tensors.

NumPy multiplies integer matrices in a plain loop. These kernels use BLAS in float32 instead, on
slices of the summed axis so short that every partial sum is an integer that float32 holds exactly.
"""

import math
from typing import Any

import numpy as np

from opdock_array._ops.convolution import check_filters, check_kernel_shape, convolve
from opdock_array._ops.linear_algebra import batched_matmul
from opdock_array._ops.quantization import as_float32, encode, holds_integers
from opdock_array._table import Array, Namespace, kernel
from opdock_array._windows import spatial_shape

_EXACT_IN_FLOAT32 = 2**24
_MATMUL_TERMS = _EXACT_IN_FLOAT32 // (256 * 128)
_CONV_TERMS = _EXACT_IN_FLOAT32 // (255 * 255)


def _per_row(name: str, values: Array, a: Array) -> Array:
    if values.size == 1:
        return values.reshape(())
    rows = values.reshape(-1, 1) if values.ndim == 1 else values
    if a.ndim < 2 or rows.shape[-2:] != (a.shape[-2], 1):
        raise ValueError(
            f"{name} has shape {values.shape}: give a scalar, or one for each row of {a.shape}"
        )
    return rows


def _per_column(name: str, values: Array, b: Array) -> Array:
    if values.size == 1:
        return values.reshape(())
    columns = values.reshape(1, -1) if values.ndim == 1 else values
    if b.ndim < 2 or columns.shape[-2:] != (1, b.shape[-1]):
        raise ValueError(
            f"{name} has shape {values.shape}: give a scalar, or one for each column of {b.shape}"
        )
    return columns


def _as_matrices(a: Array, b: Array) -> tuple[Array, Array, tuple[int, ...]]:
    """Promote vectors as `matmul` does, and name the axes of the product that this adds."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape}: inner sizes must agree")
    added = (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)
    return a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b, added


def _integer_matmul(a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
    depth = a.shape[-1]
    left, right = a.astype(np.float32), b.astype(np.float32)
    if a_zero is not None:
        a_zero = _per_row("a_zero_point", a_zero, a)
        left = left - a_zero.astype(np.float32)
    # B is centred on its type, not on its zero point: that halves its range, so doubles the slices.
    centre = 128 if b.dtype == np.uint8 else 0
    if centre:
        right -= centre

    def part(start: int) -> Array:
        terms = slice(start, start + _MATMUL_TERMS)
        return batched_matmul(left[..., terms], right[..., terms, :]).astype(np.int32)

    total = part(0)
    for start in range(_MATMUL_TERMS, depth, _MATMUL_TERMS):
        total += part(start)
    if b_zero is None and not centre:
        return total
    row_sums = a.sum(axis=-1, dtype=np.int32, keepdims=True)
    if a_zero is not None:
        row_sums = row_sums - depth * a_zero.astype(np.int32)
    zero = 0 if b_zero is None else _per_column("b_zero_point", b_zero, b).astype(np.int32)
    total += row_sums * (centre - zero)
    return total


@kernel("MatMulInteger")
def matmul_integer(
    xp: Namespace,
    a: Array,
    b: Array,
    a_zero_point: Array | None = None,
    b_zero_point: Array | None = None,
) -> Array:
    a, b, added = _as_matrices(a, b)
    return _integer_matmul(a, b, a_zero_point, b_zero_point).squeeze(added)


@kernel("QLinearMatMul")
def qlinear_matmul(
    xp: Namespace,
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
) -> Array:
    a, b, added = _as_matrices(a, b)
    if holds_integers(a.dtype) and holds_integers(b.dtype):
        total = _integer_matmul(a, b, a_zero_point, b_zero_point).astype(np.float32)
    else:
        total = batched_matmul(
            as_float32(xp, a) - _per_row("a_zero_point", as_float32(xp, a_zero_point), a),
            as_float32(xp, b) - _per_column("b_zero_point", as_float32(xp, b_zero_point), b),
        )
    total *= (
        _per_row("a_scale", as_float32(xp, a_scale), a)
        * _per_column("b_scale", as_float32(xp, b_scale), b)
        / _per_column("y_scale", as_float32(xp, y_scale), b)
    )
    zero_point = _per_column("y_zero_point", as_float32(xp, y_zero_point), b)
    return encode(xp, total, zero_point, y_zero_point.dtype).squeeze(added)


def _per_channel(name: str, values: Array, channels: int, trailing_axes: int) -> Array:
    if values.size not in (1, channels):
        choice = f", or one for each of the {channels} output channels" * (channels != 1)
        raise ValueError(f"{name} has shape {values.shape}: give a scalar{choice}")
    return values.reshape((values.size,) + (1,) * trailing_axes)


def _integer_convolution(
    xp: Namespace,
    x: Array,
    w: Array,
    x_zero: Array | None,
    w_zero: Array | None,
    kernel_shape: list[int] | None,
    **geometry: Any,
) -> Array:
    group, sizes = geometry["group"], spatial_shape(x)
    check_filters(x, w, group)
    check_kernel_shape(w, kernel_shape)
    channels, step = w.shape[1], _CONV_TERMS // max(math.prod(w.shape[2:]), 1)
    # A window too large for even one channel to be exact in float32 needs float64.
    dtype, step = (np.float32, step) if step else (np.float64, max(channels, 1))
    # Centring comes first, so that padding stands for the zero point.
    x, w = x.astype(dtype), w.astype(dtype)
    if x_zero is not None:
        x -= _per_channel("x_zero_point", x_zero, 1, 0).astype(dtype)
    if w_zero is not None:
        w -= _per_channel("w_zero_point", w_zero, w.shape[0], w.ndim - 1).astype(dtype)
    grouped = x.reshape(x.shape[0], group, channels, *sizes)

    def part(start: int) -> Array:
        weights = w[:, start : start + step]
        image = grouped[:, :, start : start + step]
        image = image.reshape(x.shape[0], group * weights.shape[1], *sizes)
        sums = convolve(xp, image, weights, **geometry)
        return (sums if dtype is np.float32 else sums.astype(np.int64)).astype(np.int32)

    total = part(0)
    for start in range(step, channels, step):
        total += part(start)
    return total


@kernel("ConvInteger")
def conv_integer(
    xp: Namespace,
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    *,
    auto_pad: str,
    dilations: list[int] | None,
    group: int,
    kernel_shape: list[int] | None,
    pads: list[int] | None,
    strides: list[int] | None,
) -> Array:
    geometry = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    return _integer_convolution(
        xp, x, w, x_zero_point, w_zero_point, kernel_shape, group=group, **geometry
    )


@kernel("QLinearConv")
def qlinear_conv(
    xp: Namespace,
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    w: Array,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Array | None = None,
    *,
    auto_pad: str,
    dilations: list[int] | None,
    group: int,
    kernel_shape: list[int] | None,
    pads: list[int] | None,
    strides: list[int] | None,
) -> Array:
    geometry = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    total = _integer_convolution(
        xp, x, w, x_zero_point, w_zero_point, kernel_shape, group=group, **geometry
    )
    channels, spatial = w.shape[0], w.ndim - 2
    if bias is not None:
        total += _per_channel("B", bias, channels, spatial)
    multiplier = (
        _per_channel("x_scale", x_scale, 1, spatial)
        * _per_channel("w_scale", w_scale, channels, spatial)
        / _per_channel("y_scale", y_scale, channels, spatial)
    )
    zero_point = _per_channel("y_zero_point", y_zero_point, channels, spatial).astype(np.float32)
    return encode(xp, total.astype(np.float32) * multiplier, zero_point, y_zero_point.dtype)
