"""A pool of device memory, since the driver's own calls are slow and wait for the whole card."""

import sys
import threading
from collections.abc import Hashable
from typing import Any

import attrs

from opdock_core import Allocator
from opdock_gpu._cupy import cupy

_SMALLEST = 512
# cudaError_t and hipError_t agree on this.
_OUT_OF_MEMORY = 2


def _size_class(nbytes: int) -> int:
    """Round up by at most an eighth, so that inputs of changing sizes reuse each other's blocks."""
    step = max(_SMALLEST, 1 << max(0, nbytes.bit_length() - 4))
    return -(-nbytes // step) * step


@attrs.define
class _Block:
    address: int
    size: int
    #: The stream that it was last handed out on. Holding it keeps its handle from being reused.
    stream: Any
    queue: Hashable


class PoolAllocator(Allocator):
    """Hands out device addresses, and reuses a block only on the stream that freed it.

    A block is freed while the kernels that use it are still queued. Whatever that same stream is
    given later runs after them; on another stream it might not.
    """

    def __init__(self) -> None:
        # Single operations on these are atomic. A lock could be met by a finaliser on the thread
        # that holds it.
        self._live: dict[tuple[int, int], _Block] = {}
        self._free: dict[tuple[int, Hashable, int], list[_Block]] = {}
        # `free` runs in finalisers, where nothing can be imported and globals may be gone.
        self._cuda: Any = None
        self._is_exiting = sys.is_finalizing

    def allocate(self, nbytes: int, index: int) -> int:
        if self._cuda is None:
            self._cuda = cupy.cuda
        size, (stream, queue) = _size_class(nbytes), self._current(index)
        try:
            block = self._free[index, queue, size].pop()
        except (KeyError, IndexError):
            block = _Block(self._malloc(size, index), size, stream, queue)
        if block.queue != queue:
            self._wait_for(block.stream, stream, index)
            block.stream, block.queue = stream, queue
        self._live[index, block.address] = block
        return block.address

    def free(self, handle: int, index: int) -> None:
        if self._is_exiting():
            return
        block = self._live.pop((index, handle))
        self._free.setdefault((index, self._current(index)[1], block.size), []).append(block)

    def empty_cache(self) -> None:
        for (index, _, _), blocks in self._free.copy().items():
            with self._cuda.Device(index):
                while (block := _take(blocks)) is not None:
                    self._cuda.runtime.free(block.address)

    def _current(self, index: int) -> tuple[Any, Hashable]:
        stream = self._cuda.get_current_stream(index)
        if stream.ptr == self._cuda.runtime.streamPerThread:
            # Every thread's own default stream has this one handle.
            return stream, threading.current_thread()
        return stream, stream.ptr

    def _wait_for(self, earlier: Any, stream: Any, index: int) -> None:
        """An array often outlives the `with stream:` that made it, and its kernels may too."""
        with self._cuda.Device(index):
            if earlier.ptr == self._cuda.runtime.streamPerThread:
                self._cuda.runtime.deviceSynchronize()
            else:
                stream.wait_event(earlier.record())

    def _malloc(self, size: int, index: int) -> int:
        runtime = self._cuda.runtime
        with self._cuda.Device(index):
            try:
                return int(runtime.malloc(size))
            except runtime.CUDARuntimeError as error:
                if error.status != _OUT_OF_MEMORY:
                    raise
            except OverflowError:
                pass
            # Core empties our cache and asks again. What CuPy keeps for the caller can go too.
            cupy.get_default_memory_pool().free_all_blocks()
            free, total = runtime.memGetInfo()
        held = sum(block.size for (i, _), block in self._live.copy().items() if i == index)
        raise MemoryError(
            f"The card has {free:,} of {total:,} bytes free, and the pool has reserved {held:,}."
        )


def _take(blocks: list[_Block]) -> _Block | None:
    try:
        return blocks.pop()
    except IndexError:
        return None
