"""A program of the kernel language as launches, one for each stage."""

import math
from collections.abc import Sequence
from typing import Any

from opdock_core import ArgumentError
from opdock_gpu._cupy import cupy
from opdock_gpu._faults import fault_word
from opdock_gpu._kernels.launch_config import MAX_THREADS
from opdock_gpu._kernels.module_cache import Kernel, module_cache_of
from opdock_gpu._kernels.toolchain import Toolchain
from opdock_gpu._language import signature
from opdock_gpu._language.statements import stage_source
from opdock_kernel.emitting import Executable, Program, grid_of

#: The parameters of a kernel may take 4 KB, and none of ours takes more than 8 bytes.
_MAX_PARAMETERS = 512
#: Far enough below 2^63 that stepping through the grid cannot overflow.
_MAX_PROGRAMS = 1 << 62


class GpuExecutable(Executable):
    """It is compiled on its first launch on each card."""

    def __init__(self, toolchain: Toolchain, program: Program) -> None:
        for stage in program.stages:
            if (count := sum(map(len, signature.declarations(program, stage)))) > _MAX_PARAMETERS:
                raise ArgumentError(
                    f"The kernel {program.name} takes {count} addresses, sizes, strides and "
                    f"numbers, and a GPU allows {_MAX_PARAMETERS}. Pass fewer arrays or axes."
                )
        self._toolchain, self._program = toolchain, program
        #: By card: the threads of a block, and each stage's kernel.
        self._loaded: dict[int, tuple[int, list[Kernel]]] = {}

    def source(self) -> str:
        threads, numbers = self._threads(), range(len(self._program.stages))
        return "\n".join(stage_source(self._program, number, threads) for number in numbers)

    def launch(self, arguments: Sequence[Any]) -> None:
        program, card = self._program, cupy.cuda.runtime.getDevice()
        grids = [grid_of(program, stage, arguments) for stage in program.stages]
        totals = [math.prod(grid) for grid in grids]
        if not any(totals):
            return
        if max(totals) > _MAX_PROGRAMS:
            raise ArgumentError(
                f"The kernel {program.name} asks for {max(totals):,} parallel iterations, which "
                "would never end. Check the sizes that it gives to parallel()."
            )
        threads, kernels = self._loaded.get(card) or self._load(card)
        values = signature.values(program, arguments)
        fault = fault_word(program, card).data.ptr if program.faults else 0
        for kernel, grid, total in zip(kernels, grids, totals, strict=True):
            if total:
                blocks = min(-(-total // threads), MAX_THREADS // threads)
                kernel.launch((blocks,), (threads,), (*values, fault, total, *grid[1:]))

    def _threads(self) -> int:
        """A program moves its elements one by one, so it takes that column of the launch table."""
        runtime, toolchain = cupy.cuda.runtime, self._toolchain
        architecture = toolchain.architecture(runtime.getDeviceProperties(runtime.getDevice()))
        return toolchain.settings(architecture).strided_threads

    def _load(self, card: int) -> tuple[int, list[Kernel]]:
        source, toolchain = self.source(), self._toolchain
        numbers = range(len(self._program.stages))
        names = {(source, n): signature.kernel_name(self._program, n) for n in numbers}
        # Python rounds a product before it adds to it.
        kernels = module_cache_of(toolchain, card).load(source, names, [toolchain.no_contraction])
        return self._loaded.setdefault(card, (self._threads(), kernels))
