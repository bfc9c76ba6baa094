"""Machine code for a generator's parameters: from memory, from the disk cache, or from LLVM.

A process that finds all its code in the cache does not load LLVM.
"""

import functools
import hashlib
import inspect
import json
import os
import platform
import threading
import weakref
from collections.abc import Callable, Hashable
from pathlib import Path
from types import ModuleType
from typing import Any

import attrs
import numpy as np

from opdock_core import DeviceUnavailableError
from opdock_core.planning import signal_error
from opdock_cpu._jit.codegen.ir import ENTRY
from opdock_cpu._jit.elf import Function, flatten, map_image
from opdock_cpu._jit.machine import Machine
from opdock_graph.compiling import cached_binary
from opdock_graph.fuser import SCALAR_OPS, Formula, Matmul

#: Programs also hold the functions that they use.
_MAX_KEPT = 1024
_IMAGE, _OBJECT = b"I", b"O"
_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM half way through a change.
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


def _llvm() -> ModuleType:
    try:
        from opdock_cpu._jit import llvm
    except (ImportError, OSError) as error:
        raise DeviceUnavailableError(
            f"llvmlite does not load ({error}). Install it again with pip."
        ) from error
    return llvm


@functools.cache
def _toolchain() -> str:
    """Return a digest of the code that decides what a generator's parameters compile to."""
    import llvmlite

    digest = hashlib.sha256(llvmlite.__version__.encode())
    of_ir = (Path(inspect.getfile(kind)) for kind in (Formula, Matmul, type(SCALAR_OPS["+"])))
    for path in [*sorted(Path(__file__).parent.rglob("*.py")), *of_ir]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _processor() -> str | None:
    """Tell this processor from any that differs, or return None where only LLVM can."""
    try:
        with open("/proc/cpuinfo") as file:
            lines = file.read(1 << 13).partition("\n\n")[0].splitlines()
    except OSError:
        if signal_error():
            raise
        return None
    names = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU")
    stated = [line for line in lines if line.startswith(names)]
    # An emulator may offer less than the kernel states, so NumPy's own probe counts too.
    probed = np.show_config(mode="dicts").get("SIMD Extensions")
    return f"{platform.machine()} {stated} {probed}" if stated else None


@functools.cache
def host() -> Machine:
    def describe() -> bytes:
        with _LOCK:
            return json.dumps(attrs.astuple(_llvm().host())).encode()

    processor = _processor()
    text = cached_binary(f"{_toolchain()} {processor}", describe) if processor else describe()
    return Machine(*json.loads(text))


@functools.lru_cache(_MAX_KEPT)
def load(
    machine: Machine, generate: Callable[..., str], *parameters: Hashable, optimise: bool = False
) -> Function:
    """Return the function that `generate(*parameters)` writes. `optimise` runs all of -O3."""
    key = f"{_toolchain()} {machine} {generate.__module__}.{generate.__name__} {parameters}"
    name = "k" + hashlib.sha256(key.encode()).hexdigest()[:40]

    def build() -> bytes:
        source = generate(*parameters).replace(ENTRY, f"@{name}")
        with _LOCK:
            code: bytes = _llvm().object_code(machine, source, optimise)
        return _IMAGE + image if (image := flatten(code)) else _OBJECT + code

    kept = cached_binary(name, build)
    if kept.startswith(_IMAGE):
        return map_image(kept[1:])
    with _LOCK:
        linked: Function = _llvm().link(name, kept[1:])
    weakref.finalize(linked, _unlink, linked.owner).atexit = False
    return linked


def _unlink(library: Any) -> None:
    with _LOCK:
        library.close()
