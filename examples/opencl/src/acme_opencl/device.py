"""The device, and its arrays."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from acme_opencl.runtime import Queue, queues
from opdock_core import Buffer, Device


@dataclass(frozen=True, eq=False)
class Array:
    """Contiguous elements, from `offset` bytes into a buffer. NumPy cannot read them."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def queue(self) -> Queue:
        return queues()[self.buffer.index]


class OpenCL(Device):
    name = "opencl"

    def probe(self) -> int:
        return len(queues())

    def locate(self, x: object) -> int | None:
        return x.buffer.index if isinstance(x, Array) else None

    def view(self, buffer: Buffer, offset: int, shape: tuple[int, ...], dtype: Any) -> Array:
        return Array(buffer, offset, shape, dtype)

    def copy(self, source: Any, target: Any) -> None:
        if not source.size:
            return
        if isinstance(source, np.ndarray):
            target.queue.write(target.buffer.handle, target.offset, _bytes_of(source))
        elif isinstance(target, np.ndarray):
            source.queue.read(source.buffer.handle, source.offset, _bytes_of(target))
        else:
            places = source.buffer.handle, source.offset, target.buffer.handle, target.offset
            source.queue.move(*places, source.size * source.dtype.itemsize)

    def synchronize(self, index: int) -> None:
        queues()[index].wait()

    def may_overlap(self, a: Array, b: Array) -> bool:
        return a.buffer is b.buffer


def _bytes_of(x: np.ndarray) -> np.ndarray:
    return x.reshape(-1).view(np.uint8)
