"""Allocators, the buffers that own their handles, and the statistics."""

import abc
from collections.abc import Callable
from typing import Any

import attrs

from opdock_core._device import DeviceOption
from opdock_core._device.finalizer import finalizer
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


@attrs.frozen(eq=False, repr=False)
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
        with _LOCK:
            if id(inner) not in self._made:
                self._made[id(inner)] = inner, self.wrap(inner)
            return self._made[id(inner)][1]


@attrs.frozen
class MemoryStats:
    """How much memory opdock has asked of a device's allocators."""

    in_use: int = 0  #: The bytes held now.
    peak: int = 0  #: The most bytes ever held at once.


_LOCK = ForkSafeLock()
#: For each device, the bytes in use and their peak.
_LEDGERS: dict[DeviceOption, list[int]] = {}


def stats_of(device: DeviceOption) -> MemoryStats:
    """Return how much memory opdock holds on a device, without loading any plugin."""
    return MemoryStats(*_LEDGERS.get(device, ()))


class Buffer:
    """Memory from an allocator. When the last array on it dies, that same allocator frees it."""

    __slots__ = ("__weakref__", "_finalizer", "allocator", "device", "handle", "nbytes")

    def __init__(self, allocator: Allocator, nbytes: int, device: DeviceOption) -> None:
        self.allocator = allocator  #: The allocator that gave the memory.
        self.nbytes = nbytes  #: The size that was asked for.
        self.device = device  #: The device that holds it.
        ledger, index = _LEDGERS.setdefault(device, [0, 0]), device.device_id
        held: list[Any] = []

        # Handlers of signals, and other threads, run only at calls: none parts these steps.
        def release() -> None:
            if held:
                handle, held[:], ledger[0] = held[0], (), ledger[0] - nbytes
                allocator.free(handle, index)

        self._finalizer = finalizer(release)
        next(self._finalizer)
        self.handle: Any = self._allocate()  #: What `allocator.allocate` returned.
        held[:], ledger[0] = [self.handle], ledger[0] + nbytes
        ledger[1] = ledger[0] if ledger[0] > ledger[1] else ledger[1]

    @property
    def index(self) -> int:
        """The index of the device that holds it."""
        return self.device.device_id

    def _allocate(self) -> Any:
        # An empty array still has a device, so it still gets a handle.
        nbytes, index = self.nbytes or 1, self.device.device_id
        try:
            return self.allocator.allocate(nbytes, index)
        except MemoryError:
            getattr(self.allocator, "empty_cache", lambda: None)()
        try:
            return self.allocator.allocate(nbytes, index)
        except MemoryError as error:
            raise OutOfMemoryError(
                f"{self.device} cannot supply {self.nbytes:,} bytes, with "
                f"{stats_of(self.device).in_use:,} in use. {type(self.allocator).__name__} says: "
                f"{str(error) or 'no memory'}\nFree some arrays, or use smaller inputs."
            ) from error
