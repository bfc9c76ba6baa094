"""A region's loops as a table that native code runs, filled in afresh for each set of sizes."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from opdock_core import ArgumentError
from opdock_cpu._jit import native, pool
from opdock_cpu._jit.machine import Machine, usable_cores
from opdock_cpu._jit.steps import Argument, Code, make_step
from opdock_graph import CompileOptions, Graph
from opdock_graph.compiling import Address, Dim, FusedRegion, Lookup, Loop

#: Work that takes some tenths of a second, and so should heed Ctrl-C.
_LONG_RUN = 30e9
#: Work that one thread finishes before another would be awake.
_SHORT_RUN = 2e6


def compile_region(region: Graph, options: CompileOptions) -> FusedRegion:
    lanes = options.get("lanes", native.host().lanes)
    if set(options) - {"lanes"} or lanes not in (4, 8, 16):
        raise ArgumentError(f"The only option of JIT is lanes: 4, 8 or 16. It got {dict(options)}.")
    machine = attrs.evolve(native.host(), lanes=int(lanes))
    threads = min(options.threads or usable_cores(), usable_cores())

    def generate(loops: Sequence[Loop]) -> tuple[Sequence[Dim], Callable[[Sequence[int]], Any]]:
        program = _Program(loops, machine, threads)
        return program.sizes, program.bind

    return FusedRegion(region, options, generate, panel_width=machine.panel_width)


class _Program:
    def __init__(self, loops: Sequence[Loop], machine: Machine, threads: int) -> None:
        self._machine = machine
        self._threads = threads
        #: By the code of its fault: the node, and where in the table the size of its axis is.
        self._lookups: dict[int, tuple[str, int]] = {}
        steps = [make_step(loop, machine, threads) for loop in loops]
        words: list[Dim] = [len(steps), *[0] * (3 * len(steps))]
        for index, step in enumerate(steps):
            words[1 + 3 * index : 4 + 3 * index] = (
                *self._words(step.code, 0),
                step.tasks,
                len(words),
            )
            for argument in step.arguments:
                words += self._words(argument, len(words))
        self._template = np.array(
            [word if isinstance(word, int) else 0 for word in words], np.int64
        )
        self._open = np.flatnonzero([not isinstance(word, int) for word in words])
        distinct: dict[Dim, int] = {}
        self._choice = np.array(
            [distinct.setdefault(words[i], len(distinct)) for i in self._open], int
        )
        self.sizes = [*distinct, sum(step.work for step in steps)]

    def _words(self, argument: Argument, position: int) -> list[Dim]:
        if isinstance(argument, Code):
            return [native.load(self._machine, argument.generate, *argument.parameters)]
        if isinstance(argument, Lookup):
            self._lookups[position] = argument.node, position - 2
            return [position]
        if not isinstance(argument, Address):
            return [argument]
        # Base 0 is the null address, from which constants count.
        if argument.position is None:
            return [0, argument.constant.ctypes.data + argument.offset]
        return [argument.position + 1, argument.offset]

    def bind(self, values: Sequence[int]) -> Callable[[list[Any]], None]:
        table, work = self._template.copy(), values[-1]
        table[self._open] = np.array(values[:-1], np.int64)[self._choice]
        run = pool.run_interruptibly if work > _LONG_RUN else pool.run
        threads = self._threads if work > _SHORT_RUN else 1
        return functools.partial(
            self._launch, table, functools.partial(run, table.ctypes.data, threads)
        )

    def _launch(self, table: Any, run: Callable[[Any], int], arrays: list[Any]) -> None:
        addresses = [0 if array is None else array.ctypes.data for array in arrays]
        if status := run((ctypes.c_void_p * (len(arrays) + 1))(0, *addresses)):
            node, size = self._lookups[status][0], table[self._lookups[status][1]]
            raise IndexError(
                f"Gather in node {node!r} has an index outside {-size} to {size - 1}, "
                f"the range for an axis of {size}."
            )
