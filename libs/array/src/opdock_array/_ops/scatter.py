"""Writing elements at given indices, into a copy."""

import math
from typing import Any

import numpy as np

from opdock_array._arguments import normalize_axis
from opdock_array._bounds import checked_indices
from opdock_array._numeric import is_long_sum, widen
from opdock_array._ops.gather import check_element_indices, element_coordinates
from opdock_array._table import Array, Namespace, kernel

_COMBINERS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def _per_row(values: Array, like: Array) -> Array:
    return values.reshape(values.shape + (1,) * (like.ndim - 1))


def _adds_long_sums(rows: Array, targets: Array) -> bool:
    if not is_long_sum(rows.dtype, targets.size):
        return False
    return is_long_sum(rows.dtype, np.bincount(targets.ravel() % len(rows)).max())


def _combine(xp: Namespace, name: str, rows: Array, targets: Array, updates: Array) -> Array:
    """Fold `updates[i]` into `rows[targets[i]]`, where targets may repeat."""
    function, rows = getattr(xp, name), rows.copy()
    if xp is np:
        if name == "add" and _adds_long_sums(rows, targets):
            np.add.at(wide := rows.astype(np.float64), targets, updates.astype(np.float64))
            return wide.astype(rows.dtype)
        function.at(rows, targets, updates)
        return rows
    # CuPy's `at` lacks multiply and most dtypes, and its order varies from run to run. Instead,
    # sort by target, and fold each run of equal targets into its first member by doubling.
    order = xp.argsort(targets, kind="stable")
    targets, updates = targets[order], updates[order]
    for level in range(max(targets.size - 1, 0).bit_length()):
        gap = 2**level
        same = _per_row(targets[:-gap] == targets[gap:], updates)
        updates[:-gap] = xp.where(same, function(updates[:-gap], updates[gap:]), updates[:-gap])
    rows[targets] = function(rows[targets], updates[xp.searchsorted(targets, targets)])
    return rows


def _average(xp: Namespace, rows: Array, targets: Array, updates: Array) -> Array:
    if rows.dtype.kind not in "iuf":
        raise ValueError(f"reduction 'mean' cannot average {rows.dtype.name}: pass real numbers")

    def total(first: Array, rest: Array) -> Array:
        return _combine(xp, "add", first, targets, rest)

    dtype = rows.dtype if rows.dtype.kind == "f" else np.dtype(f"{rows.dtype.kind}8")
    counts = total(xp.ones(rows.shape[0], np.int64), xp.ones(targets.size, np.int64))
    counts = _per_row(counts.astype(dtype), rows)
    shares = counts[targets]
    # A sum may overflow where its mean does not. Dividing first avoids that.
    if dtype.kind != "f":
        whole = total(rows // counts, updates // shares)
        return whole + total(rows % counts, updates % shares) // counts
    mean = total(rows, updates) / counts
    return xp.where(xp.isfinite(mean), mean, total(rows / counts, updates / shares))


def _scatter(xp: Namespace, rows: Array, targets: Array, updates: Array, reduction: str) -> Array:
    if reduction == "none":
        y = rows.copy()
        y[targets] = updates
    elif reduction == "mean":
        y = _average(xp, widen(rows), targets, widen(updates))
    elif reduction in _COMBINERS:
        y = _combine(xp, _COMBINERS[reduction], widen(rows), targets, widen(updates))
    else:
        raise ValueError(
            f"reduction {reduction!r} is unknown: use none, add, mul, max, min or mean"
        )
    return y.astype(rows.dtype, copy=False)


def check_elements(x: Array, indices: Array, updates: Array, axis: int) -> None:
    if updates.shape != indices.shape:
        raise ValueError(f"updates has shape {updates.shape}: it must be {indices.shape}")
    check_element_indices(x.shape, indices, normalize_axis(axis, x.ndim))


@kernel("ScatterElements")
def scatter_elements(
    xp: Namespace, x: Array, indices: Array, updates: Array, *, axis: int, reduction: str
) -> Array:
    check_elements(x, indices, updates, axis)
    targets, *others = element_coordinates(xp, x.shape, indices, axis, "ScatterElements")
    for coordinate, size in zip(others, x.shape[1:], strict=True):
        targets = targets * size + coordinate
    return _scatter(xp, x.ravel(), targets.ravel(), updates.ravel(), reduction).reshape(x.shape)


@kernel("Scatter")
def scatter(xp: Namespace, x: Array, indices: Array, updates: Array, *, axis: int) -> Array:
    return scatter_elements(xp, x, indices, updates, axis=axis, reduction="none")


def indexed_shapes(x: Array, indices: Array, updates: Array) -> tuple[Any, Any]:
    """Check the inputs of ScatterND. Return the sizes of data that are indexed, and the rest."""
    if indices.ndim == 0 or indices.shape[-1] > x.ndim:
        raise ValueError(
            f"indices has shape {indices.shape}: its last size must be at most {x.ndim}, "
            "the rank of data"
        )
    depth = indices.shape[-1]
    indexed, row = x.shape[:depth], x.shape[depth:]
    if updates.shape != indices.shape[:-1] + row:
        raise ValueError(
            f"updates has shape {updates.shape}: it must be {indices.shape[:-1] + row}"
        )
    return indexed, row


@kernel("ScatterND")
def scatter_nd(xp: Namespace, x: Array, indices: Array, updates: Array, *, reduction: str) -> Array:
    indexed, row = indexed_shapes(x, indices, updates)
    count = math.prod(indices.shape[:-1])
    tuples = indices.reshape(count, len(indexed))
    targets = xp.zeros(count, np.int64)
    for part, size in enumerate(indexed):
        targets = targets * size + checked_indices(xp, tuples[:, part], size, "ScatterND")
    rows = x.reshape((math.prod(indexed), *row))
    return _scatter(xp, rows, targets, updates.reshape((count, *row)), reduction).reshape(x.shape)


@kernel("TensorScatter")
def tensor_scatter(
    xp: Namespace, cache: Array, update: Array, starts: Array = None, *, axis: int, mode: str
) -> Array:
    if mode not in ("linear", "circular"):
        raise ValueError(f"mode {mode!r} is unknown: use 'linear' or 'circular'")
    axis = normalize_axis(axis, cache.ndim)
    if axis == 0:
        raise ValueError("axis 0 is the batch: name the sequence axis")
    batch, capacity = cache.shape[0], cache.shape[axis]
    if (
        update.ndim != cache.ndim
        or (*update.shape[:axis], capacity, *update.shape[axis + 1 :]) != cache.shape
        or update.shape[axis] > capacity
    ):
        raise ValueError(
            f"update has shape {update.shape} and past_cache {cache.shape}: "
            f"they may differ only in that update is shorter on axis {axis}"
        )
    positions = xp.arange(update.shape[axis])[None]
    if starts is not None:
        if starts.shape != (batch,):
            raise ValueError(f"write_indices has shape {starts.shape}: it must be ({batch},)")
        positions = positions + starts[:, None]
        if mode == "circular":
            positions %= capacity
        else:
            positions = checked_indices(xp, positions, capacity, "TensorScatter", from_end=False)
    y = cache.copy()
    y.swapaxes(1, axis)[xp.arange(batch)[:, None], positions] = update.swapaxes(1, axis)
    return y
