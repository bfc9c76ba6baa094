"""The CPU's emitter for the kernel language: each stage is a function that the thread pool runs."""

import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from opdock_core.planning import TARGET, usable_cores
from opdock_cpu._jit import code_cache, pool
from opdock_cpu._jit.elf import Function, immortal
from opdock_cpu._jit.language import launcher
from opdock_cpu._jit.language.launcher import Status
from opdock_kernel.emitting import Array, Executable, Program, Stage, Var, fault_error


@attrs.frozen(eq=False)
class _Plan:
    """All that a stage's code depends on. Its repr is the key of that code in the cache."""

    parameters: tuple[Array | Var, ...]
    stage: Stage
    lanes: int
    across: bool | None


def stage_function(plan: _Plan, assumes: bool) -> str:
    # Only a process that misses the cache needs the generator.
    from opdock_cpu._jit.language import grid

    return grid.stage_function(plan.parameters, plan.stage, plan.lanes, plan.across, assumes)


class CpuExecutable(Executable):
    """A program's stages as machine code.

    `lanes` replaces the host's width of vector. `across` forces a stage's last parallel index
    across the lanes, or forbids that, where by default a cost model chooses.
    """

    def __init__(
        self, program: Program, lanes: int | None = None, across: bool | None = None
    ) -> None:
        self._program, host = program, code_cache.host()
        self._machine = attrs.evolve(host, lanes=lanes or host.lanes)
        self._plans = [
            _Plan(program.parameters, stage, self._machine.lanes, across)
            for stage in program.stages
        ]
        self._functions: list[Function] = []
        #: For each stage, the address of its code that assumes, and of that which does not.
        self._addresses = (ctypes.c_int64 * (2 * len(self._plans)))()
        self._launchers: dict[tuple[Any, ...], Callable[[tuple[Any, ...]], bool]] = {}

    def source(self) -> str:
        return "\n\n".join(stage_function(plan, True) for plan in self._plans)

    def launch(self, arguments: Sequence[Any]) -> None:
        given = tuple(arguments)
        key = tuple([(type(x), x.dtype.type) for x in given])
        if key not in self._launchers:
            self._launchers[key] = self._launcher(given, is_checked=True)
        if not self._launchers[key](given):
            raise RuntimeError(f"The arguments of {self._program.name} changed during the call.")

    def shortcut(self, example: tuple[Any, ...]) -> Callable[[tuple[Any, ...]], bool] | None:
        return self._launcher(example, is_checked=False) if launcher.reads(example) else None

    def _launcher(
        self, example: tuple[Any, ...], is_checked: bool
    ) -> Callable[[tuple[Any, ...]], bool]:
        enter = _entry()
        table = launcher.table_for(self._program, example, is_checked, self._addresses, _poll())

        def launch(arguments: tuple[Any, ...]) -> bool:
            status = enter(arguments, table, launcher.IF_SHORT)
            return not status or self._resume(status, arguments, table)

        return launch

    def _resume(self, status: int, arguments: tuple[Any, ...], table: Any) -> bool:
        """Do what the native launcher has asked for, and then try it again."""
        enter = _entry()
        while status <= Status.UNCOMPILED:
            slot = Status.UNCOMPILED - status
            plan, assumes = self._plans[slot // 2], slot % 2 == 0
            function = code_cache.load(self._machine, stage_function, plan, assumes, optimise=True)
            self._functions.append(function)
            self._addresses[slot] = function.address
            status = enter(arguments, table, launcher.IF_SHORT)
        if status == Status.LONG:
            status = pool.with_team(
                _threads(), lambda team: enter(arguments, table, team or launcher.ALONE)
            )
        if status > 0:
            raise fault_error(self._program, status)
        return status == 0


@functools.cache
def _entry() -> Callable[..., int]:
    """It is called with the GIL, and ctypes raises any error that a signal's handler has set."""
    pool.check()
    host = code_cache.host()
    function = immortal(code_cache.load(host, launcher.launch, host.architecture))
    kinds = ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p
    return ctypes.PYFUNCTYPE(ctypes.c_int64, *kinds)(function.address)


@functools.cache
def _poll() -> int:
    return immortal(code_cache.load(code_cache.host(), launcher.poll)).address


def _threads() -> int:
    cores = _cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None)
    target = TARGET.get()
    return min(target.threads or cores, cores) if target else cores


@functools.cache
def _cores(affinity: int | None) -> int:
    """Reading a container's quota takes longer than many kernels do."""
    return usable_cores()
