"""Operators that read an image at positions which are themselves data."""

import math

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._interpolation import (
    Tap,
    blending_dtype,
    cubic_taps,
    interpolate,
    linear_taps,
    pixel_rows,
    read_pixels,
    saturate,
    whole,
)
from opdock_array._numeric import multiplied, widen
from opdock_array._ops.convolution import add_bias, check_filters, check_kernel_shape
from opdock_array._table import Array, Namespace, kernel
from opdock_array._windows import Sweep, blocks, plan_sweeps, spatial_shape

# The second spellings are those of opset 16.
_MODES = {
    "nearest": "nearest",
    "linear": "linear",
    "cubic": "cubic",
    "bilinear": "linear",
    "bicubic": "cubic",
}
# This far outside an image, not even a cubic touches it.
MARGIN = 3


def _grid_taps(
    xp: Namespace, coordinate: Array, size: int, align_corners: int, mode: str, padding_mode: str
) -> list[Tap]:
    if align_corners:
        position = (coordinate + 1) / 2 * (size - 1)
    else:
        position = ((coordinate + 1) * size - 1) / 2
    # The mirrors stand on the outer pixels' centres if corners are aligned, else on their edges.
    period = max(2 * size - 2, 1) if align_corners else 2 * size
    if padding_mode == "reflection":
        position = xp.fmod(position, period)
    else:
        position = xp.clip(position, -MARGIN, size + MARGIN)

    if mode == "nearest":
        taps: list[Tap] = [(whole(xp, xp.rint(position)), None)]
    else:
        taps = linear_taps(xp, position) if mode == "linear" else cubic_taps(xp, position, -0.75)

    if padding_mode == "border":
        return [(xp.clip(index, 0, size - 1), weight) for index, weight in taps]
    if padding_mode == "reflection":
        mirror = period if align_corners else period - 1
        return [(xp.minimum(index % period, mirror - index % period), w) for index, w in taps]
    return taps


def grid_mode(x: Array, grid: Array, mode: str, padding_mode: str) -> str:
    """Check the arguments of GridSample, and return the newest spelling of its mode."""
    if mode not in _MODES:
        raise ValueError(f"mode is {mode!r}; use nearest, linear or cubic")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"padding_mode is {padding_mode!r}; use zeros, border or reflection")
    sizes = spatial_shape(x)
    if grid.ndim != x.ndim or grid.shape[0] != x.shape[0] or grid.shape[-1] != len(sizes):
        raise ValueError(
            f"the grid has shape {grid.shape}; for X of shape {x.shape} it must have rank "
            f"{x.ndim}, start with {x.shape[0]} and end with {len(sizes)}"
        )
    return _MODES[mode]


@kernel("GridSample")
def grid_sample(
    xp: Namespace, x: Array, grid: Array, *, align_corners: int, mode: str, padding_mode: str
) -> Array:
    mode, sizes = grid_mode(x, grid, mode, padding_mode), x.shape[2:]
    rows = pixel_rows(xp, x if mode == "nearest" else x.astype(blending_dtype(x.dtype), copy=False))
    y = xp.empty((*x.shape[:2], *grid.shape[1:-1]), dtype=x.dtype)
    images = xp.arange(x.shape[0], dtype="int64").reshape(x.shape[0], *[1] * len(sizes))
    for box in blocks(grid.shape[:-1], x.shape[1]):
        # The grid lists its coordinates from the innermost axis outwards.
        taps = [
            _grid_taps(xp, widen(grid[(*box, -1 - axis)]), size, align_corners, mode, padding_mode)
            for axis, size in enumerate(sizes)
        ]
        if mode == "nearest":
            part = read_pixels(xp, rows, sizes, images[box[0]], [tap[0][0] for tap in taps])
        else:
            part = saturate(xp, interpolate(xp, rows, sizes, images[box[0]], taps), x.dtype)
        y[(box[0], slice(None), *box[1:])] = xp.moveaxis(part, -1, 1)
    return y


