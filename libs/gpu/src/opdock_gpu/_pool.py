"""A pool of device memory, since the driver's own calls are slow and wait for the whole card."""

import collections
import itertools
import sys
import threading
from collections.abc import Hashable
from typing import Any, TypeAlias

import attrs

from opdock_core import Allocator
from opdock_gpu._cupy import cupy

_SMALLEST = 512
# cudaError_t and hipError_t agree on this.
_OUT_OF_MEMORY = 2
#: One stream has about 200 sizes. With a new stream for each request, there is no end to them.
MAX_BUCKETS = 1024

#: Free blocks that can serve the same requests: their card, their queue and their size.
_Bucket: TypeAlias = tuple[int, Hashable, int]


def _size_class(nbytes: int) -> int:
    """Round up by at most an eighth, so that inputs of changing sizes reuse each other's blocks."""
    step = max(_SMALLEST, 1 << max(0, nbytes.bit_length() - 4))
    return -(-nbytes // step) * step


@attrs.define(repr=False)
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
        # A finaliser can interrupt the thread that holds the lock, so `free` uses only these two,
        # on which single operations are atomic.
        self._live: dict[tuple[int, int], _Block] = {}
        self._returned: collections.deque[tuple[_Bucket, _Block]] = collections.deque()
        self._lock = threading.Lock()
        #: The oldest comes first, and none is empty.
        self._buckets: dict[_Bucket, list[_Block]] = {}
        #: Blocks on their way to the driver, with their cards. An interrupt leaves the rest here.
        self._surplus: list[tuple[int, _Block]] = []
        # `free` runs in finalisers, where nothing can be imported and globals may be gone.
        self._cuda: Any = None
        self._is_exiting = sys.is_finalizing

    def allocate(self, nbytes: int, index: int) -> int:
        if self._cuda is None:
            self._cuda = cupy.cuda
        size, (stream, queue) = _size_class(nbytes), self._current(index)
        if (block := self._take((index, queue, size))) is None:
            self._keep(MAX_BUCKETS)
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
        self._returned.append(((index, self._current(index)[1], block.size), block))

    def empty_cache(self) -> None:
        self._keep(0)

    def _take(self, bucket: _Bucket) -> _Block | None:
        with self._lock:
            self._sort_returned()
            blocks = self._buckets.get(bucket)
            if blocks and len(blocks) == 1:
                del self._buckets[bucket]
            return blocks.pop() if blocks else None

    def _sort_returned(self) -> None:
        while self._returned:
            bucket, block = self._returned.popleft()
            self._buckets.setdefault(bucket, []).append(block)

    def _keep(self, count: int) -> None:
        """Give all but the newest buckets back to the driver, which waits for their kernels."""
        with self._lock:
            self._sort_returned()
            oldest = list(itertools.islice(self._buckets, max(len(self._buckets) - count, 0)))
            for bucket in oldest:
                self._surplus += [(bucket[0], block) for block in self._buckets[bucket]]
                del self._buckets[bucket]
        while (surplus := self._next_surplus()) is not None:
            with self._cuda.Device(surplus[0]):
                self._cuda.runtime.free(surplus[1].address)

    def _next_surplus(self) -> tuple[int, _Block] | None:
        with self._lock:
            return self._surplus.pop() if self._surplus else None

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
