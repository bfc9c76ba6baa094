"""The allocator."""

from typing import Any

from acme_opencl.runtime import queues
from opdock_core import Allocator

_SMALLEST = 256


class Pool(Allocator):
    """Keeps freed buffers by size, which is a power of two.

    Queued work may still use a freed buffer. Its next user joins the same in-order queue, and so
    comes later. There is no lock: the garbage collector can call `free` from within `allocate`.
    """

    def __init__(self) -> None:
        self._spare: dict[tuple[int, int], list[Any]] = {}

    def allocate(self, nbytes: int, index: int) -> Any:
        size = max(_SMALLEST, 1 << (nbytes - 1).bit_length())
        try:
            return self._spare[index, size].pop()
        except LookupError:
            return queues()[index].allocate(size)

    def free(self, handle: Any, index: int) -> None:
        self._spare.setdefault((index, handle.size), []).append(handle)

    def empty_cache(self) -> None:
        """OpenCL itself keeps a released buffer until the work that uses it is done."""
        self._spare = {}
