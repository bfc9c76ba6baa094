"""Operators that add a border, crop one, or blank part of a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._arguments import normalize_axes, scalar
from opdock_array._numeric import selected
from opdock_array._table import Array, Namespace, kernel

_MODES = ("constant", "reflect", "edge", "wrap")


def _blank(xp: Namespace, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    return xp.full(shape, "", dtype) if dtype.kind == "O" else xp.zeros(shape, dtype)


def _pad_with_constant(
    xp: Namespace, x: Array, margins: dict[int, tuple[int, int]], value: Array = None
) -> Array:
    shape = list(x.shape)
    source, target = [slice(None)] * x.ndim, [slice(None)] * x.ndim
    for axis, (before, after) in margins.items():
        shape[axis] += before + after
        skipped, offset = max(-before, 0), max(before, 0)
        kept = max(x.shape[axis] - skipped - max(-after, 0), 0)
        source[axis], target[axis] = slice(skipped, skipped + kept), slice(offset, offset + kept)
    check_allocation(xp, shape, x.itemsize)
    if value is None:
        y = _blank(xp, shape, x.dtype)
    else:
        y = xp.empty(shape, x.dtype)
        y[...] = value.reshape(())
    y[tuple(target)] = x[tuple(source)]
    return y


def _pad_with_copies(
    xp: Namespace, x: Array, axis: int, before: int, after: int, mode: str
) -> Array:
    """Pad with copies of the input's own elements.

    Negative margins crop first, so that what is cropped is never copied into the border.
    """
    skipped = max(-before, 0)
    kept = x.shape[axis] - skipped - max(-after, 0)
    length = max(before, 0) + kept + max(after, 0)
    check_allocation(xp, [*x.shape[:axis], length, *x.shape[axis + 1 :]], x.itemsize)
    check_allocation(xp, [length], 24, "the index of the padded axis")
    positions = xp.arange(-max(before, 0), kept + max(after, 0))
    if kept <= 0 and positions.size:
        raise ValueError(f"axis {axis} has nothing left to copy from: use mode 'constant'")
    if mode == "edge" or kept <= 1:
        positions = xp.clip(positions, 0, kept - 1)
    elif mode == "wrap":
        positions %= kept
    else:
        positions = kept - 1 - xp.abs(positions % (2 * kept - 2) - (kept - 1))
    return x.take(positions + skipped, axis)


@kernel("Pad")
def pad(
    xp: Namespace, x: Array, pads: Array, value: Array = None, axes: Array = None, *, mode: str
) -> Array:
    if mode not in _MODES:
        raise ValueError(f"mode {mode!r} is unknown: use one of {', '.join(_MODES)}")
    chosen = range(x.ndim) if axes is None else normalize_axes(axes.ravel().tolist(), x.ndim)
    widths, count = pads.ravel().tolist(), len(chosen)
    if len(widths) != 2 * count:
        raise ValueError(f"pads is {widths}: give {count} starts and then {count} ends")
    margins = {}
    for axis, before, after in zip(chosen, widths[:count], widths[count:], strict=True):
        if x.shape[axis] + before + after < 0:
            raise ValueError(f"pads {widths} remove more than axis {axis} has: crop less")
        if before or after:
            margins[axis] = before, after
    if mode != "constant":
        for axis, (before, after) in margins.items():
            x = _pad_with_copies(xp, x, axis, before, after, mode)
        return x
    if value is not None and value.size != 1:
        raise ValueError(f"constant_value has shape {value.shape}: pass a scalar")
    return _pad_with_constant(xp, x, margins, value) if margins else x


@kernel("CenterCropPad")
def center_crop_pad(xp: Namespace, x: Array, shape: Array, *, axes: list[int] | None) -> Array:
    chosen = range(x.ndim) if axes is None else normalize_axes(axes, x.ndim)
    sizes = shape.ravel().tolist()
    if len(sizes) != len(chosen) or min(sizes, default=0) < 0:
        raise ValueError(f"shape is {sizes}: give a size of 0 or more for {len(chosen)} axes")
    margins = {}
    for axis, size in zip(chosen, sizes, strict=True):
        growth = size - x.shape[axis]
        before = int(growth / 2)
        margins[axis] = before, growth - before
    return _pad_with_constant(xp, x, margins) if margins else x


@kernel("Trilu")
def triangle(xp: Namespace, x: Array, k: Array = None, *, upper: int) -> Array:
    if x.ndim < 2:
        raise ValueError(f"the input has shape {x.shape}: pass a matrix, or a stack of them")
    rows, columns = x.shape[-2:]
    offset = 0 if k is None else min(max(scalar("k", k), -rows), columns)
    column, diagonal = xp.arange(columns), xp.arange(offset, rows + offset)[:, None]
    kept = column >= diagonal if upper else column <= diagonal
    return selected(xp, kept, x, _blank(xp, (), x.dtype))
