"""A wrapper that shows the mistakes which a pool's rounding and reuse would hide."""

import ctypes

from opdock_core import Allocator
from standins.cupy.machine import GUARD, GUARD_BYTES
from standins.strict_namespace import JUNK


class GuardedAllocator(Allocator):
    """Fills memory with junk when it is given and when it is freed, and guards its exact end."""

    def __init__(self, machine, inner):
        self._machine, self._inner, self._sizes = machine, inner, {}

    def allocate(self, nbytes, index):
        address = self._inner.allocate(nbytes + GUARD_BYTES, index)
        ctypes.memset(address, JUNK, nbytes)
        ctypes.memset(address + nbytes, GUARD, GUARD_BYTES)
        self._sizes[address] = nbytes
        return address

    def free(self, handle, index):
        nbytes = self._sizes.pop(handle)
        self._check(handle, nbytes)
        ctypes.memset(handle, JUNK, nbytes)
        self._inner.free(handle, index)

    def empty_cache(self):
        self._inner.empty_cache()

    def check_live_memory(self):
        for address, nbytes in self._sizes.copy().items():
            self._check(address, nbytes)

    def _check(self, address, nbytes):
        if ctypes.string_at(address + nbytes, GUARD_BYTES).count(GUARD) != GUARD_BYTES:
            self._machine.faults.append(f"something wrote past a buffer of {nbytes} bytes")
