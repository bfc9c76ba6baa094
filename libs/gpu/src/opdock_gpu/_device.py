"""The device whose arrays are CuPy's. Work is queued on the caller's current stream."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from opdock_core import (
    HIP,
    ArgumentError,
    Buffer,
    Device,
    DeviceOption,
    DeviceUnavailableError,
    Registry,
)
from opdock_gpu._array_engine import dtypes
from opdock_gpu._cupy import cupy
from opdock_gpu._faults import raise_faults
from opdock_gpu._pool import PoolAllocator
from opdock_gpu._probe import Vendor, count_cards
from opdock_gpu._replay.recording import note_allocation, note_upload, spoil

if TYPE_CHECKING:
    from opdock_kernel.emitting import Executable, Program

# DLDeviceType: kDLCUDA and kDLCUDAManaged; kDLROCM.
_DLPACK_CUDA, _DLPACK_ROCM = (2, 13), (10,)
_SMALL_COPY_BYTES = 64 << 10


def register_device(registry: Registry, vendor: Vendor) -> None:
    """Add the vendor's device type, with a pool allocator at priority 0."""
    registry.add_device(_CupyDevice(registry, vendor))
    registry.set_allocator(vendor.device_type, PoolAllocator(), priority=0)


class _CupyDevice(Device):
    def __init__(self, registry: Registry, vendor: Vendor) -> None:
        self.name = vendor.device_type
        self._registry = registry
        self._vendor = vendor
        self._is_hip = vendor.device_type == HIP

    @functools.cached_property
    def _count(self) -> int:
        return count_cards(self._vendor)

    def probe(self) -> int:
        return self._count

    def locate(self, x: Any) -> int | None:
        # Every device is asked about every value, and none of them is CuPy's until it is imported.
        module: Any = sys.modules.get("cupy")
        if not hasattr(module, "ndarray") or not isinstance(x, module.ndarray):
            return None
        return int(x.data.device_id) if module.cuda.runtime.is_hip == self._is_hip else None

    def adopt(self, x: Any) -> Any:
        kind, _ = x.__dlpack_device__()
        if kind not in (_DLPACK_ROCM if self._is_hip else _DLPACK_CUDA):
            return None
        try:
            self.probe()
        except DeviceUnavailableError as error:
            raise DeviceUnavailableError(
                f"This {type(x).__name__} is on {self.name}, which is unavailable: {error}"
            ) from None
        # CuPy names that card's current stream to the producer, which makes it wait for the data.
        return cupy.from_dlpack(x)

    def view(
        self, buffer: Buffer, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Any:
        if dtype not in dtypes():
            raise ArgumentError(
                f"CuPy has no arrays of {dtype}, so they cannot be kept on {buffer.device}. "
                "Use the CPU, or give a Session fallback=True."
            )
        note_allocation(array := cupy.ndarray(shape, dtype, _pointer(buffer, offset)))
        return array

    def copy(self, source: Any, target: Any) -> None:
        if isinstance(source, np.ndarray):
            note_upload(target)
        else:
            spoil()
        if isinstance(target, np.ndarray):
            source.get(out=target)
            raise_faults()
        elif not isinstance(source, np.ndarray):
            cupy.copyto(target, source)
        elif source.nbytes <= _SMALL_COPY_BYTES:
            # The driver has finished with pageable memory when it returns, so this need not wait.
            target.set(source.copy())
        else:
            # The caller's memory may be pinned, and that is read only when the copy's turn comes.
            target.set(source)
            cupy.cuda.get_current_stream(target.data.device_id).synchronize()

    @contextlib.contextmanager
    def activate(self, index: int) -> Iterator[None]:
        cuda = cupy.cuda
        with cuda.Device(index), cuda.using_allocator(self._allocate):
            # Entering the card that is current already would give a new thread no context.
            cuda.runtime.setDevice(index)
            yield

    def synchronize(self, index: int) -> None:
        with self.activate(index):
            cupy.cuda.runtime.deviceSynchronize()
            raise_faults()

    def contiguous(self, x: Any) -> Any:
        return x if x.flags.c_contiguous else x.copy(order="C")

    def may_overlap(self, a: Any, b: Any) -> bool:
        # cupy.may_share_memory says no where the owners differ, as with two slices from DLPack.
        (a_start, a_end), (b_start, b_end) = _extent(a), _extent(b)
        return max(a_start, b_start) < min(a_end, b_end)

    def emit_kernel(self, program: "Program") -> "Executable":
        # Every program loads this module, and few of them need the code generator.
        from opdock_gpu._kernels.toolchain import TOOLCHAINS
        from opdock_gpu._language.executable import GpuExecutable

        # The vendor's plugin names its toolchain as it registers its kernels.
        self._registry.target(self.name)
        if self.name not in TOOLCHAINS:
            raise DeviceUnavailableError(
                f"The kernel {program.name} cannot be compiled for {self.name}, whose plugin has "
                "not registered a toolchain. `opdock doctor` shows whether it failed to load."
            )
        return GpuExecutable(TOOLCHAINS[self.name], program)

    @property
    def array_type(self) -> Any:
        return cupy.ndarray

    def repeat_call(self, *details: Any) -> Any:
        from opdock_gpu._replay.eager import shortcut

        return shortcut(*details)

    def plan_runner(self, *details: Any) -> Any:
        from opdock_gpu._replay.sessions import PlanRunner

        return PlanRunner(*details)

    def _allocate(self, nbytes: int) -> Any:
        # CuPy allocates for work of its own.
        spoil()
        device = DeviceOption(self.name, cupy.cuda.runtime.getDevice())
        return _pointer(Buffer(self._registry.get_allocator(self.name), nbytes, device), 0)


def _pointer(buffer: Buffer, offset: int) -> Any:
    cuda = cupy.cuda
    memory = cuda.UnownedMemory(int(buffer.handle), buffer.nbytes, buffer, buffer.index)
    return cuda.MemoryPointer(memory, offset)


def _extent(x: Any) -> tuple[int, int]:
    if x.size == 0:
        return 0, 0
    spans = [(size - 1) * stride for size, stride in zip(x.shape, x.strides, strict=True)]
    start = x.data.ptr + sum(span for span in spans if span < 0)
    return start, start + sum(map(abs, spans)) + x.itemsize
