"""A caching allocator of aligned host memory."""

import functools
import mmap
import os
from typing import Any

import numpy as np

from opdock_core import Allocator
from opdock_core.planning import ForkSafeLock, signal_error, suppress

ALIGNMENT = 64
HUGE_PAGE = 2 << 20
_MAX_CACHED_BYTES = 256 << 20


@functools.lru_cache(1024)
def _size_class(nbytes: int) -> int:
    """Return the size of the block that serves a request.

    Round up by at most an eighth, so that inputs of changing sizes reuse each other's blocks.
    """
    step = max(ALIGNMENT, 1 << max(0, nbytes.bit_length() - 4))
    return -(-nbytes // step) * step


def _new_block(size: int) -> tuple[int, Any]:
    """Return an aligned address, and the object that owns the memory there."""
    if size < HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        block, alignment = np.empty(size + ALIGNMENT, np.uint8), ALIGNMENT
    else:
        try:
            mapping = mmap.mmap(-1, size + HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError) as error:
            if signal_error():
                raise
            raise MemoryError(error) from error
        # Huge pages are only a gain in speed, and some kernels are built without them.
        with suppress(OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE)
        block, alignment = np.frombuffer(mapping, np.uint8), HUGE_PAGE
    return -(-block.ctypes.data // alignment) * alignment, block


class CachingAllocator(Allocator):
    """The CPU's allocator.

    Keeps freed blocks for reuse, since new pages cost a fault each on first touch.

    A signal's handler may raise at any call, so none stands between a list's change and its count.
    """

    #: A fused region takes smaller blocks from NumPy, unless all are to be filled with junk.
    _numpy_below = 0 if os.environ.get("OPDOCK_FILL_JUNK", "") not in ("", "0") else 64 << 10

    def __init__(self) -> None:
        # Re-entrant, since the garbage collector can free a block while the lock is held.
        self._lock = ForkSafeLock()
        self._blocks: dict[int, tuple[int, Any]] = {}
        #: Free addresses by size class, the class that was used longest ago first.
        self._free: dict[int, list[int]] = {}
        self._cached_bytes = 0

    def allocate(self, nbytes: int, index: int) -> int:
        size = _size_class(nbytes)
        with self._lock:
            # A somewhat larger block serves too. It has its pages, and may still be in cache.
            found = size
            while found < 2 * size:
                if addresses := self._free.get(found):
                    address = addresses[-1]
                    del addresses[-1]
                    self._cached_bytes -= found
                    return address
                found = _size_class(found + 1)
        address, owner = _new_block(size)
        self._blocks[address] = size, owner
        return address

    def free(self, handle: int, index: int) -> None:
        size = self._blocks[handle][0]
        with self._lock:
            addresses = self._free.setdefault(size, [])
            del self._free[size]
            addresses += [handle]
            self._free[size] = addresses
            self._cached_bytes += size
            if self._cached_bytes > _MAX_CACHED_BYTES:
                self._shrink_to(_MAX_CACHED_BYTES)

    def empty_cache(self) -> None:
        with self._lock:
            self._shrink_to(0)

    def _shrink_to(self, limit: int) -> None:
        for size, addresses in self._free.copy().items():
            while addresses and self._cached_bytes > limit:
                self._cached_bytes -= size
                del self._blocks[addresses[-1]], addresses[-1]


#: That of the global registry, and of the stored plans that run before it has loaded.
GLOBAL_ALLOCATOR = CachingAllocator()
