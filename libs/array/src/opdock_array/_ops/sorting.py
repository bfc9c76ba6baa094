"""Operators that put elements in order. NaN counts as larger than any number."""

import math

import numpy as np

from opdock_array._arguments import normalize_axis
from opdock_array._numeric import widen
from opdock_array._table import Array, Namespace, kernel

# From this length on, and for a small k, selecting before sorting pays.
_LONG_AXIS = 256


def _best(xp: Namespace, keys: Array, count: int, largest: int) -> Array:
    """The positions of the best keys along the last axis. Ties go to the earlier one."""
    if xp is not np and keys.ndim == 1:  # CuPy puts NaN last only from rank 2 on.
        return _best(xp, keys[None], count, largest)[0]
    if not largest:
        return xp.argsort(keys, axis=-1, kind="stable")[..., :count]
    backwards = xp.argsort(keys[..., ::-1], axis=-1, kind="stable")[..., ::-1]
    return keys.shape[-1] - 1 - backwards[..., :count]


def _shortlist(keys: Array, count: int, largest: int) -> Array:
    """The same positions as `_best`, in ascending order, found in linear time. For no NaN."""
    rank = keys.shape[-1] - count if largest else count - 1
    threshold = np.partition(keys, rank, axis=-1)[..., rank, None]
    chosen = keys >= threshold if largest else keys <= threshold
    surplus = np.count_nonzero(chosen, axis=-1, keepdims=True) - count
    if surplus.any():
        tied = keys == threshold
        seen = tied.cumsum(axis=-1)
        chosen &= ~tied | (seen <= seen[..., -1:] - surplus)
    return (np.flatnonzero(chosen) % keys.shape[-1]).reshape(*keys.shape[:-1], count)


def top_count(k: Array, size: int) -> int:
    """Return K as a number that fits an axis of this size."""
    if k.size != 1 or not 0 <= k.item() <= size:
        raise ValueError(f"K is {k.tolist()}: pass one number from 0 to {size}, the axis's size")
    return int(k.item())


@kernel("TopK")
def top_k(
    xp: Namespace, x: Array, k: Array, *, axis: int, largest: int, sorted: int
) -> tuple[Array, Array]:
    axis = normalize_axis(axis, x.ndim)
    size = x.shape[axis]
    count = top_count(k, size)
    keys = widen(x).swapaxes(axis, -1)
    if xp is np and count and size >= max(_LONG_AXIS, 4 * count) and not np.isnan(keys).any():
        shortlist = _shortlist(keys, count, largest)
        order = _best(np, np.take_along_axis(keys, shortlist, -1), count, largest)
        positions = np.take_along_axis(shortlist, order, -1)
    else:
        positions = _best(xp, keys, count, largest)
    positions = positions.swapaxes(axis, -1).astype(np.int64, copy=False)
    return xp.take_along_axis(x, positions, axis), positions


@kernel("Unique")
def unique(
    xp: Namespace, x: Array, *, axis: int | None, sorted: int
) -> tuple[Array, Array, Array, Array]:
    if axis is None:
        x, axis = x.ravel(), 0
    axis = normalize_axis(axis, x.ndim)
    keys = xp.moveaxis(widen(x), axis, 0)
    count, width = keys.shape[0], math.prod(keys.shape[1:])
    if keys.dtype.kind == "O":  # lexsort cannot compare strings, but it can their ranks.
        keys = np.unique(keys, return_inverse=True)[1]
    keys = keys.reshape(count, width)
    order = xp.lexsort(keys.T[::-1]) if keys.size else xp.arange(count)
    earlier, later = keys[order[:-1]], keys[order[1:]]
    opens = xp.ones(count, bool)
    opens[1:] = ((earlier != later) & ~(xp.isnan(earlier) & xp.isnan(later))).any(axis=1)
    starts = xp.nonzero(opens)[0]
    firsts = order[starts]
    counts = xp.diff(xp.concatenate([starts, xp.full(1, count, starts.dtype)]))
    inverse = xp.empty(count, np.int64)
    inverse[order] = xp.cumsum(opens) - 1
    if not sorted:
        arrival = xp.argsort(firsts)
        firsts, counts, inverse = firsts[arrival], counts[arrival], xp.argsort(arrival)[inverse]
    return x.take(firsts, axis), firsts, inverse, counts
