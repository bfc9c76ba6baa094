"""The machine that the stand-in plays: a build of CuPy, a driver, cards and their memory."""

import re
import threading
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from opdock_core import CUDA, HIP, ArgumentError, KernelError
from opdock_simulator._strict_namespace import JUNK

GUARD, GUARD_BYTES = 0xA5, 256
OUT_OF_MEMORY, NO_DRIVER, NO_DEVICE, BAD_DEVICE = 2, 35, 100, 101
#: What the driver says of a card, by architecture.
CARDS = {
    "sm_80": {"major": 8, "minor": 0, "warpSize": 32, "multiProcessorCount": 108},
    "sm_90": {"major": 9, "minor": 0, "warpSize": 32, "multiProcessorCount": 132},
    "gfx90a": {"major": 9, "minor": 0, "warpSize": 64, "multiProcessorCount": 104},
    "gfx942": {"major": 9, "minor": 4, "warpSize": 64, "multiProcessorCount": 304},
    "gfx1100": {"major": 11, "minor": 0, "warpSize": 32, "multiProcessorCount": 48},
}


def device_type_of(architecture: str) -> str:
    if not re.fullmatch(r"sm_\d{2,3}|gfx\d[0-9a-f]{2,3}", architecture):
        raise ArgumentError(
            f"{architecture!r} is not cuda, hip or an architecture such as sm_90 or gfx942."
        )
    return HIP if architecture.startswith("gfx") else CUDA


def card_of(architecture: str) -> dict[str, int]:
    """Return what the driver says of a card."""
    if architecture in CARDS:
        return CARDS[architecture]
    if device_type_of(architecture) == HIP:
        return CARDS["gfx1100" if len(architecture) > len("gfx942") else "gfx942"]
    major, minor = divmod(int(architecture.removeprefix("sm_")), 10)
    return {**CARDS["sm_90"], "major": major, "minor": minor}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status: int) -> None:
        super().__init__(f"the runtime returned status {status}")
        self.status = status


class _Thread(threading.local):
    def __init__(self) -> None:
        self.device = 0
        #: A thread gets one by choosing a card or allocating. The DNN libraries need it.
        self.has_context = False
        self.streams: dict[int, list[Any]] = {}
        self.allocator: Any = None


@attrs.define(eq=False)
class Machine:
    """Work is done at once, in the calling thread, so `log` is the only trace of streams."""

    architecture: str = "sm_90"
    cards: int = 2
    #: 0 where there is no driver.
    driver_version: int = 13000
    runtime_version: int = 13000
    bytes_per_card: int = 4 << 30
    has_hipcc: bool = True
    #: Calls that order work or move memory, as (name, *details).
    log: Any = attrs.Factory(list)
    #: Misuse that was seen where nothing can be raised, as in a finaliser.
    faults: list[str] = attrs.Factory(list)
    thread: _Thread = attrs.Factory(_Thread)
    #: By address: the card, the size, and the host memory with its guards.
    blocks: dict[int, tuple[int, int, Any]] = attrs.Factory(dict)
    used: dict[int, int] = attrs.Factory(dict)
    #: Whether to refuse what CuPy allows but would wait for the card, such as `float(x)`.
    is_strict: bool = True
    #: Each looks for faults. They are called, and any fault raised, whenever the host waits.
    guards: list[Callable[[], None]] = attrs.Factory(list)

    @property
    def is_hip(self) -> bool:
        return self.architecture.startswith("gfx")

    def require(self, device: int = 0) -> None:
        if self.driver_version < self.runtime_version:
            # ROCm does not tell a missing driver from a missing card.
            raise CUDARuntimeError(NO_DEVICE if self.is_hip else NO_DRIVER)
        if not 0 <= device < self.cards:
            raise CUDARuntimeError(BAD_DEVICE if self.cards else NO_DEVICE)

    def malloc(self, size: int) -> int:
        device = self.thread.device
        self.require(device)
        self.thread.has_context = True
        if self.used.get(device, 0) + size > self.bytes_per_card:
            raise CUDARuntimeError(OUT_OF_MEMORY)
        memory = np.full(size + 3 * GUARD_BYTES, GUARD, np.uint8)
        start = GUARD_BYTES + -memory.ctypes.data % GUARD_BYTES
        memory = memory[start - GUARD_BYTES : start + size + GUARD_BYTES]
        memory[GUARD_BYTES:-GUARD_BYTES] = JUNK
        address = memory.ctypes.data + GUARD_BYTES
        self.blocks[address] = device, size, memory
        self.used[device] = self.used.get(device, 0) + size
        self.log.append(("malloc", device, size))
        return address

    def free(self, address: int) -> None:
        self._check_guards(address)
        device, size, memory = self.blocks.pop(address)
        memory.fill(JUNK)
        self.used[device] -= size
        self.log.append(("free", device, size))

    def device_of(self, address: int, size: int = 1) -> int | None:
        """The card whose memory holds all of this range, or None."""
        for start, (device, length, _) in list(self.blocks.items()):
            if start <= address and address + size <= start + length:
                return device
        return None

    def check(self) -> None:
        for address in list(self.blocks):
            self._check_guards(address)
        for guard in self.guards:
            guard()
        faults, self.faults[:] = dict.fromkeys(self.faults), ()
        if faults:
            raise KernelError(f"On the simulated card, {', and '.join(faults)}.")

    def wait(self, *entry: Any) -> None:
        self.log.append(entry)
        if self.guards:
            self.check()

    def _check_guards(self, address: int) -> None:
        _, size, memory = self.blocks.get(address) or (None, None, None)
        if memory is not None:
            guards = memory[:GUARD_BYTES].tobytes() + memory[-GUARD_BYTES:].tobytes()
            if guards.count(GUARD) != len(guards):
                self.faults.append(f"something wrote outside a block of {size} bytes")
                memory[:GUARD_BYTES] = memory[-GUARD_BYTES:] = GUARD


_current = Machine()


def current() -> Machine:
    return _current
