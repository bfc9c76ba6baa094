"""cupy.cuda: devices, streams and memory."""

import contextlib as _contextlib
import itertools as _itertools
import time as _time
from collections.abc import Iterator
from typing import Any, Self

from opdock_simulator import _machine
from opdock_simulator._cupy import cublas as cublas
from opdock_simulator._cupy import runtime as runtime

_STREAM_HANDLES = _itertools.count(0x1000, 0x10)


class Device:
    def __init__(self, device: Any = None) -> None:
        self.id = runtime.getDevice() if device is None else int(device)
        self._earlier: list[int] = []

    def __enter__(self) -> Self:
        self._earlier.append(runtime.getDevice())
        if self.id != runtime.getDevice():
            runtime.setDevice(self.id)
        return self

    def __exit__(self, *details: object) -> None:
        if (earlier := self._earlier.pop()) != runtime.getDevice():
            runtime.setDevice(earlier)

    def __int__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"

    def synchronize(self) -> None:
        with self:
            runtime.deviceSynchronize()

    @property
    def compute_capability(self) -> str:
        return "{major}{minor}".format(**runtime.getDeviceProperties(self.id))

    @property
    def attributes(self) -> dict[str, int]:
        properties = runtime.getDeviceProperties(self.id)
        names = ("warpSize", "multiProcessorCount", "maxThreadsPerBlock")
        return {name[0].upper() + name[1:]: properties[name] for name in names}


def get_device_id() -> int:
    return runtime.getDevice()


def get_cublas_handle() -> int:
    return cublas._FIRST_HANDLE + runtime.getDevice()


def get_hipcc_path() -> str | None:
    return "hipcc" if _machine.current().has_hipcc else None


class Event:
    def __init__(
        self, block: bool = False, disable_timing: bool = False, interprocess: bool = False
    ) -> None:
        self._stream = None

    def record(self, stream: Any = None) -> Any:
        self._stream, self._time = stream or get_current_stream(), _time.perf_counter()

    def synchronize(self) -> None:
        _machine.current().wait("synchronize event")


def get_elapsed_time(start_event: Any, end_event: Any) -> float:
    return float(end_event._time - start_event._time) * 1e3


class Stream:
    null: "Stream"
    ptds: "Stream"

    def __init__(self, null: bool = False, non_blocking: bool = False, ptds: bool = False) -> None:
        self.ptr = 0 if null else runtime.streamPerThread if ptds else next(_STREAM_HANDLES)
        self.device_id = -1 if null or ptds else runtime.getDevice()

    def __enter__(self) -> Self:
        device = runtime.getDevice()
        if self.device_id not in (-1, device):
            raise RuntimeError(f"This stream was not created on device {device}")
        _machine.current().thread.streams.setdefault(device, []).append(self)
        return self

    def __exit__(self, *details: object) -> None:
        _machine.current().thread.streams[runtime.getDevice()].pop()

    def synchronize(self) -> None:
        _machine.current().wait("synchronize stream", self.ptr)

    def record(self, event: Any = None) -> Any:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Any) -> None:
        _machine.current().log.append(("wait", self.ptr, event._stream.ptr))


Stream.null = Stream(null=True)
Stream.ptds = Stream(ptds=True)


def get_current_stream(device_id: int = -1) -> Any:
    thread = _machine.current().thread
    entered = thread.streams.get(thread.device if device_id == -1 else device_id)
    return entered[-1] if entered else Stream.null


class Module:
    """Needs something that can run kernels, which `_kernels` puts in its place."""

    def load(self, cubin: bytes) -> None:
        raise NotImplementedError("nothing that runs kernels has been plugged into the stand-in")

    def get_function(self, name: str) -> Any:
        raise NotImplementedError("nothing that runs kernels has been plugged into the stand-in")


class Memory:
    def __init__(self, size: int) -> None:
        self._machine = _machine.current()
        self.ptr, self.size, self.device_id = 0, size, runtime.getDevice()
        if size:
            self.ptr = runtime.malloc(size)

    def __del__(self) -> None:
        if getattr(self, "ptr", 0):
            self._machine.free(self.ptr)


class UnownedMemory:
    def __init__(self, ptr: int, size: int, owner: Any, device_id: int = -1) -> None:
        self._machine = _machine.current()
        self.ptr, self.size, self._owner = ptr, size, owner
        self.device_id = self._machine.device_of(ptr) if device_id < 0 else device_id


class MemoryPointer:
    def __init__(self, mem: Any, offset: int) -> None:
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    @property
    def device(self) -> Any:
        return Device(self.device_id)


def alloc(size: int) -> Any:
    allocator = _machine.current().thread.allocator
    return allocator(size) if allocator else MemoryPointer(Memory(size), 0)


@_contextlib.contextmanager
def using_allocator(allocator: Any = None) -> Iterator[None]:
    thread = _machine.current().thread
    earlier, thread.allocator = thread.allocator, allocator
    try:
        yield
    finally:
        thread.allocator = earlier
