"""The CPU's emitter for the kernel language: each stage is a function that the thread pool runs."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs

from opdock_cpu._jit import baseline, code_cache
from opdock_cpu._jit.kernel_launch import Launch, Stages, Status, reads
from opdock_kernel.classes import frozen
from opdock_kernel.emitting import Array, Executable, Program, Stage, Var, fault_error


@frozen(eq=False)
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
        self._stages = Stages(len(self._plans))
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
        return self._launcher(example, is_checked=False) if reads(example) else None

    def _launcher(self, example: tuple[Any, ...], is_checked: bool) -> Launch:
        program = self._program
        arrays = [
            (x.rank, x.unit_stride, x in program.written and not is_checked)
            if isinstance(x, Array)
            else None
            for x in program.parameters
        ]
        return Launch(example, arrays, self._stages, self._attend)

    def _attend(self, status: int) -> bool:
        if status > 0:
            raise fault_error(self._program, status)
        slot = Status.UNCOMPILED - status
        plan, assumes = self._plans[slot // 2], slot % 2 == 0
        self._stages.add(
            slot, baseline.load(self._machine, stage_function, plan, assumes, optimise=True)
        )
        return True
