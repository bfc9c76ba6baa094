"""cupy.ndarray: the strict namespace's array, kept in the memory of a card."""

import math
from typing import Any

import numpy as np

from opdock_simulator import _machine as machine
from opdock_simulator._cupy import cuda, runtime
from opdock_simulator._strict_namespace import DTYPES, StrictArray, waits

DLPACK_CUDA, DLPACK_ROCM = 2, 10


class _Bytes:
    """The base of every NumPy view of a card's memory, by which a view is told from a result."""

    def __init__(self, mem: Any) -> None:
        self.mem = mem
        self.__array_interface__ = {
            "data": (mem.ptr or 1, False),
            "shape": (mem.size,),
            "typestr": "|u1",
            "version": 3,
        }


def _memory_of(data: Any) -> Any:
    while data is not None and not isinstance(data, _Bytes):
        data = getattr(data, "base", None)
    return data and data.mem


def _require_current(operands: Any) -> None:
    for x in operands:
        if isinstance(x, list | tuple):
            _require_current(x)
        elif isinstance(x, ndarray) and x._mem.device_id != runtime.getDevice():
            raise ValueError(
                f"The device where the array resides ({x._mem.device_id}) is different "
                f"from the current device ({runtime.getDevice()})."
            )


class ndarray(StrictArray):
    """`data.ptr` is a real address on the host, which compiled code may read and write."""

    def __init__(
        self,
        shape: Any,
        dtype: Any = float,
        memptr: Any = None,
        strides: Any = None,
        order: Any = "C",
    ) -> None:
        dtype, shape = np.dtype(dtype), tuple(np.atleast_1d(shape).tolist())
        if dtype not in DTYPES:
            raise ValueError(f"Unsupported dtype {dtype}")
        if memptr is None:
            memptr = cuda.alloc(math.prod(shape) * dtype.itemsize)
        self._mem = memptr.mem
        memory, offset = np.asarray(_Bytes(self._mem)), memptr.ptr - self._mem.ptr
        self._data = np.ndarray(shape, dtype, memory, offset, strides, order)

    @classmethod
    def _result(cls, data: Any, operands: Any) -> Any:
        for x in operands:
            if isinstance(x, ndarray) and x._data is data:
                return x
        if data.dtype not in DTYPES:
            raise ValueError(f"Unsupported dtype {data.dtype}")
        if (mem := _memory_of(data)) is not None:
            view = cls.__new__(cls)
            view._mem, view._data = mem, data
            return view
        _require_current(operands)
        # The order of NumPy's result is kept, so that nothing comes to rely on C order.
        strides = data.strides if data.flags.owndata and data.size else None
        result = cls(data.shape, data.dtype, cuda.alloc(data.nbytes), strides)
        result._data[...] = data
        return result

    @property
    def data(self) -> Any:
        address = self._data.__array_interface__["data"][0]
        return cuda.MemoryPointer(self._mem, address - self._mem.ptr if self._mem.ptr else 0)

    @property
    def device(self) -> Any:
        return cuda.Device(self._mem.device_id)

    def get(
        self, stream: Any = None, order: str = "C", out: Any = None, blocking: bool = True
    ) -> Any:
        waits.append("get")
        if out is None:
            return self._data.copy(order)
        self._match(out)
        out[...] = self._data
        return out

    def _on_host(self) -> Any:
        return super()._on_host() if machine.current().is_strict else self.get()

    def set(self, arr: Any, stream: Any = None) -> None:
        self._match(arr)
        if not (self._data.flags.c_contiguous or self._data.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        self._data[...] = arr

    def _match(self, host: Any) -> None:
        if not isinstance(host, np.ndarray) or host.dtype != self.dtype:
            raise TypeError(f"Only a numpy.ndarray of {self.dtype} can be copied")
        if host.shape != self.shape:
            raise ValueError(f"Shape mismatch: {host.shape} and {self.shape}")

    def __setitem__(self, index: Any, value: Any) -> None:
        _require_current([self, value])
        super().__setitem__(index, value)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_ROCM if runtime.is_hip else DLPACK_CUDA, self._mem.device_id

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        """The capsule is only a view, and only `from_dlpack` can open it."""
        ours = cuda.get_current_stream(self._mem.device_id).ptr
        if stream != -1 and (theirs := 0 if stream in (None, 1) else stream) != ours:
            machine.current().log.append(("wait", theirs, ours))
        return [self[...]]

    def __repr__(self) -> str:
        return f"cupy.{self._data!r}"


def from_dlpack(array: Any, *, device: Any = None, copy: Any = None) -> Any:
    kind, index = array.__dlpack_device__()
    if kind != (DLPACK_ROCM if runtime.is_hip else DLPACK_CUDA):
        raise BufferError(f"CuPy is built for another platform than DLPack's device type {kind}")
    # To DLPack, CUDA's default stream is 1 and ROCm's is 0.
    stream = cuda.get_current_stream(index).ptr or int(not runtime.is_hip)
    return array.__dlpack__(stream=stream, max_version=(1, 0)).pop()
