"""Reductions over axes, and running totals along one."""

import functools
import math
from collections.abc import Callable

import numpy as np

from opdock_array._arguments import normalize_axis
from opdock_array._numeric import (
    divide_towards_zero,
    first_extreme,
    is_long_sum,
    summed,
    widen,
    widening,
)
from opdock_array._table import Array, Namespace, kernel

_Axes = tuple[int, ...]
#: Reduces an array in its compute dtype, and keeps the reduced axes.
_Reducer = Callable[[Namespace, Array, _Axes], Array]


def _reduction(op: str) -> Callable[[_Reducer], _Reducer]:
    def add(reducer: _Reducer) -> _Reducer:
        @kernel(op)
        def reduce(
            xp: Namespace, x: Array, axes: Array = None, *, keepdims: int, noop_with_empty_axes: int
        ) -> Array:
            if axes is not None and axes.size:
                chosen = tuple({normalize_axis(axis, x.ndim) for axis in axes.ravel().tolist()})
            else:
                chosen = () if noop_with_empty_axes else tuple(range(x.ndim))
            y = reducer(xp, widen(x), chosen).astype(x.dtype, copy=False)
            return y if keepdims else y.squeeze(chosen)

        return reducer

    return add


def _real(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def _extreme(xp: Namespace, x: Array, axes: _Axes, *, largest: bool) -> Array:
    if x.size:
        return (x.max if largest else x.min)(axis=axes, keepdims=True)
    limits: tuple[float, float] = (False, True) if x.dtype.kind == "b" else (-math.inf, math.inf)
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return xp.full(shape, limits[0] if largest else limits[1], x.dtype)


_reduction("ReduceMax")(functools.partial(_extreme, largest=True))
_reduction("ReduceMin")(functools.partial(_extreme, largest=False))
_reduction("ReduceSum")(summed)


@_reduction("ReduceProd")
def _product(xp: Namespace, x: Array, axes: _Axes) -> Array:
    return x.prod(axis=axes, keepdims=True)


@_reduction("ReduceMean")
def _mean(xp: Namespace, x: Array, axes: _Axes) -> Array:
    count = math.prod([x.shape[axis] for axis in axes])
    if x.dtype.kind == "f":
        return summed(xp, x, axes) / count
    count = max(count, 1)
    if x.itemsize < 8:
        return divide_towards_zero(xp, summed(xp, x, axes), count)
    # No wider integer holds the sum, so each term is divided first.
    rest = summed(xp, x % count, axes)
    floor = summed(xp, x // count, axes) + rest // count
    return floor + ((floor < 0) & (rest % count != 0))


@_reduction("ReduceSumSquare")
def _sum_of_squares(xp: Namespace, x: Array, axes: _Axes) -> Array:
    return summed(xp, x * x, axes)


@_reduction("ReduceL1")
def _l1_norm(xp: Namespace, x: Array, axes: _Axes) -> Array:
    return summed(xp, xp.abs(x), axes)


@_reduction("ReduceL2")
def _l2_norm(xp: Namespace, x: Array, axes: _Axes) -> Array:
    return xp.sqrt(_sum_of_squares(xp, _real(x), axes))


@_reduction("ReduceLogSum")
def _log_sum(xp: Namespace, x: Array, axes: _Axes) -> Array:
    return xp.log(summed(xp, _real(x), axes))


@_reduction("ReduceLogSumExp")
def _log_sum_exp(xp: Namespace, x: Array, axes: _Axes) -> Array:
    x = _real(x)
    peak = _extreme(xp, x, axes, largest=True)
    shift = xp.where(xp.isfinite(peak), peak, 0)  # inf - inf would be NaN.
    return _log_sum(xp, xp.exp(x - shift), axes) + shift


def _position_of(method: str) -> Callable[..., Array]:
    def find(xp: Namespace, x: Array, *, axis: int, keepdims: int, select_last_index: int) -> Array:
        axis = normalize_axis(axis, x.ndim)
        if x.shape[axis] == 0:
            raise ValueError(f"axis {axis} is empty, so it has no extreme: pass at least one value")
        keys = xp.flip(widen(x), axis) if select_last_index else widen(x)
        found = first_extreme(xp, keys, method, axis=axis, keepdims=bool(keepdims))
        found = found.astype(np.int64, copy=False)
        return x.shape[axis] - 1 - found if select_last_index else found

    return find


kernel("ArgMax")(_position_of("argmax"))
kernel("ArgMin")(_position_of("argmin"))


def _running(method: str, identity: int) -> Callable[..., Array]:
    def accumulate(xp: Namespace, x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
        if axis.size != 1:
            raise ValueError(f"axis is {axis.tolist()}: pass a single axis")
        along = normalize_axis(axis.item(), x.ndim)
        terms = xp.flip(widen(x), along) if reverse else widen(x)
        if exclusive:
            # Shifting is exact, where taking each element off its total is not.
            before = (slice(None),) * along
            shifted = xp.full(terms.shape, identity, terms.dtype)
            shifted[(*before, slice(1, None))] = terms[(*before, slice(None, -1))]
            terms = shifted
        if method == "cumsum" and is_long_sum(terms.dtype, x.shape[along]):
            terms = terms.astype(np.float64)
        y = getattr(terms, method)(axis=along).astype(x.dtype, copy=False)
        return xp.flip(y, along) if reverse else y

    return accumulate


kernel("CumSum")(_running("cumsum", 0))
kernel("CumProd")(_running("cumprod", 1))


@kernel("LogCumSumExp")
@widening
def log_cum_sum_exp(xp: Namespace, x: Array, *, axis: int) -> Array:
    axis = normalize_axis(axis, x.ndim)
    # Doubling the reach at each step rounds log(n) times. A running total would round n times,
    # and stall once a term is too small to move it.
    y = x.swapaxes(0, axis).copy()
    for level in range(max(x.shape[axis] - 1, 0).bit_length()):
        gap = 2**level
        y[gap:] = xp.logaddexp(y[gap:], y[:-gap])
    return y.swapaxes(0, axis)
