"""Arrays on memory that a program names by its address, or passes as a DLPack capsule."""

import ctypes
import math
import re
import weakref
from types import SimpleNamespace
from typing import Any

import attrs
import numpy as np

from opdock.ort._errors import misuse
from opdock_core import (
    CPU,
    CUDA,
    HIP,
    DeviceOption,
    as_dtype,
    dtype_from_code,
    registry,
)
from opdock_kernel.classes import frozen

#: The types of device whose allocators' handles are known to be addresses.
_ADDRESSED = (CPU, CUDA, HIP)
_DLPACK_BFLOAT = 4
_PACKED = re.compile(r"u?int[24]$|float[46]_")


@attrs.define(eq=False)
class Token:
    """Stands for an array on a device that has no addresses, for as long as it is kept."""

    array: Any
    device: DeviceOption

    def number(self) -> int:
        _TOKENS[id(self)] = self
        return id(self)


_TOKENS: weakref.WeakValueDictionary[int, Token] = weakref.WeakValueDictionary()


def element_dtype(element_type: Any) -> np.dtype[Any]:
    """Return the dtype of a block of memory, given as NumPy or ONNX's `TensorProto` names it."""
    is_code = isinstance(element_type, int)
    dtype = dtype_from_code(element_type) if is_code else as_dtype(element_type)
    if dtype.hasobject or _PACKED.match(dtype.name):
        raise misuse(
            "A block of memory cannot hold strings, or elements of under a byte. Pass such a "
            "tensor to run() as a NumPy array."
        )
    return dtype


def address_of(token: Token) -> int:
    """Return the address of an array's first element, or a number that stands for the array."""
    array, kind = token.array, token.device.device_type
    if kind not in _ADDRESSED:
        return token.number()
    return int(array.ctypes.data if kind == CPU else array.data.ptr) if array.size else 0


def array_at(address: int, device: DeviceOption, element_type: Any, shape: Any) -> Any:
    """Return an array on the caller's memory, which the caller must keep alive."""
    dtype, sizes, address = element_dtype(element_type), tuple(map(int, shape)), int(address)
    target = registry.target(device)
    if min(sizes, default=1) <= 0:
        return target.empty(sizes, dtype)
    if address <= 0:
        raise misuse(f"{address} is not the address of a tensor of shape {list(sizes)}.")
    if device.device_type in _ADDRESSED:
        # Not a real `Buffer`, which would count the memory as opdock's, and free it.
        borrowed: Any = SimpleNamespace(
            handle=address,
            nbytes=math.prod(sizes) * dtype.itemsize,
            device=device,
            index=device.device_id,
        )
        with target.activated():
            return target.driver.view(borrowed, 0, sizes, dtype)
    token = _TOKENS.get(address)
    if not token or (token.device, token.array.dtype, token.array.shape) != (device, dtype, sizes):
        raise misuse(
            f"Memory on {device} has no addresses. Pass the data_ptr() of a live OrtValue that "
            "has this device, shape and type, or bind the OrtValue itself."
        )
    return token.array


@frozen
class Capsule:
    """Gives a bare DLPack capsule the protocol through which libraries take one."""

    _capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        tensor = _tensor_in(self._capsule)
        return tensor.device_type, tensor.device_id


class _DLTensor(ctypes.Structure):
    """How DLPack's description of a tensor starts."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


def _tensor_in(capsule: Any) -> _DLTensor:
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    get_pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    return _DLTensor.from_address(get_pointer(capsule, b"dltensor"))


def capsule_of(array: Any, **options: Any) -> Any:
    """Export an array. NumPy cannot export bfloat16, so that goes as integers and is relabelled."""
    if type(array) is not np.ndarray or array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__()
    _tensor_in(capsule).type_code = _DLPACK_BFLOAT
    return capsule


def writable(array: Any) -> Any:
    """NumPy takes the memory of a bare capsule for read-only, since the capsule cannot say."""
    if type(array) is not np.ndarray:
        return array
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=array))
