"""Where a function of CuPy answers otherwise than NumPy's. Each takes NumPy's function first."""

from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

_Function: TypeAlias = Callable[..., Any]


def _fmod(fmod: _Function, a: Any, b: Any, **how: Any) -> Any:
    """Integers pass through float64."""
    if (dtype := np.result_type(a, b)).kind not in "iu":
        return fmod(a, b, **how)
    return fmod(np.float64(a), np.float64(b)).astype(dtype)


def _where(where: _Function, *operands: Any) -> Any:
    """It has no loop for bfloat16."""
    found = where(*operands)
    return found.astype(np.float32) if getattr(found, "dtype", 0) == ml_dtypes.bfloat16 else found


def _position(find: _Function, x: Any, axis: Any = None, **how: Any) -> Any:
    """Of several NaNs it may give any. Here that is the last."""
    found = find(x, axis, **how)
    if x.dtype.kind != "f" or not x.ndim:
        return found
    is_nan, size = np.isnan(x), x.size if axis is None else x.shape[axis]
    last = size - 1 - np.flip(is_nan, axis).argmax(axis, **how)
    return np.where(is_nan.any(axis, **how), last, found)


def _clip(clip: _Function, x: Any, low: Any = None, high: Any = None, **how: Any) -> Any:
    """Where the bounds cross, even a NaN becomes the upper one."""
    found = clip(x, low, high, **how)
    if low is None or high is None or how:
        return found
    return np.where(np.greater(low, high), high, found).astype(found.dtype)


def _reduction(reduce: _Function, x: Any, axis: Any = None, **how: Any) -> Any:
    """A scalar has no axis 0 or -1."""
    if isinstance(axis, int) and not np.ndim(x):
        raise np.exceptions.AxisError(axis, 0)
    return reduce(x, axis, **how)


def _argsort(argsort: _Function, x: Any, *more: Any, **how: Any) -> Any:
    """A vector is sorted by its bits, which puts a negative NaN first."""
    order = argsort(x, *more, **how)
    if x.ndim != 1 or x.dtype.kind != "f":
        return order
    return order[np.argsort(~(np.isnan(x) & np.signbit(x))[order], kind="stable")]


def _astype(astype: _Function, x: Any, dtype: Any, *more: Any, **how: Any) -> Any:
    """A float saturates as it becomes an integer of 32 or 64 bits, and is then cut short."""
    found = astype(x, dtype, *more, **how)
    if x.dtype.kind == "f" and found.dtype.kind in "iu":
        wide = np.iinfo(f"{found.dtype.kind}{max(found.itemsize, 4)}")
        for limit, is_past in (wide.min, np.less), (wide.max, np.greater_equal):
            found[is_past(x, np.float64(limit))] = np.array(limit, wide.dtype).astype(found.dtype)
    return found


DIFFERENCES: dict[str, _Function] = {
    "fmod": _fmod,
    "where": _where,
    "clip": _clip,
    "argsort": _argsort,
    "astype": _astype,
    **dict.fromkeys(["argmax", "argmin"], _position),
    **dict.fromkeys(["max", "min", "prod", "sum"], _reduction),
}