@kernel("AffineGrid")
def affine_grid(xp: Namespace, theta: Array, size: Array, *, align_corners: int) -> Array:
    shape = size.reshape(-1).tolist()
    sizes, rank = shape[2:], len(shape) - 2
    if rank not in (2, 3) or min(shape) < 0:
        raise ValueError(f"size is {shape}; it must be (N, C, H, W) or (N, C, D, H, W)")
    if theta.shape != (shape[0], rank, rank + 1):
        raise ValueError(
            f"theta has shape {theta.shape}; size {shape} needs {(shape[0], rank, rank + 1)}"
        )
    check_allocation(xp, [shape[0], *sizes, rank], 2 * theta.itemsize)
    wide = widen(theta).reshape(shape[0], *[1] * rank, rank, rank + 1)
    grid = wide[..., rank]
    for axis, length in enumerate(sizes):
        if align_corners:
            centres = np.linspace(-1, 1, length)
        else:
            centres = (2 * np.arange(length) + 1) / length - 1
        centres = centres.astype(wide.dtype).reshape(length, *[1] * (rank - axis))
        grid = grid + xp.asarray(centres) * wide[..., rank - 1 - axis]
    return grid.astype(theta.dtype, copy=False)


def _resting_positions(sweeps: list[Sweep], axis: int, steps: slice) -> Array:
    """Where the taps lie along `axis` before their offsets, as (all taps, *steps) to broadcast."""
    sweep = sweeps[axis]
    taps = np.indices([each.taps for each in sweeps])[axis].reshape(-1, 1) * sweep.dilation
    positions = taps + np.arange(sweep.steps)[steps] * sweep.stride - sweep.before
    return positions.reshape(len(taps), *(-1 if at == axis else 1 for at in range(len(sweeps))))


@kernel("DeformConv")
def deform_conv(
    xp: Namespace,
    x: Array,
    w: Array,
    offset: Array,
    b: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: list[int] | None,
    group: int,
    kernel_shape: list[int] | None,
    offset_group: int,
    pads: list[int] | None,
    strides: list[int] | None,
) -> Array:
    sizes = spatial_shape(x)
    check_filters(x, w, group)
    check_kernel_shape(w, kernel_shape)
    batch, channels, maps, rank = x.shape[0], x.shape[1], w.shape[0], len(sizes)
    if offset_group < 1 or channels % offset_group:
        raise ValueError(f"offset_group is {offset_group}; it must divide the {channels} channels")
    sweeps = plan_sweeps(sizes, w.shape[2:], dilations=dilations, pads=pads, strides=strides)
    steps, area, depth = [s.steps for s in sweeps], math.prod(w.shape[2:]), math.prod(w.shape[1:])
    for name, given, width in (("offset", offset, rank), ("mask", mask, 1)):
        needed = (batch, offset_group * area * width, *steps)
        if given is not None and given.shape != needed:
            raise ValueError(f"{name} has shape {given.shape}; it must be {needed}")

    # Channels that share their offsets are sampled together, as one image.
    rows = pixel_rows(xp, widen(x).reshape(batch * offset_group, channels // offset_group, *sizes))
    images = xp.arange(batch * offset_group, dtype="int64")
    images = images.reshape(batch, offset_group, *[1] * (rank + 1))
    offset = offset.reshape(batch, offset_group, area, rank, *steps)
    filters = widen(w).reshape(group, maps // group, depth)
    y = xp.empty((batch, maps, *steps), dtype=rows.dtype)
    for box in blocks((batch, *steps), channels * area):
        where = (box[0], ..., *box[1:])
        taps = []
        for axis, size in enumerate(sizes):
            resting = _resting_positions(sweeps, axis, box[1 + axis]).astype(rows.dtype)
            position = widen(offset[:, :, :, axis][where]) + xp.asarray(resting)
            taps.append(linear_taps(xp, xp.clip(position, -MARGIN, size + MARGIN)))
        samples = interpolate(xp, rows, sizes, images[box[0]], taps)
        if mask is not None:
            samples *= widen(mask[where]).reshape(*samples.shape[:-1], 1)
        count, _, *part = y[where].shape
        columns = xp.moveaxis(samples, -1, 2).reshape(count, group, depth, math.prod(part))
        y[where] = multiplied(filters, columns).reshape(count, maps, *part)
    return add_bias(y, b).astype(x.dtype, copy=False)
