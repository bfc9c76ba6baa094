"""Reading images between their pixels, for every operator that samples."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from opdock_array._numeric import compute_dtype
from opdock_array._table import Array, Namespace

#: Along one axis, a pixel's index and its weight. An index outside the image reads zero.
Tap: TypeAlias = tuple[Array, Array]


def blending_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The narrowest dtype in which values of `dtype` can be mixed without losing them."""
    if dtype.kind == "O":
        raise ValueError("strings cannot be interpolated; use mode='nearest'")
    return np.promote_types(compute_dtype(dtype), np.float32)


def saturate(xp: Namespace, y: Array, dtype: np.dtype[Any]) -> Array:
    """Cast to `dtype`, so that the overshoot of a cubic does not wrap an integer around."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        # The largest 64-bit integers round up, out of range, as floats.
        top = limits.max if float(limits.max) == limits.max else math.nextafter(limits.max, 0)
        y = xp.clip(y, float(limits.min), float(top))
    return y.astype(dtype, copy=False)


def cubic_weight(xp: Namespace, distance: Array, a: float) -> Array:
    """Keys's cubic convolution kernel."""
    d = xp.minimum(xp.abs(distance), 2)
    return xp.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) * (d - 2))


def whole(xp: Namespace, position: Array) -> Array:
    """Whole floats as indices. NaN, which has no integer value, falls outside any image."""
    return xp.where(position == position, position, -(2**31)).astype("int64")


def linear_taps(xp: Namespace, position: Array) -> list[Tap]:
    low = xp.floor(position)
    index, fraction = whole(xp, low), position - low
    return [(index, 1 - fraction), (index + 1, fraction)]


def cubic_taps(xp: Namespace, position: Array, a: float) -> list[Tap]:
    low = xp.floor(position)
    index, fraction = whole(xp, low), position - low
    return [(index + step, cubic_weight(xp, fraction - step, a)) for step in (-1, 0, 1, 2)]


def pixel_rows(xp: Namespace, x: Array) -> Array:
    """(N, C, ...) as one row of channels a pixel, then a row of zeros for whatever is outside."""
    count = x.shape[0] * math.prod(x.shape[2:])
    rows = xp.empty((count + 1, x.shape[1]), dtype=x.dtype)
    rows[:count].reshape(x.shape[0], *x.shape[2:], x.shape[1])[...] = xp.moveaxis(x, 1, -1)
    rows[count] = "" if x.dtype.kind == "O" else 0
    return rows


def read_pixels(
    xp: Namespace, rows: Array, sizes: Sequence[int], image: Array, indices: Sequence[Array]
) -> Array:
    """The rows at `indices`, one array an axis, of each `image`. All these broadcast together."""
    flat, inside = image, image >= 0
    for size, index in zip(sizes, indices, strict=True):
        flat = flat * size + index
        inside = inside & (index >= 0) & (index < size)
    return xp.take(rows, xp.where(inside, flat, rows.shape[0] - 1), axis=0)


def weighted_pixels(
    xp: Namespace, rows: Array, sizes: Sequence[int], image: Array, taps: Sequence[Sequence[Tap]]
) -> Iterator[Array]:
    """The terms of an interpolation: one for each choice of a tap on every axis."""
    for corner in itertools.product(*taps):
        indices, weights = zip(*corner, strict=True)
        term = read_pixels(xp, rows, sizes, image, indices)
        term *= functools.reduce(operator.mul, weights)[..., None]
        yield term


def interpolate(
    xp: Namespace, rows: Array, sizes: Sequence[int], image: Array, taps: Sequence[Sequence[Tap]]
) -> Array:
    return functools.reduce(operator.iadd, weighted_pixels(xp, rows, sizes, image, taps))
