"""The Scatter family. Updates reach each element in their order, whatever the threads."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdock_array._arguments import normalize_axis
from opdock_array._native import Empty
from opdock_array._numeric import compute_dtype, is_long_sum
from opdock_array._ops import scatter as reference
from opdock_array._table import Array, Namespace
from opdock_kernel import jit, parallel
from opdock_kernel.classes import frozen

#: The neighbouring columns that one program on the CPU takes through all the updates.
_COLUMNS = 256
#: The most updates that one thread of a GPU folds at the first level.
_PART = 256
_INT64 = np.dtype(np.int64)


@jit
def _wrapped(index: int, size: int) -> int:
    if index < -size or index >= size:
        raise IndexError("a scatter's index is out of range")
    return index + size if index < 0 else index


@jit
def _targets_of_rows(indices: Array, sizes: Array, targets: Array) -> None:
    for (update,) in parallel(len(targets)):
        target = 0
        for axis in range(len(sizes)):
            target = target * sizes[axis] + _wrapped(int(indices[update, axis]), int(sizes[axis]))
        targets[update] = target


@jit
def _targets_of_elements(indices: Array, size: int, targets: Array) -> None:
    for outer, update, inner in parallel(indices.shape):
        at = _wrapped(int(indices[outer, update, inner]), size)
        targets[outer, update, inner] = (outer * size + at) * indices.shape[2] + inner


@frozen
class _Kernels:
    rows: Any
    elements: Any
    sorted_rows: Any


@functools.cache
def _kernels(reduction: str) -> _Kernels:
    @jit
    def combined(old: Any, new: Any) -> Any:
        if reduction == "add":
            return old + new
        if reduction == "mul":
            return old * new
        if reduction == "none":
            return new
        return np.maximum(old, new) if reduction == "max" else np.minimum(old, new)

    @jit
    def rows(targets: Array, updates: Array, y: Array) -> None:
        for (part,) in parallel((y.shape[1] + _COLUMNS - 1) // _COLUMNS):
            for update in range(len(targets)):
                row, new = y[targets[update]], updates[update]
                for at in range(part * _COLUMNS, min(part * _COLUMNS + _COLUMNS, len(row))):
                    row[at] = combined(row[at], new[at])

    @jit
    def elements(indices: Array, updates: Array, y: Array) -> None:
        for outer, part in parallel(len(y), (y.shape[2] + _COLUMNS - 1) // _COLUMNS):
            for update in range(indices.shape[1]):
                for at in range(part * _COLUMNS, min(part * _COLUMNS + _COLUMNS, y.shape[2])):
                    to = _wrapped(int(indices[outer, update, at]), y.shape[1])
                    y[outer, to, at] = combined(y[outer, to, at], updates[outer, update, at])

    @jit
    def sorted_rows(targets: Array, order: Array, updates: Array, parts: Array, y: Array) -> None:
        """Fold each run of equal targets in two levels, so that a long one is not one thread's."""
        for first, column in parallel(parts.shape):
            target = targets[order[first]]
            if first % _PART == 0 or targets[order[first - 1]] != target:
                total, at = parts.dtype.type(updates[order[first], column]), first + 1
                while at % _PART != 0 and at < len(order) and targets[order[at]] == target:
                    total = parts.dtype.type(combined(total, updates[order[at], column]))
                    at += 1
                parts[first, column] = total
        for start, place in parallel(parts.shape):
            target = targets[order[start]]
            if start == 0 or targets[order[start - 1]] != target:
                total, at = y[target, place], start
                while at < len(order) and targets[order[at]] == target:
                    total = combined(total, parts[at, place])
                    at += _PART - at % _PART
                y[target, place] = total

    return _Kernels(rows, elements, sorted_rows)


def _copy(empty: Empty, x: Array, reduction: str, count: int) -> Array:
    """Return the data in the dtype that as many as `count` updates of an element are folded in."""
    dtype = x.dtype if reduction == "none" else compute_dtype(x.dtype)
    is_long = reduction == "add" and is_long_sum(dtype, count)
    y = empty(x.shape, np.dtype(np.float64) if is_long else dtype)
    y[...] = x
    return y


def _fold_sorted(
    xp: Namespace, empty: Empty, kernels: _Kernels, targets: Array, updates: Array, y: Array
) -> None:
    order = xp.argsort(targets, kind="stable")
    kernels.sorted_rows(targets, order, updates, empty(updates.shape, y.dtype), y)


def _explained(run: Callable[..., Array], explain: Callable[..., Any]) -> Callable[..., Array]:
    """Let the reference raise for a bad index on the host, since it can say which one it is."""

    def checked(*inputs: Array) -> Array:
        try:
            return run(*inputs)
        except IndexError as error:
            failure = error
        explain(*inputs)
        raise failure

    return checked


def rows(xp: Namespace, empty: Empty, *, reduction: str) -> Callable[..., Array]:
    kernels = _kernels(reduction)

    @functools.lru_cache(maxsize=16)
    def on_device(sizes: tuple[int, ...]) -> Array:
        return xp.asarray(np.array(sizes, np.int64))

    def run(x: Array, indices: Array, updates: Array) -> Array:
        indexed, row = reference.indexed_shapes(x, indices, updates)
        count, width = math.prod(indices.shape[:-1]), math.prod(row)
        targets = empty((count,), _INT64)
        _targets_of_rows(indices.reshape(count, len(indexed)), on_device(indexed), targets)
        may_be_long = xp is np and reduction == "add" and is_long_sum(np.float32, count)
        y = _copy(empty, x, reduction, np.bincount(targets).max() if may_be_long else count)
        tables = updates.reshape(count, width), y.reshape(math.prod(indexed), width)
        if xp is np:
            kernels.rows(targets, *tables)
        else:
            _fold_sorted(xp, empty, kernels, targets, *tables)
        return y.astype(x.dtype, copy=False)

    explain = functools.partial(reference.scatter_nd, xp, reduction=reduction)
    return _explained(run, explain) if xp is np else run


def elements(xp: Namespace, empty: Empty, *, axis: int, reduction: str = "none") -> Any:
    kernels = _kernels(reduction)

    def run(x: Array, indices: Array, updates: Array) -> Array:
        reference.check_elements(x, indices, updates, axis)
        at = normalize_axis(axis, x.ndim)
        count, size = indices.shape[at], x.shape[at]
        y = _copy(empty, x, reduction, count)
        reached = (*indices.shape[:at], size, *indices.shape[at + 1 :])
        corner = tuple(map(slice, reached))
        part = y if reached == y.shape else y[corner].copy()
        outer, inner = math.prod(reached[:at]), math.prod(reached[at + 1 :])
        places, new = indices.reshape(outer, count, inner), updates.reshape(outer, count, inner)
        if xp is np:
            kernels.elements(places, new, part.reshape(outer, size, inner))
        else:
            _targets_of_elements(places, size, targets := empty(places.shape, _INT64))
            columns = new.reshape(new.size, 1), part.reshape(part.size, 1)
            _fold_sorted(xp, empty, kernels, targets.reshape(new.size), *columns)
        if part is not y:
            y[corner] = part
        return y.astype(x.dtype, copy=False)

    explain = functools.partial(reference.scatter_elements, xp, axis=axis, reduction=reduction)
    return _explained(run, explain) if xp is np else run
