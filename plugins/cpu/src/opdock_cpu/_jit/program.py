"""A region's loops as a table that native code runs, filled in afresh for each set of sizes."""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from opdock_core import ArgumentError
from opdock_core.planning import usable_cores
from opdock_cpu._jit import code_cache, pool
from opdock_cpu._jit.capabilities import capabilities
from opdock_cpu._jit.codegen.operands import OWN, Code
from opdock_cpu._jit.elf import Function
from opdock_cpu._jit.machine import Machine
from opdock_cpu._jit.steps import Argument, Inner, Scratch, make_steps
from opdock_graph import CompileOptions, Graph
from opdock_graph.compiling import Dim, maximum
from opdock_graph.fuser import Address, FusedRegion, Lookup, Loop

#: Work that takes some tenths of a second, and so should heed Ctrl-C.
_LONG_RUN = 30e9
#: Work that one thread finishes before another would be awake.
_SHORT_RUN = 2e6


def compile_region(region: Graph, options: CompileOptions) -> FusedRegion:
    lanes = options.get("lanes", code_cache.host().lanes)
    if set(options) - {"lanes"} or lanes not in (4, 8, 16):
        raise ArgumentError(f"The only option of JIT is lanes: 4, 8 or 16. It got {dict(options)}.")
    machine = attrs.evolve(code_cache.host(), lanes=int(lanes))
    threads = min(options.threads or usable_cores(), usable_cores())

    def generate(loops: Sequence[Loop]) -> tuple[Sequence[Dim], Callable[[Sequence[int]], Any]]:
        program = _Program(loops, machine, threads, options)
        return program.sizes, program.bind

    return FusedRegion(region, options, generate, capabilities(machine))


class _Program:
    """The table of a region's steps, with gaps for its sizes.

    An address counts from a base: null, as for a constant, the scratch memory, or a launch's array.
    """

    def __init__(
        self, loops: Sequence[Loop], machine: Machine, threads: int, options: CompileOptions
    ) -> None:
        self._machine = machine
        self._threads = threads
        self._empty = options.empty
        self._functions: dict[Code, Function] = {}
        #: By the code of its fault: the lookup, whose axis has its size two words before.
        self._lookups: dict[int, Lookup] = {}
        self._scratch: Dim = 0
        steps = list(make_steps(loops, machine, threads))
        words: list[Dim] = [len(steps), *[0] * (3 * len(steps))]
        for index, step in enumerate(steps):
            words[1 + 3 * index : 4 + 3 * index] = self._load(step.code), step.tasks, len(words)
            self._write(step.arguments, words)
        # A number too large for a word goes with the sizes, which are checked when bound.
        fixed = [isinstance(word, int) and abs(word) < 1 << 63 for word in words]
        self._template = np.array(
            [w if f else 0 for w, f in zip(words, fixed, strict=True)], np.int64
        )
        self._open = np.flatnonzero(np.logical_not(fixed))
        distinct: dict[Dim, int] = {}
        self._choice = np.array(
            [distinct.setdefault(words[i], len(distinct)) for i in self._open], int
        )
        self.sizes = [*distinct, self._scratch, sum(step.work for step in steps)]

    def _load(self, code: Code) -> int:
        if code not in self._functions:
            self._functions[code] = code_cache.load(self._machine, code.generate, *code.parameters)
        return self._functions[code].address

    def _write(self, arguments: Sequence[Argument], words: list[Dim]) -> None:
        inner: dict[int, Inner] = {}
        for argument in arguments:
            if isinstance(argument, Code):
                words.append(self._load(argument))
            elif isinstance(argument, Lookup):
                self._lookups[len(words)] = argument
                words.append(len(words))
            elif isinstance(argument, Inner):
                inner[len(words)] = argument
                words.append(0)
            elif isinstance(argument, Scratch):
                self._scratch = maximum(self._scratch, argument.nbytes)
                words += [1, 0]
            else:
                words += _base_and_offset(argument) if isinstance(argument, Address) else [argument]
        for position, argument in inner.items():
            words[position] = len(words) - position
            self._write(argument.arguments, words)

    def bind(self, values: Sequence[int]) -> Callable[[list[Any]], None]:
        table, (scratch, work) = self._template.copy(), values[-2:]
        table[self._open] = np.array(values[:-2], np.int64)[self._choice]
        runner = pool.run_interruptibly if work > _LONG_RUN else pool.run
        threads = self._threads if work > _SHORT_RUN else 1
        run = functools.partial(runner, pool.data_address(table), threads)
        return functools.partial(self._launch, table, scratch, run)

    def _launch(self, table: Any, nbytes: int, run: Callable[[Any], int], given: list[Any]) -> None:
        scratch = self._empty([nbytes], np.uint8) if nbytes else None
        addresses = pool.data_addresses([None, scratch, *given])
        if status := run(struct.pack(f"{len(addresses)}P", *addresses)):
            lookup, size = self._lookups[status], table[status - 2]
            least = -size if lookup.op == "Gather" else 0
            raise IndexError(
                f"{lookup.op} in node {lookup.node!r} has an index outside {least} to {size - 1}, "
                "the range that fits its axis."
            )


def _base_and_offset(address: Address) -> list[Dim]:
    if address.scratch_index is not None:
        return [OWN, address.offset]
    if address.position is None:
        return [0, pool.data_address(address.constant) + address.offset]
    return [address.position + 2, address.offset]
