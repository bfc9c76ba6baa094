"""Tensors made from attributes and sizes."""

import math

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._numeric import compute_dtype, widen
from opdock_array._table import Array, Namespace, kernel
from opdock_core import dtype_from_code


@kernel("Constant")
def constant(
    xp: Namespace,
    *,
    sparse_value: Array,
    value: Array,
    value_float: float | None,
    value_floats: list[float] | None,
    value_int: int | None,
    value_ints: list[int] | None,
    value_string: str | None,
    value_strings: list[str] | None,
) -> Array:
    forms = (
        (value, None),
        (sparse_value, None),
        (value_float, np.float32),
        (value_floats, np.float32),
        (value_int, np.int64),
        (value_ints, np.int64),
        (value_string, object),
        (value_strings, object),
    )
    given = [np.asarray(content, dtype) for content, dtype in forms if content is not None]
    if len(given) != 1:
        raise ValueError(f"{len(given)} value attributes are set: set exactly one")
    return xp.asarray(given[0])


@kernel("ConstantOfShape")
def constant_of_shape(xp: Namespace, shape: Array, *, value: Array) -> Array:
    sizes = shape.ravel().tolist()
    if min(sizes, default=0) < 0:
        raise ValueError(f"shape {sizes} has a negative size: use 0 or more")
    check_allocation(xp, sizes, 4 if value is None else value.itemsize)
    if value is None:
        return xp.zeros(sizes, np.float32)
    if value.size != 1:
        raise ValueError(f"value has shape {value.shape}: pass a single element")
    return xp.full(sizes, value.ravel()[0], value.dtype)


@kernel("EyeLike")
def eye_like(xp: Namespace, x: Array, *, dtype: int | None, k: int) -> Array:
    if x.ndim != 2:
        raise ValueError(f"the input has shape {x.shape}: pass a matrix")
    rows, columns = x.shape
    on_diagonal = xp.arange(columns) - xp.arange(rows)[:, None] == k
    return on_diagonal.astype(x.dtype if dtype is None else dtype_from_code(dtype))


@kernel("Range")
def sequence(xp: Namespace, start: Array, limit: Array, delta: Array, *, stash_type: int) -> Array:
    if not start.size == limit.size == delta.size == 1:
        raise ValueError("start, limit and delta must each be a scalar")
    dtype = start.dtype
    first, step = widen(start).item(), widen(delta).item()
    if step == 0:
        raise ValueError("delta is 0, so the range has no end: use another step")
    if dtype.kind == "i":
        count = -((first - limit.item()) // step)
    else:
        steps = (widen(limit) - widen(start)).item() / step
        if not math.isfinite(steps):
            raise ValueError("the range has no finite length: pass finite start, limit and delta")
        count = math.ceil(steps)
    work = dtype if compute_dtype(dtype) == dtype else compute_dtype(dtype_from_code(stash_type))
    check_allocation(xp, [max(count, 0)], 24)
    # Multiplying, unlike repeated addition, does not gather rounding errors.
    values = xp.arange(max(count, 0)).astype(work, copy=False)
    return (values * step + first).astype(dtype, copy=False)
