"""The maximum or the sum of every window, at a cost that does not grow with the padding.

Both are separable, so a k by k window costs 2k passes, not k * k.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._numeric import summed
from opdock_array._table import Array, Namespace
from opdock_array._windows import BLOCK_ELEMENTS, Sweep, pad_to_reach, window_view

#: The index of what is not in the input. It is greater than any other.
_NOWHERE = int(np.iinfo(np.int64).max)


def window_sums(xp: Namespace, x: Array, sweeps: Sequence[Sweep]) -> Array:
    for axis, sweep in _passes(xp, x, sweeps):
        groups = _tap_groups(xp, x, axis, sweep, 0)
        parts = (g if g.shape[axis] == 1 else summed(xp, g, [axis]) for g in groups)
        x = _with_idle_steps(xp, functools.reduce(xp.add, parts), axis, sweep, 0)
    return x


def window_maxima(
    xp: Namespace, x: Array, sweeps: Sequence[Sweep], *, locate: bool
) -> tuple[Array, Array | None]:
    """Return the maximum of every window.

    With `locate`, also the row-major index in its image of each first maximum, or -1.
    """
    lowest = -math.inf if x.dtype.kind == "f" else int(np.iinfo(x.dtype).min)
    places = None
    if locate:
        places = xp.arange(math.prod(x.shape[2:]), dtype="int64").reshape(x.shape[2:])
        places = xp.broadcast_to(places, x.shape)
    for axis, sweep in _passes(xp, x, sweeps):
        groups = _tap_groups(xp, x, axis, sweep, lowest)
        parts = (g if g.shape[axis] == 1 else xp.max(g, axis=axis, keepdims=True) for g in groups)
        maxima = functools.reduce(xp.maximum, parts)
        if places is not None:
            first = _first_places(xp, x, places, maxima, axis, sweep, lowest)
            places = _with_idle_steps(xp, first, axis, sweep, _NOWHERE)
        x = _with_idle_steps(xp, maxima, axis, sweep, lowest)
    return x, None if places is None else xp.where(places == _NOWHERE, -1, places)


def _first_places(
    xp: Namespace, x: Array, places: Array, maxima: Array, axis: int, sweep: Sweep, lowest: float
) -> Array:
    """Return the index of each window's first maximum.

    Padding can tie with an input of the lowest value, but has no index.
    """
    pairs = zip(
        _tap_groups(xp, x, axis, sweep, lowest),
        _tap_groups(xp, places, axis, sweep, _NOWHERE),
        strict=True,
    )
    hits = (xp.where((value == maxima) | (value != value), at, _NOWHERE) for value, at in pairs)
    return functools.reduce(xp.minimum, (xp.min(hit, axis=axis, keepdims=True) for hit in hits))


def _passes(xp: Namespace, x: Array, sweeps: Sequence[Sweep]) -> list[tuple[int, Sweep]]:
    """Return the order in which the axes are reduced.

    Axes that grow come last, so that no step is larger than both the input and the result.
    """
    check_allocation(xp, [*x.shape[:2], *(sweep.steps for sweep in sweeps)], x.itemsize)
    return sorted(enumerate(sweeps, 2), key=lambda pair: pair[1].steps > pair[1].size)


def _is_gathered(sweep: Sweep) -> bool:
    return sweep.padded_size > 2 * sweep.size + 2 or not sweep.steps


def _tap_groups(xp: Namespace, x: Array, axis: int, sweep: Sweep, fill: float) -> Iterator[Array]:
    """Yield what the taps see, some at a time, with `axis` replaced by (taps, steps)."""
    others = math.prod([*x.shape[:axis], *x.shape[axis + 1 :]])
    if _is_gathered(sweep):
        yield from _gathered(xp, x, axis, sweep, fill, others)
        return
    still = [Sweep(size, 1, 1, 1, 0, 0, size) for size in x.shape[axis + 1 :]]
    padded = pad_to_reach(xp, x, [sweep, *still], fill)
    windows = window_view(xp, padded, [sweep, *still])
    windows = windows[(*[slice(None)] * (axis + 1), *[0] * len(still))]
    # NumPy is slow to reduce along a short axis, so a few taps of many steps come one by one.
    count = 1 if sweep.taps <= sweep.steps else _group_size(others * sweep.steps)
    for at in range(0, sweep.taps, count):
        yield windows[(*[slice(None)] * axis, slice(at, at + count))]


def _gathered(
    xp: Namespace, x: Array, axis: int, sweep: Sweep, fill: float, others: int
) -> Iterator[Array]:
    """Gather the windows' taps from the input, without padding it.

    Only the steps whose windows meet the input, each from its first tap that lies on it.
    """
    steps = sweep.busy_steps
    firsts, counts = sweep.taps_within(steps, 0, sweep.size)
    if not (most := int(counts.max(initial=0))):
        shape = (*x.shape[:axis], 1, len(steps), *x.shape[axis + 1 :])
        yield xp.full(shape, fill, dtype=x.dtype)
    firsts, counts = np.where(counts > 0, firsts, 0).astype(np.int64), counts.astype(np.int64)
    count, border = _group_size(others * len(steps)), xp.asarray(fill, dtype=x.dtype)
    for at in range(0, most, count):
        taps: Any = np.arange(at, min(at + count, most))[:, None]
        inside = taps < counts
        positions = np.where(inside, firsts + taps * min(sweep.dilation, sweep.size), 0)
        mask = xp.asarray(inside.reshape(*inside.shape, *[1] * (x.ndim - axis - 1)))
        yield xp.where(mask, xp.take(x, xp.asarray(positions), axis=axis), border)


def _group_size(elements_per_tap: int) -> int:
    return max(BLOCK_ELEMENTS // 4 // max(elements_per_tap, 1), 1)


def _with_idle_steps(xp: Namespace, reduced: Array, axis: int, sweep: Sweep, fill: float) -> Array:
    """Drop the axis of the taps, and put in the steps whose windows hold only padding."""
    lead = [slice(None)] * axis
    busy = reduced[(*lead, 0)]
    if busy.shape[axis] == sweep.steps:
        return busy
    y = xp.full((*busy.shape[:axis], sweep.steps, *busy.shape[axis + 1 :]), fill, dtype=busy.dtype)
    y[(*lead, slice(sweep.busy_steps.start, sweep.busy_steps.stop))] = busy
    return y
