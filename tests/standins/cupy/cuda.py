"""cupy.cuda: devices, streams and memory."""

import contextlib as _contextlib
import itertools as _itertools

from standins.cupy import machine as _machine
from standins.cupy import runtime

_STREAM_HANDLES = _itertools.count(0x1000, 0x10)


class Device:
    def __init__(self, device=None):
        self.id = runtime.getDevice() if device is None else int(device)
        self._earlier = []

    def __enter__(self):
        self._earlier.append(runtime.getDevice())
        runtime.setDevice(self.id)
        return self

    def __exit__(self, *details):
        runtime.setDevice(self._earlier.pop())

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def synchronize(self):
        with self:
            runtime.deviceSynchronize()

    @property
    def compute_capability(self):
        return "{major}{minor}".format(**runtime.getDeviceProperties(self.id))

    @property
    def attributes(self):
        properties = runtime.getDeviceProperties(self.id)
        names = ("warpSize", "multiProcessorCount", "maxThreadsPerBlock")
        return {name[0].upper() + name[1:]: properties[name] for name in names}


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._stream = None

    def record(self, stream=None):
        self._stream = stream or get_current_stream()


class Stream:
    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr = 0 if null else runtime.streamPerThread if ptds else next(_STREAM_HANDLES)
        self.device_id = -1 if null or ptds else runtime.getDevice()

    def __enter__(self):
        device = runtime.getDevice()
        if self.device_id not in (-1, device):
            raise RuntimeError(f"This stream was not created on device {device}")
        _machine.current().thread.streams.setdefault(device, []).append(self)
        return self

    def __exit__(self, *details):
        _machine.current().thread.streams[runtime.getDevice()].pop()

    def synchronize(self):
        _machine.current().log.append(("synchronize stream", self.ptr))

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        _machine.current().log.append(("wait", self.ptr, event._stream.ptr))


Stream.null = Stream(null=True)
Stream.ptds = Stream(ptds=True)


def get_current_stream(device_id=-1):
    thread = _machine.current().thread
    entered = thread.streams.get(thread.device if device_id == -1 else device_id)
    return entered[-1] if entered else Stream.null


class Module:
    """Needs something that can run kernels, which `standins.host_gpu` puts in its place."""

    def load(self, cubin):
        raise NotImplementedError("nothing that runs kernels has been plugged into the stand-in")

    def get_function(self, name):
        raise NotImplementedError("nothing that runs kernels has been plugged into the stand-in")


class Memory:
    def __init__(self, size):
        self._machine = _machine.current()
        self.ptr, self.size, self.device_id = 0, size, runtime.getDevice()
        if size:
            self.ptr = runtime.malloc(size)

    def __del__(self):
        if getattr(self, "ptr", 0):
            self._machine.free(self.ptr)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self._machine = _machine.current()
        self.ptr, self.size, self._owner = ptr, size, owner
        self.device_id = self._machine.device_of(ptr) if device_id < 0 else device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    @property
    def device(self):
        return Device(self.device_id)


def alloc(size):
    allocator = _machine.current().thread.allocator
    return allocator(size) if allocator else MemoryPointer(Memory(size), 0)


@_contextlib.contextmanager
def using_allocator(allocator=None):
    thread = _machine.current().thread
    earlier, thread.allocator = thread.allocator, allocator
    try:
        yield
    finally:
        thread.allocator = earlier
