"""TopK and NonMaxSuppression, which take the best of a row from a binary heap of its positions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdock_array._arguments import normalize_axis
from opdock_array._native import Empty
from opdock_array._numeric import to_host, widen
from opdock_array._ops.detection import suppression_limits
from opdock_array._ops.sorting import top_count
from opdock_array._table import Array, Namespace
from opdock_kernel import jit, parallel

#: So many scores, or boxes, are tested with no branch between them.
_RUN = 32
_INT64 = np.dtype(np.int64)


@jit
def _precedes(values: Array, i: int, j: int, largest: bool) -> bool:
    """Whether position i is the better. NaN is the largest, and a tie goes to the earlier."""
    a, b = (values[i], values[j]) if largest else (values[j], values[i])
    return bool(a > b or (not a < b and (i < j if (a != a) == (b != b) else a != a)))


@jit
def _sift(heap: Array, size: int, at: int, values: Array, largest: bool, best_first: bool) -> None:
    """Move the item at `at` down to its place."""
    item = heap[at]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            child += int(_precedes(values, heap[child + 1], heap[child], largest) == best_first)
        if _precedes(values, item, heap[child], largest) == best_first:
            break
        heap[at], at = heap[child], child
    heap[at] = item


@functools.cache
def _top_kernel(largest: bool) -> Any:
    @jit
    def keep_best(x: Array, y: Array, positions: Array) -> None:
        """The worst of those kept is at the root, so most values are turned away at once."""
        count = positions.shape[2]
        for outer, inner in parallel(x.shape[0], x.shape[1]):
            values, heap = x[outer, inner], positions[outer, inner]
            for at in range(count):
                heap[at] = at
            for at in reversed(range(count // 2)):
                _sift(heap, count, at, values, largest, False)
            worst = values[heap[0]]
            for at in range(count, len(values)):
                if values[at] <= worst if largest else values[at] >= worst:
                    continue
                if _precedes(values, at, heap[0], largest):
                    heap[0] = at
                    _sift(heap, count, 0, values, largest, False)
                    worst = values[heap[0]]
            for size in reversed(range(count)):
                heap[0], heap[size] = heap[size], heap[0]
                _sift(heap, size, 0, values, largest, False)
                y[outer, inner, size] = values[heap[size]]

    return keep_best


def top_k(xp: Namespace, empty: Empty, *, axis: int, largest: int, sorted: int) -> Any:
    kernel = _top_kernel(bool(largest))

    def run(x: Array, k: Array) -> tuple[Array, Array]:
        at = normalize_axis(axis, x.ndim)
        before, after = x.shape[:at], x.shape[at + 1 :]
        shape = (*before, top_count(k, x.shape[at]), *after)
        y, positions = empty(shape, x.dtype), empty(shape, _INT64)
        if y.size:
            folded = math.prod(before), -1, math.prod(after)
            kernel(*[array.reshape(folded).swapaxes(1, 2) for array in (x, y, positions)])
        return y, positions

    return run


@jit
def _candidates(scores: Array, floor: Any, heap: Array) -> int:
    """List the positions of the scores above the floor, and return how many there are."""
    size = 0
    for start in range(0, len(scores), _RUN):
        stop, found = min(start + _RUN, len(scores)), np.int32(0)
        for at in range(start, stop):
            found += np.int32(scores[at] == scores[at] if floor is None else scores[at] > floor)
        if found:
            for at in range(start, stop):
                heap[size] = at
                size += int(scores[at] == scores[at] if floor is None else scores[at] > floor)
    return size


@jit
def _span(box: Array, axis: int, is_centred: bool) -> tuple[Any, Any]:
    one, other = box[axis], box[axis + 2]
    if is_centred:
        one, other = one - other / 2, one + other / 2
    return np.minimum(one, other), np.maximum(one, other)


@jit
def _is_covered(box: tuple[Any, ...], kept: Array, count: int, overlap: Any) -> bool:
    top, bottom, left, right, area = box
    for start in range(0, count, _RUN):
        found = np.int32(0)
        for at in range(start, min(start + _RUN, count)):
            height = max(min(bottom, kept[1, at]) - max(top, kept[0, at]), 0)
            shared = height * max(min(right, kept[3, at]) - max(left, kept[2, at]), 0)
            found += np.int32(shared / (area + kept[4, at] - shared) > overlap)
        if found:
            return True
    return False


@jit
def _suppress(
    boxes: Array,
    scores: Array,
    overlap: Any,
    floor: Any,
    is_centred: bool,
    heaps: Array,
    kept: Array,
    chosen: Array,
    counts: Array,
) -> None:
    for image, kind in parallel(scores.shape[0], scores.shape[1]):
        own, heap, count = scores[image, kind], heaps[image, kind], 0
        size = _candidates(own, floor, heap)
        for at in reversed(range(size // 2)):
            _sift(heap, size, at, own, True, True)
        while size > 0 and count < chosen.shape[2]:
            best, size = heap[0], size - 1
            heap[0] = heap[size]
            _sift(heap, size, 0, own, True, True)
            top, bottom = _span(boxes[image, best], 0, is_centred)
            left, right = _span(boxes[image, best], 1, is_centred)
            box = top, bottom, left, right, (bottom - top) * (right - left)
            if not _is_covered(box, kept[image, kind], count, overlap):
                for part in range(5):
                    kept[image, kind, part, count] = box[part]
                chosen[image, kind, count] = best
                count += 1
        counts[image, kind] = count


@jit
def _list_chosen(chosen: Array, counts: Array, ends: Array, y: Array) -> None:
    for image, kind in parallel(counts.shape):
        count = counts[image, kind]
        first = ends[image * counts.shape[1] + kind] - count
        for at in range(count):
            y[first + at, 0], y[first + at, 1] = image, kind
            y[first + at, 2] = chosen[image, kind, at]


def suppression(xp: Namespace, empty: Empty, *, center_point_box: int) -> Callable[..., Array]:
    def run(boxes: Array, scores: Array, *limits: Array | None) -> Array:
        most, overlap, floor = suppression_limits(boxes, scores, *limits)
        boxes, scores, lanes = widen(boxes), widen(scores), scores.shape[:2]
        most = max(min(most, scores.shape[2]), 0)
        if not most or not scores.size:
            return empty((0, 3), _INT64)
        position = np.dtype(np.int32 if scores.shape[2] < 2**31 else np.int64)
        heaps, kept = empty(scores.shape, position), empty((*lanes, 5, most), boxes.dtype)
        chosen, counts = empty((*lanes, most), position), empty(lanes, _INT64)
        thresholds = np.float32(overlap), None if floor is None else np.float32(floor)
        _suppress(boxes, scores, *thresholds, bool(center_point_box), heaps, kept, chosen, counts)
        ends = xp.cumsum(counts)
        _list_chosen(chosen, counts, ends, y := empty((int(to_host(ends[-1])), 3), _INT64))
        return y

    return run
