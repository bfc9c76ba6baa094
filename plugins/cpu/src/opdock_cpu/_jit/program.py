"""A region's loops as a table that native code runs, filled in afresh for each set of sizes."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from opdock_core import ArgumentError
from opdock_core.planning import usable_cores
from opdock_cpu._jit import code_cache, pool
from opdock_cpu._jit.capabilities import capabilities
from opdock_cpu._jit.codegen.jumps import PAUSED
from opdock_cpu._jit.codegen.operands import OWN, Code
from opdock_cpu._jit.control_flow import Layout, base_and_offset
from opdock_cpu._jit.elf import Function
from opdock_cpu._jit.machine import Machine
from opdock_cpu._jit.steps.step import Argument, Inner, Scratch
from opdock_graph import CompileOptions, Graph
from opdock_graph.compiling import Dim, maximum
from opdock_graph.fuser import Address, FusedRegion, Lookup, check_stop

#: Work that takes some tenths of a second, and so should heed Ctrl-C.
_LONG_RUN = 30e9
#: Work that one thread finishes before another would be awake.
_SHORT_RUN = 6e6


def compile_region(region: Graph, options: CompileOptions) -> FusedRegion:
    lanes = options.get("lanes", code_cache.host().lanes)
    if set(options) - {"lanes"} or lanes not in (4, 8, 16):
        raise ArgumentError(f"The only option of JIT is lanes: 4, 8 or 16. It got {dict(options)}.")
    machine = attrs.evolve(code_cache.host(), lanes=int(lanes))
    threads = min(options.threads or usable_cores(), usable_cores())

    arrays = 1 + len(region.inputs) + len(region.outputs)

    def generate(steps: Sequence[Any]) -> tuple[Sequence[Dim], Callable[[Sequence[int]], Any]]:
        program = _Program(Layout(steps, arrays, machine, threads), machine, threads, options)
        return program.sizes, program.bind

    return FusedRegion(region, options, generate, capabilities(machine))


class _Program:
    """The table of a region's steps, with gaps for its sizes.

    An address counts from a base: null, as for a constant, the scratch memory, or a launch's array.
    """

    def __init__(
        self, layout: Layout, machine: Machine, threads: int, options: CompileOptions
    ) -> None:
        self._machine = machine
        self._threads = threads
        self._empty = options.empty
        self._functions: dict[Code, Function] = {}
        #: By the code of its fault: the lookup, whose axis has its size two words before.
        self._lookups: dict[int, Lookup] = {}
        self._scratch: Dim = 0
        self._bases = layout.bases
        self._pack = struct.Struct(f"{layout.given}P").pack_into
        steps = layout.steps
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
        self.sizes = [*distinct, self._scratch, sum(step.work for step in steps), layout.work]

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
        table, (nbytes, unpaused_work, work) = self._template.copy(), values[-3:]
        table[self._open] = np.array(values[:-3], np.int64)[self._choice]
        run = pool.run_interruptibly if unpaused_work > _LONG_RUN else pool.run
        address, threads = pool.data_address(table), self._threads if work > _SHORT_RUN else 1
        new_bases, pack = ctypes.c_size_t * self._bases, self._pack

        def launch(given: list[Any]) -> None:
            scratch = self._empty([nbytes], np.uint8) if nbytes else None
            bases = new_bases()
            pack(bases, 0, *pool.data_addresses([None, scratch, *given]))
            while status := run(address, threads, bases):
                if status != PAUSED:
                    raise _index_error(self._lookups[status], table[status - 2])
                check_stop()

        return launch


def _index_error(lookup: Lookup, size: int) -> IndexError:
    least = -size if lookup.op == "Gather" else 0
    return IndexError(
        f"{lookup.op} in node {lookup.node!r} has an index outside {least} to {size - 1}, "
        "the range that fits its axis."
    )


def _base_and_offset(address: Address) -> Sequence[Dim]:
    return base_and_offset(address) if address.scratch_index is None else [OWN, address.offset]
