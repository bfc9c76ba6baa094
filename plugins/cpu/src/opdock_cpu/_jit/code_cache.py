"""Machine code for a generator's parameters: from memory, from the disk cache, or from LLVM.

A process that finds all its code in the cache does not load LLVM.
"""

import collections
import contextlib
import functools
import inspect
import json
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import attrs

from opdock_core.planning import suppress, usable_cores
from opdock_cpu._jit.codegen.ir import ENTRY
from opdock_cpu._jit.elf import Function, flatten, map_images
from opdock_cpu._jit.llvm_access import Helper, locked, with_llvm
from opdock_cpu._jit.machine import Machine
from opdock_graph.caching import (
    cached_binary,
    digest_of,
    is_cached,
    processor,
    report_progress,
)
from opdock_graph.fuser import SCALAR_OPS, Formula, Matmul

#: Programs also hold the functions that they use.
_MAX_KEPT = 1024
#: Writing the IR holds the GIL, and is a fifth of the work.
_MAX_THREADS = 6
_IMAGE, _OBJECT = b"I", b"O"
_LOADED: "weakref.WeakValueDictionary[str, Function]" = weakref.WeakValueDictionary()


class _Thread(threading.local):
    compiled = 0


_thread = _Thread()


@functools.cache
def _toolchain() -> str:
    """Return a digest of the code that decides what a generator's parameters compile to."""
    import llvmlite

    of_ir = (Path(inspect.getfile(kind)) for kind in (Formula, Matmul, type(SCALAR_OPS["+"])))
    paths = [*sorted(Path(__file__).parent.rglob("*.py")), *of_ir]
    return digest_of([llvmlite.__version__.encode(), *map(Path.read_bytes, paths)])


@functools.cache
def host() -> Machine:
    def describe() -> bytes:
        return json.dumps(attrs.astuple(with_llvm(lambda llvm: llvm.host()))).encode()

    text = cached_binary(f"{_toolchain()} {processor()}", describe) if processor() else describe()
    return Machine(*json.loads(text))


@functools.lru_cache(_MAX_KEPT)
def load(
    machine: Machine, generate: Callable[..., str], *parameters: Hashable, optimise: bool = False
) -> Function:
    """Return the function that `generate(*parameters)` writes. `optimise` runs all of -O3."""
    name = name_of(machine, generate, *parameters)
    return function_for(machine, name, lambda: source_of(name, generate, *parameters), optimise)


def name_of(machine: Machine, generate: Callable[..., str], *parameters: Hashable) -> str:
    key = f"{_toolchain()} {machine} {generate.__module__}.{generate.__name__} {parameters}"
    return f"k{digest_of([key.encode()])}"


def source_of(name: str, generate: Callable[..., str], *parameters: Hashable) -> str:
    return generate(*parameters).replace(ENTRY, f"@{name}")


def has(name: str) -> bool:
    return name in _LOADED or is_cached(name)


def function_for(
    machine: Machine, name: str, source: Callable[[], str], optimise: bool
) -> Function:
    def build() -> bytes:
        text = source()
        _thread.compiled += 1
        code: bytes = with_llvm(lambda llvm: llvm.object_code(machine, text, optimise))
        return _IMAGE + image if (image := flatten(code)) else _OBJECT + code

    if (function := _LOADED.get(name)) is None:
        kept = cached_binary(name, build)
        function = map_images([kept[1:]])[0] if kept.startswith(_IMAGE) else link(name, kept[1:])
    return _LOADED.setdefault(name, function)


def link(name: str, code: bytes) -> Function:
    linked: Function = with_llvm(lambda llvm: llvm.link(name, code))
    weakref.finalize(linked, _unlink, linked.owner).atexit = False
    return linked


def _unlink(library: Any) -> None:
    with locked():
        library.close()


def load_all(machine: Machine, requests: Sequence[tuple[Any, ...]]) -> list[Function]:
    """Load the function of each generator and its parameters, on all cores once one is compiled."""
    loaded: dict[int, Function] = {}
    waiting, before = collections.deque(range(len(requests))), _thread.compiled
    caller = threading.current_thread()

    def load_next() -> None:
        with suppress(IndexError):
            index = waiting.popleft()
            loaded[index] = load(machine, *requests[index])
        if threading.current_thread() is caller:
            report_progress(len(loaded), len(requests))

    def help_out() -> None:
        # What fails here is tried again below, where its error reaches the caller.
        with contextlib.suppress(Exception):
            while waiting:
                load_next()

    while waiting and _thread.compiled == before:
        load_next()
    count = min(len(waiting), usable_cores(), _MAX_THREADS) - 1 if waiting else 0
    helpers = [Helper(help_out) for _ in range(count)]
    with locked() if helpers else nullcontext():
        try:
            with suppress(RuntimeError):  # The process may have all the threads that it is allowed.
                for helper in helpers:
                    helper.start()
            while waiting:
                load_next()
        finally:
            waiting.clear()
            for helper in filter(threading.Thread.is_alive, helpers):
                helper.join()
    return [loaded.get(i) or load(machine, *request) for i, request in enumerate(requests)]
