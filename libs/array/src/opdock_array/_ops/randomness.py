"""Random operators. A seed gives the same numbers on every call on one type of device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._arguments import scalar
from opdock_array._numeric import compute_dtype, largest_finite, widen
from opdock_array._seeds import next_seed
from opdock_array._special import softmax
from opdock_array._table import Array, Namespace, kernel
from opdock_core import dtype_from_code


def _generator(xp: Namespace, seed: float | None) -> Any:
    # Seeds are floats. Their bits tell 0.25 from 0.5, and are never negative.
    bits = next_seed() if seed is None else int(np.float32(seed).view(np.uint32))
    return xp.random.default_rng(bits)


def _dtype(code: int | None, like: Array) -> np.dtype[Any]:
    dtype: np.dtype[Any] = like.dtype if code is None else dtype_from_code(code)
    return dtype


def _draw(xp: Namespace, method: Any, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    work = compute_dtype(dtype)
    if work.kind != "f":
        raise ValueError(f"random {dtype.name} cannot be drawn: set dtype to a floating-point type")
    check_allocation(xp, shape, 3 * work.itemsize)
    return method(size=tuple(shape), dtype=work)


def _normal(
    xp: Namespace,
    shape: Sequence[int],
    dtype: np.dtype[Any],
    mean: float,
    scale: float,
    seed: float | None,
) -> Array:
    y = _draw(xp, _generator(xp, seed).standard_normal, shape, dtype)
    return (y * scale + mean).astype(dtype, copy=False)


def _uniform(
    xp: Namespace,
    shape: Sequence[int],
    dtype: np.dtype[Any],
    low: float,
    high: float,
    seed: float | None,
) -> Array:
    draws = _draw(xp, _generator(xp, seed).random, shape, dtype)
    if high - low <= largest_finite(draws.dtype):
        y = draws * (high - low) + low
    else:
        y = draws * high + (1 - draws) * low
    if low < high:  # Rounding to the dtype must not reach the excluded end.
        y = xp.minimum(y, float(np.nextafter(dtype.type(high), dtype.type(low))))
    return y.astype(dtype, copy=False)


@kernel("RandomNormal")
def random_normal(
    xp: Namespace, *, dtype: int, mean: float, scale: float, seed: float | None, shape: list[int]
) -> Array:
    return _normal(xp, shape, dtype_from_code(dtype), mean, scale, seed)


@kernel("RandomNormalLike")
def random_normal_like(
    xp: Namespace, x: Array, *, dtype: int | None, mean: float, scale: float, seed: float | None
) -> Array:
    return _normal(xp, x.shape, _dtype(dtype, x), mean, scale, seed)


@kernel("RandomUniform")
def random_uniform(
    xp: Namespace, *, dtype: int, high: float, low: float, seed: float | None, shape: list[int]
) -> Array:
    return _uniform(xp, shape, dtype_from_code(dtype), low, high, seed)


@kernel("RandomUniformLike")
def random_uniform_like(
    xp: Namespace, x: Array, *, dtype: int | None, high: float, low: float, seed: float | None
) -> Array:
    return _uniform(xp, x.shape, _dtype(dtype, x), low, high, seed)


@kernel("Bernoulli")
def bernoulli(xp: Namespace, p: Array, *, dtype: int | None, seed: float | None) -> Array:
    draws = _draw(xp, _generator(xp, seed).random, p.shape, p.dtype)
    return (draws < widen(p)).astype(_dtype(dtype, p))


@kernel("Multinomial")
def multinomial(
    xp: Namespace, logits: Array, *, dtype: int, sample_size: int, seed: float | None
) -> Array:
    if logits.ndim != 2 or logits.shape[1] == 0:
        raise ValueError(f"the input has shape {logits.shape}: pass [batch, classes], with a class")
    batch, classes = logits.shape
    check_allocation(xp, [batch, sample_size], 32)
    # Row r's distribution is laid on [r, r + 1], so that one search serves the whole batch.
    # float32 has too few digits to hold both the row and a small probability.
    row = xp.arange(batch)[:, None]
    totals = softmax(xp, logits.astype(np.float64), 1).cumsum(axis=1)
    edges = xp.nan_to_num(totals / totals[:, -1:]) + row
    draws = _generator(xp, seed).random(size=(batch, sample_size)) + row
    picks = xp.searchsorted(edges.ravel(), draws, side="right") - row * classes
    return xp.minimum(picks, classes - 1).astype(dtype_from_code(dtype))


@kernel("Dropout")
def dropout(
    xp: Namespace,
    x: Array,
    ratio: Array = None,
    training_mode: Array = None,
    *,
    seed: int | None,
    ctx: Any,
) -> tuple[Array, Array]:
    rate = 0.5 if ratio is None else scalar("ratio", widen(ratio))
    if training_mode is None or not scalar("training_mode", training_mode) or rate == 0:
        return x, xp.ones(x.shape, bool) if any(ctx.wanted[1:]) else None
    if not 0 <= rate < 1:
        raise ValueError(f"ratio is {rate}: it must be at least 0, and less than 1")
    # ONNX's own cases fix the mask that a seed gives to that of NumPy's older generator.
    generator = xp.random.RandomState(next_seed() if seed is None else seed % 2**32)
    mask = generator.random_sample(x.shape) >= rate
    return (widen(x) * mask * (1 / (1 - rate))).astype(x.dtype, copy=False), mask
