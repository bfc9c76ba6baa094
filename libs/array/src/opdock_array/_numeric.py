"""The dtype that a kernel computes in, and arithmetic that depends on it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdock_array._table import Array, Namespace

# The relative error of a running total in float32 can grow by 1e-8 with each term.
_LONGEST_FLOAT32_RUN = 4096
#: Products and running totals take this many terms before they pay for float64. Layers have fewer.
_LONG_SUM = 1 << 15
_FLOAT32 = np.dtype(np.float32)


@functools.cache
def _is_narrow_float(dtype: np.dtype[Any]) -> bool:
    """Asking by name spares a model that has none of ml_dtypes' types the time of its import."""
    return dtype.itemsize < 4 and "float" in dtype.name


def compute_dtype(dtype: Any) -> np.dtype[Any]:
    """The dtype to do arithmetic in: float32 for floats narrower than that."""
    given: np.dtype[Any] = np.dtype(dtype)
    return _FLOAT32 if _is_narrow_float(given) else given


def widen(x: Array) -> Array:
    """`x` in its compute dtype. It is `x` itself where that is the same, so do not write to it."""
    return x.astype(_FLOAT32) if _is_narrow_float(x.dtype) else x


def widening(function: Callable[..., Array]) -> Callable[..., Array]:
    """Run a kernel whose arrays all share one dtype in its compute dtype, and round only once."""

    @functools.wraps(function)
    def run(xp: Namespace, first: Array, *others: Array, **attributes: Any) -> Array:
        if not _is_narrow_float(first.dtype):
            return function(xp, first, *others, **attributes)
        inputs = [None if x is None else widen(x) for x in (first, *others)]
        return function(xp, *inputs, **attributes).astype(first.dtype)

    return run


def largest_finite(dtype: Any) -> float:
    """The largest value of any floating-point dtype."""
    import ml_dtypes

    limits: Any = ml_dtypes.finfo
    return float(limits(dtype).max)


def to_host(x: Array) -> np.ndarray[Any, Any]:
    """Copy to the host, which waits for the device. Only for data that decides an output shape."""
    return np.asarray(x if isinstance(x, np.ndarray | np.generic) else x.get())


def truncated_remainder(xp: Namespace, a: Array, b: Array) -> Array:
    """The remainder with the sign of `a`. CuPy's fmod takes integers through float64."""
    if xp is np or a.dtype.kind not in "iu":
        return xp.fmod(a, b)
    floored = a % b
    return xp.where((floored != 0) & ((a < 0) != (b < 0)), floored - b, floored)


def divide_towards_zero(xp: Namespace, a: Array, b: Array) -> Array:
    """The quotient of integers as C gives it, where NumPy's rounds down."""
    return (a - truncated_remainder(xp, a, b)) // b


def selected(xp: Namespace, condition: Array, x: Array, y: Array) -> Array:
    """`where` in the dtype of `x` and `y`. CuPy's gives float32 for bfloat16."""
    return xp.where(condition, x, y).astype(x.dtype, copy=False)


def first_extreme(xp: Namespace, x: Array, method: str, **how: Any) -> Array:
    """Where the first NaN is, or else the first extreme. CuPy may give any of several NaNs."""
    found = getattr(x, method)(**how)
    if xp is np or x.dtype.kind != "f":
        return found
    is_nan = xp.isnan(x)
    return xp.where(is_nan.any(**how), is_nan.argmax(**how), found)


def summed(xp: Namespace, x: Array, axes: Sequence[int]) -> Array:
    """The sum over `axes`, which are kept, to an accuracy that does not depend on the layout.

    NumPy adds pairwise only along the axis that is innermost in memory. Along the others it keeps
    a running total, which in float32 is 1% off after a million terms.
    """
    axes = tuple(axes)
    if xp is np and x.size > _LONGEST_FLOAT32_RUN and x.dtype == _FLOAT32:
        run = math.prod([x.shape[axis] for axis in axes if x.strides[axis] != x.itemsize])
        if run > _LONGEST_FLOAT32_RUN:
            return x.sum(axis=axes, keepdims=True, dtype=np.float64).astype(_FLOAT32)
    return x.sum(axis=axes, keepdims=True)


def is_long_sum(dtype: Any, terms: int) -> bool:
    """Whether a running total of so many terms would drift, and at 2**24 equal ones stall."""
    return terms > _LONG_SUM and dtype == _FLOAT32


def multiplied(a: Array, b: Array) -> Array:
    """`a @ b`, with a long sum cut into runs whose totals are added in float64."""
    if not is_long_sum(a.dtype, depth := a.shape[-1]):
        return a @ b
    runs = (slice(at, at + _LONGEST_FLOAT32_RUN) for at in range(0, depth, _LONGEST_FLOAT32_RUN))
    parts = (a[..., run] @ (b[..., run, :] if b.ndim > 1 else b[run]) for run in runs)
    total: Array = sum(part.astype(np.float64) for part in parts)
    return total.astype(_FLOAT32)
