"""The primitives that loop: reductions and the matmul. They are plain, not fast."""

import dataclasses
import functools
import math

import numpy as np

from acme_opencl.device import Array
from acme_opencl.walking import NUMBERS, Walk, axis_of, broadcast, kernel, launch, strides_of
from opdock_core import Context, Registry

_LOWEST = {"bool": "0", "int32": "INT_MIN", "int64": "LONG_MIN", "float32": "-INFINITY"}
_SUM = "T r = 0; for (long i = 0; i < length; i++) r += a[i * stride]; *y = r;"
_MAX = """
    T r = {lowest};
    for (long i = 0; i < length; i++) {{ T v = a[i * stride]; if (v > r || v != v) r = v; }}
    *y = r;"""
#: A work-item computes this many neighbouring columns, so that it reads whole cache lines of B.
_BLOCK = 16
_DOTS = f"""
    long width = min({_BLOCK}L, n - (long)get_global_id(0) % blocks * {_BLOCK});
    T r[{_BLOCK}] = {{0}};
    for (long i = 0; i < length; i++)
        if (width == {_BLOCK}) for (int j = 0; j < {_BLOCK}; j++) r[j] += a[i] * b[i * n + j];
        else for (int j = 0; j < width; j++) r[j] += a[i] * b[i * n + j];
    for (int j = 0; j < width; j++) y[j] = r[j];"""


def register(registry: Registry) -> None:
    kernel(registry, "ReduceSum", NUMBERS)(functools.partial(reduce, _SUM))
    kernel(registry, "ReduceMax")(functools.partial(reduce, _MAX))
    kernel(registry, "MatMul", NUMBERS)(matmul)


def reduce(
    code: str,
    /,
    x: Array,
    axes: np.ndarray | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int,
    ctx: Context,
) -> Array:
    """One axis at a time, through scratch memory."""
    rank, shape = len(x.shape), list(x.shape)
    chosen = sorted({axis_of(axis, rank) for axis in ([] if axes is None else axes.tolist())})
    if not chosen and not noop_with_empty_axes:
        chosen = list(range(rank))
    final = tuple(
        1 if i in chosen else n for i, n in enumerate(shape) if keepdims or i not in chosen
    )
    code = code.format(lowest=_LOWEST[x.dtype.name])
    for axis in chosen:
        strides, length = strides_of(shape), shape[axis]
        shape[axis] = 1
        if axis == chosen[-1]:
            y = ctx.output(0, final, x.dtype)
        else:
            y = dataclasses.replace(ctx.scratch(math.prod(shape) * x.dtype.itemsize), dtype=x.dtype)
        walks = Walk(y, strides_of(shape)), Walk(x, strides)
        launch(code, shape, *walks, length=length, stride=strides[axis])
        x = y
    return x


def matmul(a: Array, b: Array, *, ctx: Context) -> Array:
    """A vector is a row on the left and a column on the right, and its axis is left out."""
    rows, columns = a.shape[-2:-1], b.shape[-1:] if len(b.shape) > 1 else ()
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-1 - len(columns)]:
        raise ValueError(f"cannot multiply {a.shape} by {b.shape}")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    y: Array = ctx.output(0, (*batch, *rows, *columns), a.dtype)
    m, length, n = math.prod(rows), a.shape[-1], math.prod(columns)
    shape = (*batch, m, n)
    left = broadcast(dataclasses.replace(a, shape=(*a.shape[:-2], m, length)), shape).strides
    right = broadcast(dataclasses.replace(b, shape=(*b.shape[:-2], length, n)), shape).strides
    walks = (
        Walk(y, [*strides_of(shape)[:-1], _BLOCK]),
        Walk(a, [*left[:-1], 0]),
        Walk(b, [*right[:-2], 0, _BLOCK]),
    )
    blocks = -(-n // _BLOCK)
    launch(_DOTS, (*batch, m, blocks), *walks, length=length, n=n, blocks=blocks)
    return y
