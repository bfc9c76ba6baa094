"""cupy.cuda.Module, for the binaries of the stand-in's compiler."""

import ctypes
import functools
import math
import threading
import weakref
from typing import Any

import attrs
import numpy as np

from opdock_simulator._cupy import ndarray, runtime
from opdock_simulator._kernels import building
from opdock_simulator._machine import card_of

# The scheduler's state, and each kernel's shared memory, is global.
_RUNNING = threading.Lock()
_PYTHON_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64}
_MAX_ARGUMENT_BYTES = 4096


class CUDADriverError(RuntimeError):
    pass


@attrs.frozen
class Launch:
    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]


@functools.cache
def _scheduler() -> ctypes.CDLL:
    library = ctypes.CDLL(str(building.build_scheduler()), ctypes.RTLD_GLOBAL)
    library.host_launch.restype = ctypes.c_char_p
    return library


class Module:
    """As in CuPy, it is unloaded when it and its functions are gone."""

    def __init__(self, host: Any) -> None:
        self.host = host

    def load(self, cubin: bytes) -> None:
        machine = self.host.machine
        architecture, _, code = cubin.partition(b"\n")
        if architecture.decode() != machine.architecture:
            raise CUDADriverError(f"a binary for {architecture.decode()} cannot run on this card")
        _scheduler()
        file = building.kept(code, "a.so", lambda: code)
        self.library, self.device = ctypes.CDLL(str(file)), runtime.getDevice()
        machine.log.append(("load", self.device))
        weakref.finalize(self, machine.log.append, ("unload", self.device))

    def get_function(self, name: str) -> Any:
        if not hasattr(self.library, f"call_{name}"):
            raise CUDADriverError(f"named symbol not found: {name}")
        return Function(self, name)


class Function:
    def __init__(self, module: Any, name: str) -> None:
        self._module, self._name = module, name
        self._host, self._device, library = module.host, module.device, module.library
        self._entry = library[f"call_{name}"]
        signature = library[f"signature_{name}"]
        signature.restype = ctypes.c_char_p
        self._letters = signature().decode()

    def __call__(self, grid: Any, block: Any, args: Any, *, shared_mem: int = 0) -> Any:
        if type(grid) is not tuple or type(block) is not tuple:
            raise TypeError("grid and block must be tuples")
        if runtime.getDevice() != self._device:
            raise CUDADriverError("the kernel was loaded on another card than the current one")
        if min(*grid, *block) < 1 or math.prod(block) > 1024 or grid[0] * block[0] >= 1 << 32:
            raise CUDADriverError(f"invalid configuration: {grid} blocks of {block} threads")
        values = [self._value(*pair) for pair in zip(self._letters, args, strict=True)]
        if sum(value.nbytes for value in values) > _MAX_ARGUMENT_BYTES:
            raise CUDADriverError("too many arguments")
        addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        shape = [(ctypes.c_uint * 3)(*(*sizes, 1, 1)[:3]) for sizes in (grid, block)]
        host = self._host
        host.launches.append(Launch(self._name, grid, block))
        warp = card_of(host.machine.architecture)["warpSize"]
        with _RUNNING:
            fault = _scheduler().host_launch(self._entry, addresses, *shape, warp, host.backwards)
        if fault:
            raise CUDADriverError(f"{self._name}: {fault.decode()}")

    def _value(self, letter: str, given: Any) -> Any:
        given = given.data.ptr if isinstance(given, ndarray) else given
        value = np.array(_PYTHON_SCALARS.get(type(given), np.asarray)(given))
        size = 8 if letter == "p" else ord(letter) - ord("A") + 1
        if value.size != 1 or value.nbytes != size:
            raise TypeError(f"{self._name} got {given!r} for a parameter of {size} bytes")
        if letter == "p" and value and self._host.machine.device_of(int(value), 0) != self._device:
            raise CUDADriverError(f"{self._name} got an address that is not on its card")
        return value
