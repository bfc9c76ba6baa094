"""Check the arguments of a call, and describe them by what the generated code depends on."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opdock_core import ArgumentError, DeviceOption
from opdock_core.planning import Target, as_array
from opdock_kernel.scalar_ops import DTYPES

#: How hard NumPy may try to show that two arrays whose bounds overlap share no element.
_MAX_OVERLAP_WORK = 10_000


class ArrayType(NamedTuple):
    dtype: str
    rank: int
    unit_stride: bool


#: A number's is its class, such as `int` or `np.float32`. That of None is None.
ArgumentType: TypeAlias = ArrayType | type | None


def accept(what: str, value: Any, target: Target) -> tuple[Any, ArgumentType, DeviceOption | None]:
    """Return an argument as a launch takes it, with its type and, for an array, its device."""
    if value is None:
        return None, None, None
    if isinstance(value, np.generic) and value.dtype.name in DTYPES:
        return value, value.dtype.type, None
    for kind in (bool, int, float):
        if isinstance(value, kind):
            if kind is int and not -(1 << 63) <= value < 1 << 63:
                raise ArgumentError(f"{what} does not fit int64. Pass np.uint64, or a float.")
            return np.dtype(kind).type(value), kind, None
    if isinstance(value, np.ndarray) or (
        target.locate(value) is None and hasattr(value, "__dlpack__")
    ):
        value = value if type(value) is np.ndarray else _adopted(value, target)
    if (device := target.locate(value)) is None:
        raise ArgumentError(
            f"{what} is a {type(value).__name__}, but a kernel takes arrays, numbers and None. "
            "Convert it with np.asarray, or pass its items one by one."
        )
    return value, _array_type(what, value), device


def _adopted(value: Any, target: Target) -> Any:
    array = as_array(value, target)
    if isinstance(value, np.ndarray) and not np.may_share_memory(array, value):
        return np.asarray(value)  # What is written must reach the caller's memory.
    return array


def _array_type(what: str, array: Any) -> ArrayType:
    dtype, shape = array.dtype, array.shape
    if dtype.name not in DTYPES or not dtype.isnative:
        raise ArgumentError(
            f"{what} has dtype {dtype}, but a kernel takes bool, integers and floats of 16 to 64 "
            "bits, in the machine's byte order. Convert it with .astype()."
        )
    strides = getattr(array, "strides", None)
    is_ragged = any(s % dtype.itemsize for s, n in zip(strides or (), shape, strict=False) if n > 1)
    if is_ragged or (type(array) is np.ndarray and not array.flags.aligned):
        raise ArgumentError(f"{what} is not aligned to its elements. Pass a copy of it.")
    unit_stride = not strides or strides[-1] == dtype.itemsize or shape[-1] <= 1
    return ArrayType(dtype.name, len(shape), unit_stride)


def check_written(
    kernel: str, arrays: Mapping[str, Any], written: Collection[str], target: Target
) -> None:
    """Raise unless each array that is written may be, and has its memory to itself."""
    for name in written:
        array = arrays[name]
        if type(array) is np.ndarray and not array.flags.writeable:
            raise ArgumentError(f"{kernel} writes to {name}, which is read-only. Pass a copy.")
        if _overlaps_itself(array):
            raise ArgumentError(
                f"{kernel} writes to {name}, whose elements may share memory, as a broadcast "
                "array's do. Pass a copy."
            )
        for other, neighbour in arrays.items():
            if other != name and _overlap(array, neighbour, target):
                raise ArgumentError(
                    f"{kernel} writes to {name}, which shares memory with {other}. Pass a copy of "
                    "one. To work in place, take the array as a single parameter."
                )


def _overlaps_itself(array: Any) -> bool:
    if 0 in array.shape:
        return False
    reach = array.dtype.itemsize
    strides = map(abs, getattr(array, "strides", None) or ())
    for stride, size in sorted(zip(strides, array.shape, strict=False)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def _overlap(a: Any, b: Any, target: Target) -> bool:
    if 0 in a.shape or 0 in b.shape:
        return False
    if type(a) is not np.ndarray:
        return a is b or target.driver.may_overlap(a, b)
    try:
        return bool(np.shares_memory(a, b, max_work=_MAX_OVERLAP_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
