"""The first tier of compilation: unoptimised code, which serves until the optimised is there.

LLVM emits it four times as fast, and it runs about half as fast. It is made of the same IR, in
which no flag lets an optimiser round otherwise, so both tiers give the same bits.
"""

import ctypes
import functools
import queue
import struct
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from opdock_core.planning import suppress
from opdock_cpu._jit import code_cache
from opdock_cpu._jit.codegen.ir import merged
from opdock_cpu._jit.elf import Function, flatten, function_offsets, map_images
from opdock_cpu._jit.machine import Machine
from opdock_graph.caching import defer, may_defer

#: The characters of IR in a module. Each module costs LLVM a millisecond or two.
_MODULE_SIZE = 50_000
#: x86-64 for `movabs rax, slot` and `jmp [rax]`. The last byte ends an image that has no stubs.
_TRAMPOLINE = struct.Struct("<2sQ2sx")
_TIERED: "weakref.WeakValueDictionary[str, Function]" = weakref.WeakValueDictionary()


class _Tiered(Function):
    """A jump to the best code that there is so far, so that no table need be written again."""

    def __init__(self, first: Function, optimise: Callable[[], Function]) -> None:
        self._slot = ctypes.c_size_t(first.address)
        jump = _TRAMPOLINE.pack(b"\x48\xb8", ctypes.addressof(self._slot), b"\xff\x20")
        (trampoline,) = map_images([jump])
        # It keeps all code that it has led to, since a thread may still be in there.
        super().__init__(trampoline.address, [trampoline, first])
        self._optimise = optimise

    def promote(self) -> Function:
        self.owner.append(final := self._optimise())
        self._optimise, self._slot.value = lambda: final, final.address
        return final

    def stored(self) -> tuple[str, Any]:
        return self._optimise().stored()


def load(
    machine: Machine, generate: Callable[..., str], *parameters: Hashable, optimise: bool = False
) -> Function:
    """As `code_cache.load`; but where work may be put off, what is new starts unoptimised."""
    request = generate, *parameters
    tiered = _first_tier(machine, [request], optimise)
    return tiered.get(0) or code_cache.load(machine, *request, optimise=optimise)


def load_all(machine: Machine, requests: Sequence[tuple[Any, ...]]) -> list[Function]:
    """As `load`, for each generator and its parameters."""
    tiered = _first_tier(machine, requests, False)
    rest = iter(
        code_cache.load_all(machine, [x for i, x in enumerate(requests) if i not in tiered])
    )
    return [tiered.get(index) or next(rest) for index in range(len(requests))]


def _first_tier(
    machine: Machine, requests: Sequence[tuple[Any, ...]], optimise: bool
) -> dict[int, Function]:
    """Return, by position, the functions that have no optimised code yet."""
    if not may_defer() or machine.architecture != "x86_64" or "linux" not in machine.triple:
        return {}
    names = [code_cache.name_of(machine, *request) for request in requests]
    lacking = {x: y for x, y in zip(names, requests, strict=True) if not code_cache.has(x)}
    found = {name: function for name in lacking if (function := _TIERED.get(name))}
    sources: dict[str, str] = {}

    def generated() -> Iterator[str]:
        for name, request in lacking.items():
            if name not in found:
                yield sources.setdefault(name, code_cache.source_of(name, *request))

    made = {}
    for name, first in _compiled(machine, _modules(generated())).items():
        source = functools.partial(str, sources[name])
        final = functools.partial(code_cache.function_for, machine, name, source, optimise)
        found[name] = _TIERED[name] = made[name] = _Tiered(first, final)
    defer(function.promote for function in made.values())
    return {index: found[name] for index, name in enumerate(names) if name in found}


def _modules(sources: Iterable[str]) -> Iterator[str]:
    waiting: list[str] = []
    for source in sources:
        waiting.append(source)
        if sum(map(len, waiting)) > _MODULE_SIZE:
            yield merged(waiting)
            waiting = []
    if waiting:
        yield merged(waiting)


def _compiled(machine: Machine, modules: Iterable[str]) -> Mapping[str, Function]:
    """Another thread emits each module while this one writes and parses the next.

    It leaves out those that need a linker, and those that fail, whose error the second tier raises.
    """
    objects: list[bytes] = []
    parsed: queue.SimpleQueue[Callable[[], bytes] | None] = queue.SimpleQueue()

    def emit_all() -> None:
        while emit := parsed.get():
            with suppress(RuntimeError):
                objects.append(emit())

    helper = threading.Thread(target=emit_all, name="opdock-llvm", daemon=True)
    with code_cache.llvm_lock():
        try:
            for module in modules:
                parsed.put(code_cache.llvm().baseline_emitter(machine, module))
                # It may be started already, or the process have all the threads that it is allowed.
                with suppress(RuntimeError):
                    helper.start()
        finally:
            parsed.put(None)
            parsed.put(None)
            emit_all()
            if helper.is_alive():
                helper.join()
    images = {code: image for code in objects if (image := flatten(code))}
    blocks = zip(images, map_images([*images.values()]), strict=True) if images else ()
    return {
        name: Function(block.address + offset, block)
        for code, block in blocks
        for name, offset in function_offsets(code).items()
    }
