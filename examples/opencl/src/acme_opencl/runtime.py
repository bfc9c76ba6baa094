"""All calls to pyopencl, which is imported only once a device is asked for."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock_core import DeviceUnavailableError, KernelError

# PoCL compiles a kernel again for each size of work-group, so there is only one.
_GROUP = 64
_opening = threading.Lock()


class BadIndexError(KernelError, IndexError):
    """A kernel met an index outside its axis."""


class Queue:
    """One OpenCL device, with its in-order queue and its compiled kernels."""

    def __init__(self, device: Any) -> None:
        import pyopencl

        self._cl = pyopencl
        self._context = pyopencl.Context([device])
        self._queue = pyopencl.CommandQueue(self._context)
        self._largest = device.max_mem_alloc_size
        self._kernels: dict[str, Any] = {}
        # A kernel object holds its arguments, so two threads must not set them at once.
        self._launching = threading.Lock()
        #: A kernel cannot raise. It sets this byte, and the next wait raises.
        self.bad_index = self.allocate(1)
        self.write(self.bad_index, 0, np.zeros(1, np.uint8))

    def allocate(self, nbytes: int) -> Any:
        if nbytes > self._largest:
            raise MemoryError(f"An OpenCL buffer holds up to {self._largest} bytes, not {nbytes}.")
        try:
            return self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, nbytes)
        except self._cl.MemoryError as error:
            raise MemoryError(str(error)) from error

    def write(self, memory: Any, offset: int, source: np.ndarray) -> None:
        """This blocks, since the caller is free to change `source` afterwards."""
        self._cl.enqueue_copy(self._queue, memory, source, dst_offset=offset, is_blocking=True)

    def read(self, memory: Any, offset: int, target: np.ndarray) -> None:
        self._cl.enqueue_copy(self._queue, target, memory, src_offset=offset, is_blocking=True)

    def move(self, source: Any, start: int, target: Any, offset: int, nbytes: int) -> None:
        self._cl.enqueue_copy(
            self._queue, target, source, src_offset=start, dst_offset=offset, byte_count=nbytes
        )

    def launch(self, source: str, count: int, arguments: Sequence[Any]) -> None:
        """Queue the kernel `run` of `source` on at least `count` work-items."""
        with self._launching:
            if source not in self._kernels:
                # One text serves all dtypes, and its test for NaN draws a warning for integers.
                self._kernels[source] = self._cl.Program(self._context, source).build(["-w"]).run
            items = -(-count // _GROUP) * _GROUP
            self._kernels[source](self._queue, (items,), (_GROUP,), *arguments)

    def wait(self) -> None:
        flag = np.empty(1, np.uint8)
        self.read(self.bad_index, 0, flag)
        if flag[0]:
            self.write(self.bad_index, 0, np.zeros(1, np.uint8))
            raise BadIndexError("An earlier Gather on opencl had an index that is out of range.")


def queues() -> list[Queue]:
    """Return one for each device of each platform."""
    with _opening:
        return _open()


@functools.cache
def _open() -> list[Queue]:
    remedy = 'Install a driver, or the one for CPUs: pip install "pyopencl[pocl]"'
    try:
        import pyopencl
    except ImportError as error:
        raise DeviceUnavailableError(f"pyopencl cannot be imported ({error}). {remedy}") from None
    try:
        devices = [device for each in pyopencl.get_platforms() for device in each.get_devices()]
    except pyopencl.Error as error:
        raise DeviceUnavailableError(f"OpenCL did not start ({error}). {remedy}") from None
    if not devices:
        raise DeviceUnavailableError(f"OpenCL has no device. {remedy}")
    return [Queue(device) for device in devices]
