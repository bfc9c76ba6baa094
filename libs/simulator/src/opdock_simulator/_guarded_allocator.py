"""A wrapper that shows the mistakes which a pool's rounding and reuse would hide."""

import ctypes

from opdock_core import Allocator
from opdock_simulator._machine import GUARD, GUARD_BYTES, Machine
from opdock_simulator._strict_namespace import JUNK


class GuardedAllocator(Allocator):
    """Fills memory with junk when it is given and when it is freed, and guards its exact end."""

    def __init__(self, machine: Machine, inner: Allocator) -> None:
        self._machine, self._inner = machine, inner
        self._sizes: dict[int, int] = {}

    def allocate(self, nbytes: int, index: int) -> int:
        address: int = self._inner.allocate(nbytes + GUARD_BYTES, index)
        ctypes.memset(address, JUNK, nbytes)
        ctypes.memset(address + nbytes, GUARD, GUARD_BYTES)
        self._sizes[address] = nbytes
        return address

    def free(self, handle: int, index: int) -> None:
        nbytes = self._sizes.pop(handle)
        self._check(handle, nbytes)
        ctypes.memset(handle, JUNK, nbytes)
        self._inner.free(handle, index)

    def empty_cache(self) -> None:
        self._inner.empty_cache()

    def check_live_memory(self) -> None:
        for address, nbytes in self._sizes.copy().items():
            self._check(address, nbytes)

    def _check(self, address: int, nbytes: int) -> None:
        if ctypes.string_at(address + nbytes, GUARD_BYTES).count(GUARD) != GUARD_BYTES:
            self._machine.faults.append(f"something wrote past a buffer of {nbytes} bytes")
            ctypes.memset(address + nbytes, GUARD, GUARD_BYTES)
