"""Allocators, the buffers that own their handles, and the statistics."""

import abc
from collections.abc import Callable
from typing import Any

import attrs

from opdock_core._device import DeviceOption
from opdock_core._errors import OutOfMemoryError
from opdock_core._host import ForkSafeLock


class Allocator(abc.ABC):
    """The source of memory for one type of device. It may be called from any thread."""

    @abc.abstractmethod
    def allocate(self, nbytes: int, index: int) -> Any:
        """Return a handle to at least `nbytes` (1 or more), or raise `MemoryError`.

        On the CPU the handle is an address, aligned to 64 bytes.
        """

    @abc.abstractmethod
    def free(self, handle: Any, index: int) -> None:
        """Take back a handle from `allocate`. It is called once for each."""

    def empty_cache(self) -> None:
        """Give any memory that is kept for reuse back to the system."""
        return


@attrs.frozen
class AllocatorEntry:
    allocator: Allocator
    priority: int
    plugin: str


@attrs.frozen(eq=False)
class Wrapper:
    """A function that wraps the winning allocator, and what it has wrapped so far."""

    wrap: Callable[[Allocator], Allocator]
    plugin: str
    _made: dict[int, tuple[Allocator, Allocator]] = attrs.field(factory=dict, init=False)

    def around(self, inner: Allocator) -> Allocator:
        with _Ledger.lock:
            if id(inner) not in self._made:
                self._made[id(inner)] = inner, self.wrap(inner)
            return self._made[id(inner)][1]


@attrs.frozen
class MemoryStats:
    """How much memory opdock has asked of a device's allocators."""

    in_use: int = 0  #: The bytes held now.
    peak: int = 0  #: The most bytes ever held at once.


class _Ledger:
    # Re-entrant, since the garbage collector can free a buffer while the lock is held.
    lock = ForkSafeLock()

    def __init__(self) -> None:
        self.in_use = self.peak = 0

    def add(self, nbytes: int) -> None:
        with self.lock:
            self.in_use += nbytes
            if self.in_use > self.peak:
                self.peak = self.in_use


_LEDGERS: dict[DeviceOption, _Ledger] = {}


def stats_of(device: DeviceOption) -> MemoryStats:
    """Return how much memory opdock holds on a device, without loading any plugin."""
    ledger = _LEDGERS.get(device) or _Ledger()
    return MemoryStats(ledger.in_use, ledger.peak)


class Buffer:
    """Memory from an allocator. When the last array on it dies, that same allocator frees it."""

    __slots__ = ("__weakref__", "_ledger", "allocator", "device", "handle", "nbytes")

    def __init__(self, allocator: Allocator, nbytes: int, device: DeviceOption) -> None:
        self.allocator = allocator  #: The allocator that gave the memory.
        self.nbytes = nbytes  #: The size that was asked for.
        self.device = device  #: The device that holds it.
        self.handle: Any = self._allocate()  #: What `allocator.allocate` returned.
        self._ledger = _LEDGERS.get(device) or _LEDGERS.setdefault(device, _Ledger())
        self._ledger.add(nbytes)

    @property
    def index(self) -> int:
        """The index of the device that holds it."""
        return self.device.device_id

    def _allocate(self) -> Any:
        # An empty array still has a device, so it still gets a handle.
        request = self.nbytes or 1, self.device.device_id
        try:
            return self.allocator.allocate(*request)
        except MemoryError:
            getattr(self.allocator, "empty_cache", lambda: None)()
        try:
            return self.allocator.allocate(*request)
        except MemoryError as error:
            raise OutOfMemoryError(
                f"{self.device} cannot supply {self.nbytes:,} bytes, with "
                f"{stats_of(self.device).in_use:,} in use. Free some arrays, or use smaller inputs."
            ) from error

    def __del__(self) -> None:
        if hasattr(self, "_ledger"):
            self._ledger.add(-self.nbytes)
            self.allocator.free(self.handle, self.index)
