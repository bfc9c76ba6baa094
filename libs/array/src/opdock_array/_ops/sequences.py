"""Sequences, which are lists, and optionals, which are a value or None.

In a loop, the kernels that read or change one item get a stand-in for the list that is cheap to
copy. It has only `len`, `copy`, `insert`, and one item's `[]` and `del`.
"""

import itertools
from typing import Any

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._arguments import normalize_axis, scalar
from opdock_array._table import Array, Namespace, kernel


def _index(position: np.ndarray | int, length: int, *, past_end: bool = False) -> int:
    index = position if isinstance(position, int) else scalar("position", position)
    if not -length <= index < length + past_end:
        raise IndexError(f"position {index} is out of range for a sequence of {length} tensors")
    return index + length * (index < 0)


@kernel("SequenceEmpty")
def sequence_empty(xp: Namespace, *, dtype: int | None) -> list[Array]:
    return []


@kernel("SequenceConstruct")
def sequence_construct(xp: Namespace, *tensors: Array) -> list[Array]:
    return list(tensors)


@kernel("SequenceLength")
def sequence_length(xp: Namespace, sequence: list[Array]) -> Array:
    return xp.asarray(len(sequence), dtype=np.int64)


@kernel("SequenceAt")
def sequence_at(xp: Namespace, sequence: list[Array], position: np.ndarray) -> Array:
    return sequence[_index(position, len(sequence))]


@kernel("SequenceInsert")
def sequence_insert(
    xp: Namespace, sequence: list[Array], tensor: Array, position: np.ndarray | None = None
) -> list[Array]:
    if sequence and sequence[0].dtype != tensor.dtype:
        raise ValueError(
            f"the sequence holds {sequence[0].dtype}, but the tensor is {tensor.dtype}: cast it"
        )
    index = _index(len(sequence) if position is None else position, len(sequence), past_end=True)
    longer = sequence.copy()
    longer.insert(index, tensor)
    return longer


@kernel("SequenceErase")
def sequence_erase(
    xp: Namespace, sequence: list[Array], position: np.ndarray | None = None
) -> list[Array]:
    shorter = sequence.copy()
    del shorter[_index(-1 if position is None else position, len(sequence))]
    return shorter


@kernel("SplitToSequence")
def split_to_sequence(
    xp: Namespace, x: Array, split: np.ndarray | None = None, *, axis: int, keepdims: int
) -> list[Array]:
    axis = normalize_axis(axis, x.ndim)
    size, before = x.shape[axis], (slice(None),) * axis
    if split is None and not keepdims:
        return [x[(*before, index, ...)] for index in range(size)]
    if split is None or split.ndim == 0:
        step = 1 if split is None else int(split)
        if step < 1:
            raise ValueError(f"a scalar split must be positive, not {step}")
        edges = [*range(0, size, step), size]
    else:
        if split.ndim != 1 or (split < 0).any() or split.sum() != size:
            raise ValueError(
                f"split is {split.tolist()}: it must list sizes that add up to {size}, "
                f"the size of axis {axis}"
            )
        edges = [0, *itertools.accumulate(split.tolist())]
    return [x[(*before, slice(start, stop))] for start, stop in itertools.pairwise(edges)]


@kernel("ConcatFromSequence")
def concat_from_sequence(
    xp: Namespace, sequence: list[Array], *, axis: int, new_axis: int
) -> Array:
    if not sequence:
        raise ValueError("the sequence is empty, so the result has no shape: insert a tensor first")
    check_allocation(xp, [sum(x.size for x in sequence)], sequence[0].itemsize)
    join = xp.stack if new_axis else xp.concatenate
    return join(sequence, axis=normalize_axis(axis, sequence[0].ndim + bool(new_axis)))


@kernel("Optional")
def optional(xp: Namespace, value: Any = None, *, type: Any) -> Any:
    return value


@kernel("OptionalHasElement")
def optional_has_element(xp: Namespace, value: Any = None) -> Array:
    return xp.asarray(value is not None)


@kernel("OptionalGetElement")
def optional_get_element(xp: Namespace, value: Any = None) -> Any:
    if value is None:
        raise ValueError("the optional is empty: test it with OptionalHasElement first")
    return value
