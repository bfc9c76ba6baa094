"""Compile a region: write its steps into a table, and get the code that they call."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import attrs
import numpy as np

from opdock_core import ArgumentError
from opdock_core.planning import usable_cores
from opdock_cpu._jit import baseline, code_cache
from opdock_cpu._jit.capabilities import capabilities
from opdock_cpu._jit.codegen.operands import OWN, Code
from opdock_cpu._jit.control_flow import Layout, base_and_offset
from opdock_cpu._jit.elf import Function
from opdock_cpu._jit.machine import Machine
from opdock_cpu._jit.sharing import with_all_cases
from opdock_cpu._jit.steps.step import Argument, Inner, Scratch
from opdock_cpu._jit.table import Form, Table
from opdock_graph import CompileOptions, Graph
from opdock_graph.fuser import Address, Dim, FusedRegion, Lookup, maximum

_Item = TypeVar("_Item")


def compile_region(region: Graph, options: CompileOptions) -> FusedRegion:
    lanes = options.get("lanes", code_cache.host().lanes)
    if set(options) - {"lanes"} or lanes not in (4, 8, 16):
        raise ArgumentError(f"The only option of JIT is lanes: 4, 8 or 16. It got {dict(options)}.")
    machine = attrs.evolve(code_cache.host(), lanes=int(lanes))
    cores = usable_cores()
    threads = min(options.threads or cores, cores)
    arrays = 1 + len(region.inputs) + len(region.outputs)

    def generate(steps: Sequence[Any]) -> tuple[Sequence[Dim], Callable[[Sequence[int]], Any]]:
        return _Writer(Layout(steps, arrays, machine, threads)).finish(machine, threads, options)

    return FusedRegion(region, options, generate, capabilities(machine))


class _Writer:
    """Lays out the words of a `Table`."""

    def __init__(self, layout: Layout) -> None:
        self._layout, steps = layout, layout.steps
        #: By position: the code, or the constant, whose address is to be added there.
        self._code: dict[int, Code] = {}
        self._constants: dict[int, Any] = {}
        #: By the position of code that only some sizes call: its test, and where the words begin.
        self._optional: dict[int, tuple[Callable[[Any], bool], int]] = {}
        self._lookups: list[tuple[int, str, str]] = []
        self._scratch: Dim = 0
        self._words: list[Dim] = [len(steps), *[0] * (3 * len(steps))]
        for index, step in enumerate(steps):
            self._code[1 + 3 * index] = step.code
            self._words[2 + 3 * index : 4 + 3 * index] = step.tasks, len(self._words)
            self._write(step.arguments)

    def _write(self, arguments: Sequence[Argument]) -> None:
        words, inner, start = self._words, dict[int, Inner](), len(self._words)
        for argument in arguments:
            if isinstance(argument, Code):
                self._code[len(words)] = argument
                if argument.is_called:
                    self._optional[len(words)] = argument.is_called, start
                words.append(0)
            elif isinstance(argument, Lookup):
                self._lookups.append((len(words), argument.op, argument.node))
                words.append(len(words))
            elif isinstance(argument, Inner):
                inner[len(words)] = argument
                words.append(0)
            elif isinstance(argument, Scratch):
                self._scratch = maximum(self._scratch, argument.nbytes)
                words += [1, 0]
            elif isinstance(argument, Address):
                if argument.constant is not None:
                    self._constants[len(words) + 1] = argument.constant
                words += _base_and_offset(argument)
            else:
                words.append(argument)
        for position, argument in inner.items():
            words[position] = len(words) - position
            self._write(argument.arguments)

    def finish(
        self, machine: Machine, threads: int, options: CompileOptions
    ) -> tuple[list[Dim], Table]:
        """Return the sizes that the table needs the values of, and the table."""
        words, layout = self._words, self._layout
        # A number too large for a word goes with the sizes, which are checked when bound.
        gaps = [i for i, x in enumerate(words) if not (isinstance(x, int) and abs(x) < 1 << 63)]
        sizes, size_of_gap = _numbered(words[i] for i in gaps)
        for position in gaps:
            words[position] = 0
        code, function_of = _numbered(with_all_cases(self._code.values()))
        form = Form(
            np.array(words, np.int64),
            np.array([gaps, size_of_gap], np.int64),
            np.array([[*self._code], function_of], np.int64),
            np.array([*self._constants], np.int64),
            [*self._constants.values()],
            self._lookups,
            layout.given,
            layout.bases,
            threads,
        )
        functions = baseline.load_all(machine, [each.request() for each in code])
        work = sum(step.work for step in layout.steps)
        uses = [
            (functions[number], *self._optional.get(position, (None, 0)))
            for position, number in zip(self._code, function_of, strict=True)
        ]
        prepare = functools.partial(_prepare, functions, uses)
        is_tiered = any(isinstance(function, baseline.Tiered) for function in functions)
        table = Table(form, functions, options.empty, prepare if is_tiered else None)
        return [*sizes, self._scratch, work, layout.work], table


def _prepare(functions: Sequence[Function], uses: Sequence[tuple[Any, ...]], words: Any) -> None:
    called = (x for x, is_called, start in uses if not is_called or is_called(words[start:]))
    baseline.make_runnable(functions, called)


def _numbered(items: Iterable[_Item]) -> tuple[list[_Item], list[int]]:
    """Return the distinct items, and the position of each item among those."""
    distinct: dict[_Item, int] = {}
    positions = [distinct.setdefault(item, len(distinct)) for item in items]
    return [*distinct], positions


def _base_and_offset(address: Address) -> Sequence[Dim]:
    return base_and_offset(address) if address.scratch_index is None else [OWN, address.offset]
