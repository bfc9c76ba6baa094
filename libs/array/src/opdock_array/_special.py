"""Special functions that several families of operators need."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdock_array._arguments import normalize_axis
from opdock_array._numeric import compute_dtype, summed, widen, widening
from opdock_array._table import Array, Namespace

# Below the 128 KiB from which glibc maps new pages for each allocation.
_BLOCK_BYTES = 96 << 10
# A minimax fit of erf(x) = tanh(x * P(x^2)), highest power first, with a relative error of 1e-7.
# P keeps growing beyond the fitted range, so tanh saturates and x needs no clamp.
_ERF_FLOAT32 = (
    1.4185223e-07,
    -5.6684758e-06,
    8.763733e-05,
    -0.00061978464,
    -0.0001918308,
    0.102769054,
    1.1283792,
)
# Maclaurin's series for erf(x) / x in x^2, which is exact to float64 for |x| <= 1.
_ERF_SERIES = tuple(
    2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1))
    for n in reversed(range(18))
)


def blockwise(function: Callable[..., Array]) -> Callable[..., Array]:
    """Run an elementwise function of one large NumPy array on a block at a time.

    Its temporaries then stay in cache, and reuse memory instead of faulting in new pages.
    """

    @functools.wraps(function)
    def run(xp: Namespace, x: Array, **attributes: Any) -> Array:
        if xp is not np or x.nbytes <= 2 * _BLOCK_BYTES or not x.flags.c_contiguous:
            return function(xp, x, **attributes)
        y = np.empty(x.shape, x.dtype)
        source, target = x.reshape(-1), y.reshape(-1)
        step = _BLOCK_BYTES // compute_dtype(x.dtype).itemsize
        for start in range(0, x.size, step):
            target[start : start + step] = function(xp, source[start : start + step], **attributes)
        return y

    return run


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    total = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= x
    total += coefficients[-1]
    return total


def _tail_variable(x: Array) -> Array:
    """Map [1, 6] onto [-1, 1], in a way that leaves erfc(x) * exp(x^2) almost linear."""
    return (13 * x - 33) / (5 * x + 15)


@functools.lru_cache(maxsize=1)
def _erfc_tail() -> tuple[float, ...]:
    """erfc(x) * exp(x^2) on [1, 6] as a polynomial in `_tail_variable`, fitted to C's erfc."""
    points = np.linspace(1, 6, 641)  # Multiples of 1/128, whose squares are exact.
    values = np.array([math.erfc(x) * math.exp(x * x) for x in points])
    chebyshev, at = np.polynomial.chebyshev, _tail_variable(points)
    fit = chebyshev.chebfit(at, values, 16)
    # Fitting the residual removes the solver's rounding, which differs between processors.
    fit += chebyshev.chebfit(at, values - chebyshev.chebval(at, fit), 16)
    return tuple(chebyshev.cheb2poly(fit)[::-1].tolist())


@blockwise
def erf(xp: Namespace, x: Array) -> Array:
    """The error function, within a few units in the last place of the dtype of `x`."""
    if x.dtype == np.float64:
        size = xp.minimum(xp.abs(x), 6.0)
        square = size * size
        near = size * _polynomial(_ERF_SERIES, square)
        far = 1 - xp.exp(-square) * _polynomial(_erfc_tail(), _tail_variable(size))
        return xp.copysign(xp.where(size < 1, near, far), x)
    wide = widen(x)
    angle = _polynomial(_ERF_FLOAT32, wide * wide)
    angle *= wide
    return xp.tanh(angle).astype(x.dtype, copy=False)


@blockwise
def sigmoid(xp: Namespace, x: Array) -> Array:
    """1 / (1 + exp(-x)) in the dtype of `x`. Overflow is harmless: it gives the limit, 0."""
    denominator = xp.exp(-widen(x))
    denominator += 1
    return (1 / denominator).astype(x.dtype, copy=False)


def softmax(xp: Namespace, x: Array, axis: int) -> Array:
    """A new array in the dtype of `x`. A slice that is all -inf gives NaN, as 0 / 0 does."""
    axis = normalize_axis(axis, x.ndim)
    if x.size == 0:
        return x.copy()
    wide = widen(x)
    weights = wide - wide.max(axis=axis, keepdims=True)
    xp.exp(weights, out=weights)
    weights /= summed(xp, weights, [axis])
    return weights.astype(x.dtype, copy=False)


@widening
def log_softmax(xp: Namespace, x: Array, *, axis: int) -> Array:
    axis = normalize_axis(axis, x.ndim)
    if x.size == 0:
        return x
    shifted = x - x.max(axis=axis, keepdims=True)
    # The 1 that a maximum adds to the sum is left to log1p. Otherwise it would swallow the
    # other terms, and the log-probability of a near certainty would be 0.
    peaks = shifted == 0
    others = xp.exp(shifted)
    others -= peaks
    ties = (peaks.sum(axis=axis, keepdims=True) - 1).astype(x.dtype)
    shifted -= xp.log1p(summed(xp, others, [axis]) + ties)
    return shifted
