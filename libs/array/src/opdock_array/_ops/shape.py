"""Operators that read a shape or rearrange elements. Most return views."""

import itertools
import math
from typing import Any

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._arguments import normalize_axes, normalize_axis
from opdock_array._table import Array, Namespace, kernel


@kernel("Identity")
def identity(xp: Namespace, x: Any = None) -> Any:
    return x


@kernel("Shape")
def shape_of(xp: Namespace, x: Array, *, start: int, end: int | None) -> Array:
    return xp.array(x.shape[start:end], np.int64)


@kernel("Size")
def size_of(xp: Namespace, x: Array) -> Array:
    return xp.array(x.size, np.int64)


@kernel("Reshape")
def reshape(xp: Namespace, x: Array, shape: Array, *, allowzero: int) -> Array:
    sizes = shape.ravel().tolist()
    try:
        if min(sizes, default=0) < -1:
            raise ValueError
        if 0 in sizes and not allowzero:
            sizes = _copy_sizes(x.shape, sizes)
        return x.reshape(sizes)
    except (ValueError, IndexError):
        zero = "" if allowzero else ", 0 to copy a size of the input"
        raise ValueError(
            f"shape {x.shape} cannot become {shape.tolist()}: keep the {x.size} elements{zero}, "
            "and use -1 for at most one size that follows from the rest"
        ) from None


def _copy_sizes(source: tuple[int, ...], sizes: list[int]) -> list[int]:
    filled = [size or source[axis] for axis, size in enumerate(sizes)]
    if 0 in filled and sizes.count(-1) == 1:
        # Copied sizes cancel, so [0, -1] flattens an empty batch as it does any other.
        rest = math.prod(size for axis, size in enumerate(source) if sizes[axis : axis + 1] != [0])
        missing, spare = divmod(rest, math.prod(size for size in sizes if size > 0))
        if not spare:
            filled[sizes.index(-1)] = missing
    return filled


