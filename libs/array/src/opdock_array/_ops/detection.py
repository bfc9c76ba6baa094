"""Operators on boxes. The boxes decide how much work there is, so they are read on the host."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._interpolation import (
    Tap,
    interpolate,
    linear_taps,
    pixel_rows,
    read_pixels,
    weighted_pixels,
)
from opdock_array._numeric import to_host, widen
from opdock_array._table import Array, Namespace, kernel
from opdock_array._windows import blocks


def _check_regions(x: Array, rois: Array, width: int, bins: list[int]) -> None:
    if x.ndim != 4:
        raise ValueError(f"X has shape {x.shape}; it must be (N, C, H, W)")
    if rois.ndim != 2 or rois.shape[1] != width:
        raise ValueError(f"rois has shape {rois.shape}; it must be (regions, {width})")
    if not np.isfinite(rois).all():
        raise ValueError("rois holds NaN or an infinity; give every region finite corners")
    if len(bins) != 2 or min(bins) < 1:
        raise ValueError(f"the pooled shape is {bins}; give a positive height and width")


def _check_images(x: Array, images: Array, count: int) -> None:
    if images.shape != (count,):
        raise ValueError(f"the batch indices have shape {images.shape}; it must be ({count},)")
    wrong = images[(images < 0) | (images >= x.shape[0])]
    if wrong.size:
        raise IndexError(f"batch index {wrong[0]} is out of range: X has {x.shape[0]} images")


def _alike(samples: Array, cost: int) -> Iterator[tuple[Array, int, int]]:
    """Blocks of regions whose bins take the same number of samples down and across."""
    for down, across in np.unique(samples, axis=0).tolist():
        if down > 0 and across > 0:
            check_allocation(np, [down, across, cost], 16, "the samples of a region")
            regions = np.flatnonzero((samples == (down, across)).all(axis=1))
            for (cut,) in blocks(regions.shape, cost * down * across):
                yield regions[cut], down, across


def _spread(along: Array, axis: int) -> Array:
    """(regions, bins, samples) of one axis, to broadcast as (regions, *bins, *samples)."""
    return along[:, None, :, None, :] if axis else along[:, :, None, :, None]


def _aligned_taps(start: Array, pitch: Array, bins: int, samples: int, size: int) -> list[Tap]:
    start, pitch = start[:, None, None], pitch[:, None, None]
    corners = start + np.arange(bins, dtype=start.dtype)[:, None] * pitch
    position = corners + (np.arange(samples, dtype=start.dtype) + 0.5) * pitch / samples
    # Up to a pixel outside the image, a sample takes the value at the edge; further out, zero.
    outside = (position < -1) | (position > size)
    return [
        (np.where(outside, -1, np.minimum(index, size - 1)), weight)
        for index, weight in linear_taps(np, np.clip(position, 0, size - 1))
    ]


def aligned_regions(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    coordinate_transformation_mode: str,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> tuple[Array, Array, Array]:
    """Check RoiAlign's arguments. Return each region's corner, pitch and samples for a bin."""
    if mode not in ("avg", "max"):
        raise ValueError(f"mode is {mode!r}; use avg or max")
    if coordinate_transformation_mode not in ("half_pixel", "output_half_pixel"):
        raise ValueError(
            f"coordinate_transformation_mode is {coordinate_transformation_mode!r}; "
            "use half_pixel or output_half_pixel"
        )
    rois, images, bins = widen(rois), batch_indices, [output_height, output_width]
    _check_regions(x, rois, 4, bins)
    _check_images(x, images, len(rois))
    shifted = coordinate_transformation_mode == "half_pixel"
    corners = rois[:, [1, 0, 3, 2]] * spatial_scale - (0.5 if shifted else 0)
    starts, spans = corners[:, :2], corners[:, 2:] - corners[:, :2]
    pitches = (spans if shifted else np.maximum(spans, 1)) / np.array(bins, dtype=rois.dtype)
    samples = np.full(pitches.shape, sampling_ratio) if sampling_ratio > 0 else np.ceil(pitches)
    return starts, pitches, samples


@kernel("RoiAlign")
def roi_align(xp: Namespace, x: Array, rois: Array, images: Array, **given: Any) -> Array:
    starts, pitches, samples = aligned_regions(x, rois, images, **given)
    mode, bins = given["mode"], [given["output_height"], given["output_width"]]
    rows, sizes = pixel_rows(xp, widen(x)), x.shape[2:]
    check_allocation(xp, [len(rois), *bins, x.shape[1]], 2 * rows.itemsize)
    y = xp.zeros((len(rois), *bins, x.shape[1]), dtype=rows.dtype)
    for regions, *counts in _alike(samples.astype(np.int64), x.shape[1] * bins[0] * bins[1]):
        taps = []
        for axis in (0, 1):
            start, pitch = starts[regions, axis], pitches[regions, axis]
            on_host = _aligned_taps(start, pitch, bins[axis], counts[axis], sizes[axis])
            taps.append([tuple(xp.asarray(_spread(a, axis)) for a in tap) for tap in on_host])
        image = xp.asarray(images[regions]).reshape(-1, 1, 1, 1, 1)
        if mode == "avg":
            part = interpolate(xp, rows, sizes, image, taps).mean(axis=(3, 4))
        else:
            # ONNX's test data takes the largest weighted corner, not the largest sample.
            terms = weighted_pixels(xp, rows, sizes, image, taps)
            part = functools.reduce(xp.maximum, terms).max(axis=(3, 4))
        y[xp.asarray(regions)] = part
    return xp.moveaxis(y, -1, 1).astype(x.dtype, order="C")


@kernel("MaxRoiPool")
def max_roi_pool(
    xp: Namespace, x: Array, rois: Array, *, pooled_shape: list[int], spatial_scale: float
) -> Array:
    rois = widen(rois)
    _check_regions(x, rois, 5, pooled_shape)
    images = rois[:, 0].astype(np.int64)
    _check_images(x, images, len(rois))
    corners = rois[:, [2, 1, 4, 3]] * spatial_scale
    # Halves round away from zero, as in Fast R-CNN.
    corners = np.trunc(corners + np.copysign(0.5, corners))
    check_allocation(np, [len(rois), *pooled_shape, x.shape[1]], 2 * x.itemsize)
    sizes, bounds = x.shape[2:], []
    for axis, bins in enumerate(pooled_shape):
        start, end = corners[:, axis, None], corners[:, axis + 2, None]
        edges = np.arange(bins + 1, dtype=rois.dtype) * (np.maximum(end - start + 1, 1) / bins)
        limits = np.stack((np.floor(edges[:, :-1]), np.ceil(edges[:, 1:]))) + start
        bounds.append(np.clip(limits, 0, sizes[axis]).astype(np.int64)[..., None])
    samples = np.stack([(stop - first).max(axis=(1, 2)) for first, stop in bounds], axis=1)

    rows = pixel_rows(xp, widen(x))
    y = xp.zeros((len(rois), *pooled_shape, x.shape[1]), dtype=rows.dtype)
    for regions, *counts in _alike(samples, x.shape[1] * pooled_shape[0] * pooled_shape[1]):
        indices = []
        for axis in (0, 1):
            first, stop = bounds[axis][:, regions]
            # A short bin repeats its last pixel, and an empty one reads the zero outside.
            index = np.where(
                stop > first, np.minimum(first + np.arange(counts[axis]), stop - 1), -1
            )
            indices.append(xp.asarray(_spread(index, axis)))
        image = xp.asarray(images[regions]).reshape(-1, 1, 1, 1, 1)
        y[xp.asarray(regions)] = read_pixels(xp, rows, sizes, image, indices).max(axis=(3, 4))
    return xp.moveaxis(y, -1, 1).astype(x.dtype, order="C")


def _scalar(value: Array | None, default: float | None) -> Array:
    return default if value is None or value.size == 0 else value.reshape(-1)[0]


def _greedy_selection(lanes: Array, low: Array, high: Array, limit: int, overlap: float) -> Array:
    """Which boxes survive, of boxes sorted by lane and then best first. Lanes run in step."""
    areas = np.prod(high - low, axis=0)
    chosen = np.zeros(len(lanes), dtype=bool)
    alive = np.arange(len(lanes))
    for _ in range(limit):
        if not alive.size:
            break
        leads = np.diff(lanes[alive], prepend=-1) != 0
        best = alive[leads]
        chosen[best] = True
        rivals = best[np.cumsum(leads) - 1]
        sides = np.minimum(high.take(alive, axis=1), high.take(rivals, axis=1))
        sides -= np.maximum(low.take(alive, axis=1), low.take(rivals, axis=1))
        shared = np.prod(np.maximum(sides, 0), axis=0)
        # Two boxes of no area give NaN, and so do not suppress each other.
        alive = alive[~(leads | (shared / (areas[alive] + areas[rivals] - shared) > overlap))]
    return chosen


def suppression_limits(
    boxes: Array,
    scores: Array,
    max_output_boxes_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
) -> tuple[int, Any, Any]:
    """Check the inputs of NonMaxSuppression, and return the last three as numbers, or None."""
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ValueError(
            f"boxes has shape {boxes.shape} and scores {scores.shape}; "
            "they must be (batches, boxes, 4) and (batches, classes, boxes)"
        )
    overlap, floor = _scalar(iou_threshold, 0), _scalar(score_threshold, None)
    if not 0 <= overlap <= 1:
        raise ValueError(f"iou_threshold is {overlap}; it must be from 0 to 1")
    return int(_scalar(max_output_boxes_per_class, 0)), overlap, floor


@kernel("NonMaxSuppression")
def non_max_suppression(
    xp: Namespace,
    boxes: Array,
    scores: Array,
    max_output_boxes_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int,
) -> Array:
    limits = max_output_boxes_per_class, iou_threshold, score_threshold
    limit, overlap, floor = suppression_limits(boxes, scores, *limits)
    boxes, scores = to_host(boxes), to_host(scores)
    # A score equal to the threshold is dropped, as TensorFlow and ONNX Runtime drop it.
    found = np.argwhere(scores == scores if floor is None else scores > floor)
    lanes = found[:, 0] * scores.shape[1] + found[:, 1]
    order = np.lexsort((-scores[tuple(found.T)], lanes))
    found, lanes = found[order], lanes[order]
    one, other = np.split(np.ascontiguousarray(boxes[found[:, 0], found[:, 2]].T), 2)
    if center_point_box:
        one, other = one - other / 2, one + other / 2
    low, high = np.minimum(one, other), np.maximum(one, other)
    return xp.asarray(found[_greedy_selection(lanes, low, high, limit, overlap)], dtype="int64")
