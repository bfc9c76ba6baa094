"""Reading the kinds of argument that many operators have."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from opdock_array._table import Array


def normalize_axis(axis: int, ndim: int) -> int:
    """`axis` counted from the front."""
    if not -ndim <= axis < ndim:
        remedy = f"use one from {-ndim} to {ndim - 1}" if ndim else "a scalar has no axes"
        raise ValueError(f"axis {axis} is out of range for rank {ndim}: {remedy}")
    return axis + ndim if axis < 0 else axis


def normalize_axes(axes: Iterable[int], ndim: int) -> tuple[int, ...]:
    """Distinct `axes` counted from the front, in the order given."""
    normal = tuple([normalize_axis(axis, ndim) for axis in axes])
    if len(set(normal)) != len(normal):
        raise ValueError(f"axes {list(normal)} repeat an axis: name each only once")
    return normal


def scalar(name: str, x: Array) -> Any:
    """The one element of an input that is on the host, as a Python number."""
    if x.size != 1:
        raise ValueError(f"{name} has shape {x.shape}: pass a scalar")
    return x.item()


def check_range(name: str, indices: np.ndarray, count: int) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < count:
        raise IndexError(
            f"{name} run from {indices.min()} to {indices.max()}, but there are only {count}"
        )
