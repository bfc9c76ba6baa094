"""The first tier of compilation: unoptimised code, which serves until the optimised is there.

LLVM emits it five times as fast, and it runs about half as fast. It is made of the same IR, in
which no flag lets an optimiser round otherwise, so both tiers give the same bits.
"""

import ctypes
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
from opdock_cpu._jit.llvm_access import Helper, with_llvm
from opdock_cpu._jit.machine import Machine
from opdock_graph.caching import defer, may_defer, spare_cores

#: The characters of IR in a module. Each module costs LLVM a millisecond or two.
_MODULE_SIZE = 70_000
#: One thread writes and parses the IR, which is a third of the work.
_MAX_HELPERS = 2
#: x86-64 for `movabs rax, slot` and `jmp [rax]`. The last byte ends an image that has no stubs.
_TRAMPOLINE = struct.Struct("<2sQ2sx")
_TIERED: "weakref.WeakValueDictionary[str, Function]" = weakref.WeakValueDictionary()


class Tiered(Function):
    """A jump to the best code that there is so far, so that callers need not know of a change."""

    def __init__(self, machine: Machine, key: str, request: tuple[Any, ...], fully: bool) -> None:
        self.machine, self.key, self._request, self._fully = machine, key, request, fully
        self.is_queued, self._source = False, ""
        self._slot, self._final = ctypes.c_size_t(), list[Function]()
        jump = _TRAMPOLINE.pack(b"\x48\xb8", ctypes.addressof(self._slot), b"\xff\x20")
        (trampoline,) = map_images([jump])
        # It keeps all code that it has led to, since a thread may still be in there.
        super().__init__(trampoline.address, [trampoline])

    @property
    def has_code(self) -> bool:
        return bool(self._slot.value)

    def source(self) -> str:
        source = self._source = self._source or code_cache.source_of(self.key, *self._request)
        return source

    def lead_to(self, function: Function) -> None:
        self.owner.append(function)
        self._slot.value = function.address
        if self._final:
            self._slot.value = self._final[0].address

    def promote(self) -> Function:
        if not self._final:
            final = code_cache.function_for(self.machine, self.key, self.source, self._fully)
            self._final.append(final)
        self.lead_to(self._final[0])
        self._source = ""
        return self._final[0]

    def stored(self) -> tuple[str, Any]:
        return self.promote().stored()


def load(
    machine: Machine, generate: Callable[..., str], *parameters: Hashable, optimise: bool = False
) -> Function:
    """As `code_cache.load`; but where work may be put off, what is new starts unoptimised."""
    if (function := _tiered(machine, (generate, *parameters), optimise)) is None:
        return code_cache.load(machine, generate, *parameters, optimise=optimise)
    make_runnable([function], [function])
    return function


def load_all(machine: Machine, requests: Sequence[tuple[Any, ...]]) -> list[Function]:
    """As `load`, for each generator and its parameters. They need `make_runnable` before a run."""
    tiered = [_tiered(machine, request, False) for request in requests]
    others = [request for request, x in zip(requests, tiered, strict=True) if x is None]
    loaded = iter(code_cache.load_all(machine, others))
    return [function or next(loaded) for function in tiered]


def _tiered(machine: Machine, request: tuple[Any, ...], optimise: bool) -> Function | None:
    if not may_defer() or machine.architecture != "x86_64" or "linux" not in machine.triple:
        return None
    if code_cache.has(name := code_cache.name_of(machine, *request)):
        return None
    return _TIERED.get(name) or _TIERED.setdefault(name, Tiered(machine, name, request, optimise))


def make_runnable(functions: Sequence[Function], needed: Iterable[Function]) -> None:
    """Give code to those that are needed, and have all optimised."""
    tiered = [x for x in functions if isinstance(x, Tiered)]
    lacking = [x for x in dict.fromkeys(needed) if isinstance(x, Tiered) and not x.has_code]
    if lacking:
        modules = _modules(function.source() for function in lacking)
        first = with_llvm(lambda llvm: _compiled(lacking[0].machine, modules, llvm))
        for function in lacking:
            function.lead_to(first.get(function.key) or function.promote())
    if waiting := [x for x in dict.fromkeys([*lacking, *tiered]) if not x.is_queued]:
        defer([function.promote for function in waiting])
        for function in waiting:
            function.is_queued = True


def _modules(sources: Iterable[str]) -> Iterator[str]:
    waiting: list[str] = []
    for source in sources:
        waiting.append(source)
        if sum(map(len, waiting)) > _MODULE_SIZE:
            yield merged(waiting)
            waiting = []
    if waiting:
        yield merged(waiting)


def _compiled(machine: Machine, modules: Iterable[str], llvm: Any) -> Mapping[str, Function]:
    """Other threads emit each module while this one writes and parses the next.

    It leaves out those that need a linker, and those that fail, whose error the second tier raises.
    """
    objects: list[bytes] = []
    parsed: queue.SimpleQueue[Callable[[], bytes] | None] = queue.SimpleQueue()

    def emit_all() -> None:
        while emit := parsed.get():
            with suppress(RuntimeError):
                objects.append(emit())
        parsed.put(None)

    helpers: list[threading.Thread] = []
    try:
        for module in modules:
            wants_help = not parsed.empty() if helpers else len(module) > _MODULE_SIZE // 3
            parsed.put(llvm.baseline_emitter(machine, module))
            if wants_help and len(helpers) < min(spare_cores(), _MAX_HELPERS):
                helpers.append(Helper(emit_all))
                with suppress(RuntimeError):  # The process may have all its threads.
                    helpers[-1].start()
    finally:
        parsed.put(None)
        emit_all()
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    images = {code: image for code in objects if (image := flatten(code))}
    blocks = zip(images, map_images([*images.values()]), strict=True) if images else ()
    return {
        name: Function(block.address + offset, block)
        for code, block in blocks
        for name, offset in function_offsets(code).items()
    }
