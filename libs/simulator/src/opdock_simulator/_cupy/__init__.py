"""A stand-in for CuPy, which computes with NumPy in memory that NumPy's callers cannot see into.

`playing(machine)` makes `import cupy` give this package. Beyond what it shares with the strict
namespace, it has only what opdock uses, and the toolchain tests hold that to the real wheel.
"""

import contextlib as _contextlib
import sys as _sys
from collections.abc import Iterator
from typing import Any

from opdock_simulator import _machine
from opdock_simulator._cupy import cuda as cuda
from opdock_simulator._cupy.arrays import from_dlpack as from_dlpack
from opdock_simulator._cupy.arrays import ndarray as ndarray
from opdock_simulator._machine import Machine
from opdock_simulator._strict_namespace import NAMES as _NAMES
from opdock_simulator._strict_namespace import Namespace as _Namespace

__version__ = _NAMES["__version__"]
_shared = _Namespace(ndarray)


def __getattr__(name: str) -> Any:
    return getattr(_shared, name)


def asnumpy(a: Any) -> Any:
    return a.get()


class _DefaultPool:
    def free_all_blocks(self) -> None:
        _machine.current().log.append(("free CuPy's pool", cuda.runtime.getDevice()))


def get_default_memory_pool() -> Any:
    return _DefaultPool()


@_contextlib.contextmanager
def playing(machine: Machine) -> Iterator[Any]:
    """Be `cupy` on this machine, and at the end check that none of its memory was misused."""
    earlier_module, earlier_machine = _sys.modules.get("cupy"), _machine.current()
    _sys.modules["cupy"], _machine._current = _sys.modules[__name__], machine
    try:
        yield machine
    finally:
        _machine._current = earlier_machine
        del _sys.modules["cupy"]
        if earlier_module is not None:
            _sys.modules["cupy"] = earlier_module
    machine.check()
