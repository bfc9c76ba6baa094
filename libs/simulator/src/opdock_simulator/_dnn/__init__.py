"""Build the stand-ins for cuDNN and MIOpen, and put them where a user's libraries would be."""

import collections
import contextlib
import ctypes
import functools
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opdock_core import KernelError
from opdock_simulator._kernels.building import build
from opdock_simulator._machine import Machine

#: By prefix: the file, and the variable that names the folder above its `lib`.
FILES = {"cudnn": ("libcudnn.so.9", "CUDNN_PATH"), "miopen": ("libMIOpen.so.1", "ROCM_PATH")}
_HEADER = "dnn_library.h"
_Locate = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)


class StandIn:
    """The books of one library, since it was switched on."""

    def __init__(self, prefix: str, path: Path, machine: Machine) -> None:
        self.prefix, self.path = prefix, path
        self._binary = ctypes.CDLL(str(path))
        self._binary.standin_name.restype = ctypes.c_char_p
        self._binary.standin_stream.restype = ctypes.c_void_p
        self._locate = _Locate(functools.partial(_card_of, machine))
        self._binary.standin_reset(self._locate)

    @property
    def calls(self) -> collections.Counter[str]:
        """How often each function was called, by its full name.

        Those that destroy are left out, since the garbage collector calls them at any time.
        """
        names = itertools.takewhile(bool, map(self._binary.standin_name, itertools.count()))
        counts = {name.decode(): self._binary.standin_calls(i) for i, name in enumerate(names)}
        return collections.Counter({k: n for k, n in counts.items() if "Destroy" not in k})

    @property
    def live(self) -> Any:
        """How many handles and descriptors exist."""
        return self._binary.standin_live()

    @property
    def misuses(self) -> Any:
        return self._binary.standin_misuses()

    @property
    def stream(self) -> Any:
        """The stream that the last work was queued on."""
        return self._binary.standin_stream() or 0

    def fail_once(self, name: str, status: int) -> None:
        self._binary.standin_fail_once(name.encode(), status)

    @contextlib.contextmanager
    def setting(self, name: str, *values: Any) -> Iterator[None]:
        variable: Any = (ctypes.c_int * len(values)).in_dll(self._binary, f"standin_{name}")
        before, variable[:] = variable[:], values
        try:
            yield
        finally:
            variable[:] = before


def _card_of(machine: Machine, address: int | None, size: int) -> int:
    card = machine.device_of(address, size) if address else machine.thread.device
    return -1 if card is None or not machine.thread.has_context else card


def _built(prefix: str) -> Path:
    header, source = (Path(__file__).with_name(x).read_text() for x in (_HEADER, f"{prefix}.c"))
    whole = source.replace(f'#include "{_HEADER}"', header)
    return build(("gcc", "-x", "c", "-O1"), whole, ["-lm"], f"lib/{FILES[prefix][0]}")


@contextlib.contextmanager
def playing(machine: Machine) -> Iterator[StandIn]:
    prefix = "miopen" if machine.is_hip else "cudnn"
    path = _built(prefix)
    library = StandIn(prefix, path, machine)
    variable = FILES[prefix][1]
    before, os.environ[variable] = os.environ.get(variable), str(path.parents[1])
    try:
        yield library
    finally:
        os.environ.pop(variable, None)
        os.environ.update({} if before is None else {variable: before})
    if library.misuses:
        raise KernelError(f"Something of {prefix} was destroyed twice, or as the wrong kind.")
