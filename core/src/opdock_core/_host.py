"""The host: its memory, its cores, locks across `fork`, and the environment's limits."""

import math
import os
import re
import threading
import weakref
from pathlib import Path
from typing import Any

from opdock_core._errors import ArgumentError, OutOfMemoryError, suppress

_UNITS = {"": 0, "K": 10, "M": 20, "G": 30, "T": 40}
# Asking the system costs far less than touching this many bytes.
_BETWEEN_LOOKS = 256 << 20
_until_look: float = 0
_CGROUP = "/sys/fs/cgroup"
#: In each version of cgroups: the files with the processor time that is allowed, and its period.
_QUOTAS = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
#: In each version of cgroups: the folder, the limit, the use, and the prefix of the statistics.
_CGROUPS = (
    (_CGROUP, "memory.max", "memory.current", ""),
    (f"{_CGROUP}/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


class ForkSafeLock:
    """A re-entrant lock for `with`, which is free in a forked child whoever held it."""

    # As slots, these are the real lock's own methods: as fast, and Ctrl-C cannot split them.
    __slots__ = ("__enter__", "__exit__", "__weakref__")

    def __init__(self) -> None:
        lock = threading.RLock()
        self.__enter__, self.__exit__ = lock.__enter__, lock.__exit__
        _LOCKS.add(weakref.ref(self, _LOCKS.discard))


_LOCKS: set[weakref.ref[Any]] = set()  # A WeakSet's callback could swallow a signal.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: [x.__init__() for r in [*_LOCKS] if (x := r())])


def limit(name: str, default: float, least: int = 0, most: float = math.inf) -> float:
    """Read a limit from the environment variable of this name."""
    if not (text := os.environ.get(name)):
        return default
    parts = re.fullmatch(r"([0-9]{1,20})([KMGT]?)", text.strip().upper())
    if parts and least <= (value := int(parts[1]) << _UNITS[parts[2]]) <= most:
        return value
    span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
    raise ArgumentError(
        f"{name} is {text!r}. Unset it, or set it to a whole number {span}, "
        "which may end in K, M, G or T."
    )


def max_bytes() -> float:
    return limit("OPDOCK_MAX_BYTES", math.inf, 1 << 20)


def check_bytes(nbytes: int, what: str, held: int = 0) -> None:
    """Refuse host memory before it is asked for, as Linux may grant it and then kill the process.

    `held` is the part of `nbytes` that is in use already.
    """
    global _until_look
    if nbytes <= 1 << 20:
        return
    most, reason = max_bytes(), "OPDOCK_MAX_BYTES allows"
    if most == math.inf:
        _until_look -= nbytes - held
        if _until_look > 0:
            return
        most, reason = free_bytes() + held, "the memory that is free is"
        _until_look = min(_BETWEEN_LOOKS, (most - nbytes) // 2)
    if nbytes > most:
        amount = f"{nbytes:,}" if nbytes < 1 << 80 else f"about 2**{nbytes.bit_length()}"
        raise OutOfMemoryError(
            f"{what} would take {amount} bytes, but {reason} {most:,}. Check the sizes that are "
            "asked for, or set OPDOCK_MAX_BYTES higher."
        )


def free_bytes() -> int:
    """Return what the machine, and the container, can give. Cached files count as free."""
    free = 1 << 47
    with suppress(OSError, ValueError, KeyError):
        system = _fields("/proc/meminfo")
        free = (system["MemAvailable:"] + system["SwapFree:"]) << 10
    for folder, most, used, prefix in _CGROUPS:
        with suppress(OSError, ValueError, KeyError):
            room = int(Path(folder, most).read_text()) - int(Path(folder, used).read_text())
            stats = _fields(f"{folder}/memory.stat")
            free = min(free, room + stats[f"{prefix}active_file"] + stats[f"{prefix}inactive_file"])
    return free


def usable_cores() -> int:
    """Count the cores that the affinity mask and a container's quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for names in _QUOTAS:
        with suppress(OSError, ValueError, ZeroDivisionError):
            allowed, period = (int(n) for x in names for n in Path(_CGROUP, x).read_text().split())
            if allowed > 0:
                return min(cores or 1, -(-allowed // period))
    return cores or 1


def _fields(path: str) -> dict[str, int]:
    return {row[0]: int(row[1]) for row in map(str.split, Path(path).read_text().splitlines())}
