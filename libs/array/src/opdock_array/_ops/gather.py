"""Reading the elements that indices or a condition pick."""

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._arguments import normalize_axis
from opdock_array._bounds import checked_indices
from opdock_array._numeric import selected, widen
from opdock_array._table import Array, Namespace, kernel


def check_element_indices(shape: tuple[int, ...], indices: Array, axis: int) -> None:
    if indices.ndim != len(shape) or any(
        indices.shape[other] > size for other, size in enumerate(shape) if other != axis
    ):
        raise ValueError(
            f"indices has shape {indices.shape} and data {shape}: "
            f"indices needs the same rank, and may be larger only on axis {axis}"
        )


def element_coordinates(
    xp: Namespace, shape: tuple[int, ...], indices: Array, axis: int, op: str
) -> tuple[Array, ...]:
    """For each axis of `shape`, where GatherElements reads and ScatterElements writes."""
    axis = normalize_axis(axis, len(shape))
    check_element_indices(shape, indices, axis)
    return tuple(
        checked_indices(xp, indices, shape[axis], op)
        if other == axis
        else _positions(xp, size, len(shape) - other - 1)
        for other, size in enumerate(indices.shape)
    )


def _positions(xp: Namespace, size: int, later_axes: int) -> Array:
    return xp.arange(size).reshape((size,) + (1,) * later_axes)


@kernel("Gather")
def gather(xp: Namespace, x: Array, indices: Array, *, axis: int) -> Array:
    axis = normalize_axis(axis, x.ndim)
    before, size = (slice(None),) * axis, x.shape[axis]
    if xp is np and indices.ndim == 0 and -size <= (index := indices.item()) < size:
        return x[(*before, index, ...)]
    positions = checked_indices(xp, indices, size, "Gather")
    if x.flags.c_contiguous:  # take is faster, but would first copy all of any other array.
        return x.take(positions, axis)
    return x[(*before, positions)]


@kernel("GatherElements")
def gather_elements(xp: Namespace, x: Array, indices: Array, *, axis: int) -> Array:
    return x[element_coordinates(xp, x.shape, indices, axis, "GatherElements")]


@kernel("GatherND")
def gather_nd(xp: Namespace, x: Array, indices: Array, *, batch_dims: int) -> Array:
    if not (
        0 <= batch_dims < indices.ndim
        and 1 <= indices.shape[-1] <= x.ndim - batch_dims
        and all(x.shape[axis] in (1, indices.shape[axis]) for axis in range(batch_dims))
    ):
        raise ValueError(
            f"indices has shape {indices.shape} and data {x.shape}: they must share their first "
            f"{batch_dims} sizes, and the last size of indices counts further axes of data"
        )
    # The extra axis keeps a single element an array, which a string otherwise would not be.
    tuples = indices[None]
    batches = [_positions(xp, x.shape[axis], indices.ndim - axis - 2) for axis in range(batch_dims)]
    picks = [
        checked_indices(xp, tuples[..., part], x.shape[batch_dims + part], "GatherND")
        for part in range(indices.shape[-1])
    ]
    return x[(*batches, *picks)][0, ...]


@kernel("Compress")
def compress(xp: Namespace, x: Array, condition: Array, *, axis: int | None) -> Array:
    if condition.ndim != 1:
        raise ValueError(f"condition has shape {condition.shape}: pass a vector")
    if axis is None:
        x, axis = x.ravel(), 0
    axis = normalize_axis(axis, x.ndim)
    return x.take(xp.nonzero(condition[: x.shape[axis]])[0], axis)


@kernel("NonZero")
def nonzero(xp: Namespace, x: Array) -> Array:
    if x.ndim == 0:
        return xp.empty((0, xp.nonzero(widen(x).reshape(1))[0].size), np.int64)
    return xp.stack(xp.nonzero(widen(x))).astype(np.int64, copy=False)


@kernel("OneHot")
def one_hot(xp: Namespace, indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    axis = normalize_axis(axis, indices.ndim + 1)
    if depth.size != 1 or not 0 <= depth.item() < np.inf:
        raise ValueError(f"depth is {depth.tolist()}: pass one finite number, 0 or more")
    if values.shape != (2,):
        raise ValueError(f"values has shape {values.shape}: pass [off_value, on_value]")
    count = int(depth.item())
    check_allocation(xp, [*indices.shape, count], values.itemsize + 1)
    classes = xp.expand_dims(indices, axis).astype(np.int64, copy=False)
    if indices.dtype.kind != "u":
        classes = xp.where(classes < 0, classes + count, classes)
    is_hot = classes == _positions(xp, count, indices.ndim - axis)
    return selected(xp, is_hot, values[1:], values[:1])


@kernel("ReverseSequence")
def reverse_sequence(
    xp: Namespace, x: Array, lengths: Array, *, batch_axis: int, time_axis: int
) -> Array:
    if {batch_axis, time_axis} != {0, 1}:
        raise ValueError("one of batch_axis and time_axis must be 0, and the other 1")
    if x.ndim < 2 or lengths.shape != (x.shape[batch_axis],):
        raise ValueError(
            f"the input has shape {x.shape} and sequence_lens {lengths.shape}: "
            f"give one length for each entry of axis {batch_axis}"
        )
    steps = x.shape[time_axis]
    ends = checked_indices(xp, lengths, steps + 1, "ReverseSequence", from_end=False)
    ends = xp.expand_dims(ends, time_axis)
    time = _positions(xp, steps, batch_axis)
    batch = _positions(xp, x.shape[batch_axis], time_axis)
    source = xp.where(time < ends, ends - 1 - time, time)
    return x[source, batch] if time_axis == 0 else x[batch, source]