@kernel("Flatten")
def flatten(xp: Namespace, x: Array, *, axis: int) -> Array:
    if not -x.ndim <= axis <= x.ndim:
        raise ValueError(f"axis {axis} is out of range: use one from {-x.ndim} to {x.ndim}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel("Squeeze")
def squeeze(xp: Namespace, x: Array, axes: Array = None) -> Array:
    if axes is None:
        return x.squeeze()
    chosen = {normalize_axis(axis, x.ndim) for axis in axes.ravel().tolist()}
    for axis in chosen:
        if x.shape[axis] != 1:
            raise ValueError(f"axis {axis} has size {x.shape[axis]}: name only axes of size 1")
    return x.squeeze(tuple(chosen))


@kernel("Unsqueeze")
def unsqueeze(xp: Namespace, x: Array, axes: Array) -> Array:
    sizes = list(x.shape)
    for axis in sorted(normalize_axes(axes.ravel().tolist(), x.ndim + axes.size)):
        sizes.insert(axis, 1)
    return x.reshape(sizes)


@kernel("Transpose")
def transpose(xp: Namespace, x: Array, *, perm: list[int] | None) -> Array:
    if perm is None:
        return x.T
    try:
        return x.transpose(perm)
    except ValueError:
        raise ValueError(f"perm is {perm}: it must name each of {x.ndim} axes once") from None


@kernel("Expand")
def expand(xp: Namespace, x: Array, shape: Array) -> Array:
    sizes = tuple(shape.ravel().tolist())
    if sizes == x.shape:
        return x
    if min(sizes, default=0) >= 0:
        check_allocation(xp, sizes, 1)
    try:
        y = xp.broadcast_to(x, np.broadcast_shapes(x.shape, sizes))
    except ValueError:
        raise ValueError(
            f"shape {x.shape} does not broadcast with {list(sizes)}: "
            "counted from the end, each pair of sizes must be equal, or one of them 1"
        ) from None
    check_allocation(xp, y.shape, y.itemsize)
    return y


@kernel("Tile")
def tile(xp: Namespace, x: Array, repeats: Array) -> Array:
    counts = repeats.ravel().tolist()
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise ValueError(f"repeats is {counts}: give a count of 0 or more for all {x.ndim} axes")
    check_allocation(xp, [n * (k or 1) for n, k in zip(x.shape, counts, strict=True)], x.itemsize)
    return xp.tile(x, tuple(counts)) if counts else x


@kernel("Concat")
def concat(xp: Namespace, *xs: Array, axis: int) -> Array:
    return xp.concatenate(xs, normalize_axis(axis, xs[0].ndim))


@kernel("Split")
def split(
    xp: Namespace, x: Array, sizes: Array = None, *, axis: int, num_outputs: int | None, ctx: Any
) -> tuple[Array, ...]:
    axis = normalize_axis(axis, x.ndim)
    total = x.shape[axis]
    if sizes is None:
        count = len(ctx.wanted) if num_outputs is None else num_outputs
        if count < 1:
            raise ValueError(f"num_outputs is {count}: ask for at least one")
        check_allocation(np, [count], 128, "the list of parts")
        lengths = [-(-total // count)] * count
    else:
        lengths = sizes.ravel().tolist()
        if sum(lengths) != total or min(lengths, default=0) < 0:
            raise ValueError(f"split is {lengths}: give sizes of 0 or more that add up to {total}")
    if len(lengths) < len(ctx.wanted):
        raise ValueError(f"{len(ctx.wanted)} outputs need as many parts, not {len(lengths)}")
    before = (slice(None),) * axis
    edges = itertools.accumulate(lengths, initial=0)
    return tuple([x[(*before, slice(*span))] for span in itertools.pairwise(edges)])


@kernel("Slice")
def strided_slice(
    xp: Namespace, x: Array, starts: Array, ends: Array, axes: Array = None, steps: Array = None
) -> Array:
    count = starts.size
    chosen = normalize_axes(range(count) if axes is None else axes.ravel().tolist(), x.ndim)
    strides = [1] * count if steps is None else steps.ravel().tolist()
    if not count == ends.size == len(chosen) == len(strides):
        raise ValueError("starts, ends, axes and steps differ in length: give one of each per axis")
    index = [slice(None)] * x.ndim
    spans = zip(chosen, starts.ravel().tolist(), ends.ravel().tolist(), strides, strict=True)
    for axis, start, end, step in spans:
        if step == 0:
            raise ValueError(f"the step on axis {axis} is 0: use a positive or negative one")
        # Python clamps as ONNX does, but for a start before the first element, stepping backwards.
        size = x.shape[axis]
        index[axis] = slice(max(start, -size), end, max(step, -size - 1))
    return x[(*index, ...)]


def _check_blocks(x: Array, blocksize: int, mode: str) -> None:
    if x.ndim != 4:
        raise ValueError(f"the input has shape {x.shape}: it must be [N, C, H, W]")
    if blocksize < 1:
        raise ValueError(f"blocksize is {blocksize}: use 1 or more")
    if mode not in ("DCR", "CRD"):
        raise ValueError(f"mode {mode!r} is unknown: use 'DCR' or 'CRD'")


@kernel("DepthToSpace")
def depth_to_space(xp: Namespace, x: Array, *, blocksize: int, mode: str) -> Array:
    _check_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    depth, spare = divmod(channels, blocksize**2)
    if spare:
        raise ValueError(f"there are {channels} channels: pass a multiple of {blocksize**2}")
    if mode == "DCR":
        x = x.reshape(batch, blocksize, blocksize, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, depth, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, depth, height * blocksize, width * blocksize)


@kernel("SpaceToDepth")
def space_to_depth(xp: Namespace, x: Array, *, blocksize: int, mode: str) -> Array:
    _check_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    if height % blocksize or width % blocksize:
        raise ValueError(f"the image is {height} by {width}: pass multiples of {blocksize}")
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(batch, channels * blocksize**2, rows, columns)
