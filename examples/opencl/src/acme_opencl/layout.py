"""The primitives that move or number elements. Shapes, axes and bounds arrive as NumPy arrays."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from acme_opencl.device import Array
from acme_opencl.walking import NUMBERS, Walk, axis_of, broadcast, kernel, launch, strides_of
from opdock_core import Context, Registry

_COPY = "*y = *a;"
_COUNT = "*y = first + (T)get_global_id(0) * step;"
_GATHER = """
    long at = *b < 0 ? *b + length : *b;
    if (at < 0 || at >= length) *bad_index = 1; else *y = a[at * stride];"""


def register(registry: Registry) -> None:
    kernel(registry, "Concat")(concat)
    kernel(registry, "Expand")(expand)
    kernel(registry, "Gather")(gather)
    kernel(registry, "Range", NUMBERS)(count)
    kernel(registry, "Reshape")(reshape)
    kernel(registry, "Slice")(slice_)
    kernel(registry, "Transpose")(transpose)


def _copied(walk: Walk, shape: Sequence[int], ctx: Context) -> Array:
    y: Array = ctx.output(0, tuple(shape), walk.array.dtype)
    launch(_COPY, shape, Walk(y, strides_of(shape)), walk)
    return y


def reshape(x: Array, shape: np.ndarray, *, allowzero: int) -> Array:
    sizes = [n if n or allowzero else x.shape[axis] for axis, n in enumerate(shape.tolist())]
    if -1 in sizes and 0 not in sizes:
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    if math.prod(sizes) != x.size or min(sizes, default=0) < 0:
        raise ValueError(f"cannot reshape {x.shape} to {shape.tolist()}")
    return dataclasses.replace(x, shape=tuple(sizes))


def count(
    start: np.ndarray, limit: np.ndarray, delta: np.ndarray, *, stash_type: int, ctx: Context
) -> Array:
    span, step = (limit - start).item(), delta.item()
    length = max(0, math.ceil(span / step) if start.dtype.kind == "f" else -(-span // step))
    y: Array = ctx.output(0, (length,), start.dtype)
    launch(_COUNT, y.shape, Walk(y, [1]), first=start.flat[0], step=delta.flat[0])
    return y


def transpose(x: Array, *, perm: list[int] | None, ctx: Context) -> Array:
    axes, strides = list(range(len(x.shape))), strides_of(x.shape)
    order = axes[::-1] if perm is None else [axis_of(axis, len(axes)) for axis in perm]
    if sorted(order) != axes:
        raise ValueError(f"{perm} is not a permutation of {axes}")
    return _copied(Walk(x, [strides[i] for i in order]), [x.shape[i] for i in order], ctx)


def expand(x: Array, shape: np.ndarray, *, ctx: Context) -> Array:
    sizes = np.broadcast_shapes(x.shape, shape.tolist())
    return _copied(broadcast(x, sizes), sizes, ctx)


def slice_(
    x: Array,
    starts: np.ndarray,
    ends: np.ndarray,
    axes: np.ndarray | None = None,
    steps: np.ndarray | None = None,
    *,
    ctx: Context,
) -> Array:
    rank = len(x.shape)
    chosen = range(len(starts)) if axes is None else axes.tolist()
    paces = [1] * len(starts) if steps is None else steps.tolist()
    kept = [range(size) for size in x.shape]
    for axis, start, end, step in zip(chosen, starts.tolist(), ends.tolist(), paces, strict=True):
        whole = kept[axis_of(axis, rank)]
        # Going backwards from before the first element, ONNX takes that one and Python none.
        kept[axis] = whole[max(start, -len(whole)) : end : step]
    pairs = list(zip(kept, strides_of(x.shape), strict=True))
    strides = [each.step * stride if len(each) > 1 else 0 for each, stride in pairs]
    first = sum(each.start * stride for each, stride in pairs)
    return _copied(Walk(x, strides, first), list(map(len, kept)), ctx)


def concat(*inputs: Array, axis: int, ctx: Context) -> Array:
    shape = list(inputs[0].shape)
    axis = axis_of(axis, len(shape))
    if len({(len(x.shape), x.shape[:axis], x.shape[axis + 1 :]) for x in inputs}) > 1:
        raise ValueError(f"the shapes may differ only along axis {axis}")
    shape[axis] = sum(x.shape[axis] for x in inputs)
    y: Array = ctx.output(0, tuple(shape), inputs[0].dtype)
    strides, start = strides_of(shape), 0
    for x in inputs:
        launch(_COPY, x.shape, Walk(y, strides, start), Walk(x, strides_of(x.shape)))
        start += x.shape[axis] * strides[axis]
    return y


def gather(x: Array, indices: Array, *, axis: int, ctx: Context) -> Array:
    axis = axis_of(axis, len(x.shape))
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    y: Array = ctx.output(0, (*before, *indices.shape, *after), x.dtype)
    stride = math.prod(after)
    shape = math.prod(before), indices.size, stride
    walks = Walk(y, strides_of(shape)), Walk(x, [length * stride, 0, 1]), Walk(indices, [0, 1, 0])
    launch(_GATHER, shape, *walks, length=length, stride=stride)
    return y
