"""A region's steps as a table that native code runs, filled in afresh for each set of sizes."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opdock_cpu._jit import pool
from opdock_cpu._jit.elf import Function
from opdock_cpu._jit.protocol import PAUSED
from opdock_graph.caching import check_stop, defer

#: Work that takes some tenths of a second, and so should heed Ctrl-C.
_LONG_RUN = 30e9
#: Work that one thread finishes before another would be awake.
_SHORT_RUN = 6e6


class Form(NamedTuple):
    """A table without the addresses of one process.

    An address counts from a base: null, as for a constant, the scratch memory, or a launch's array.
    """

    words: Any
    #: Two rows each: the positions of words, and the size or the function that goes there.
    sizes: Any
    functions: Any
    #: The positions to which the addresses of `constants` are added.
    addresses: Any
    constants: Sequence[Any]
    #: For each gather or scatter: the code of its fault, its operator and its node. Its axis has
    #: its size two words before the position that is that code.
    lookups: Sequence[tuple[int, str, str]]
    #: The number of bases that a launch gives, and of all.
    given: int
    bases: int
    threads: int


class Table:
    """Calling it with the values of its sizes gives a launch.

    Functions that are not optimised yet come with `prepare`, which is given each set of words.
    """

    def __init__(
        self,
        form: Form,
        functions: Sequence[Function],
        empty: Any,
        prepare: Callable[[Any], None] | None = None,
    ) -> None:
        self._form, self._functions, self._empty, self._prepare = form, functions, empty, prepare
        self._starts = np.zeros_like(form.words)
        self._starts[form.functions[0]] = np.array([x.address for x in functions])[
            form.functions[1]
        ]
        self._starts[form.addresses] = pool.data_addresses(form.constants)

    def record(self) -> tuple[Form, list[Any]]:
        return self._form, [function.stored() for function in self._functions]

    def __call__(self, values: Sequence[int]) -> Callable[[list[Any]], None]:
        form, prepare, (nbytes, unpaused_work, work) = self._form, self._prepare, values[-3:]
        table = form.words + self._starts
        table[form.sizes[0]] += np.array(values[:-3], np.int64)[form.sizes[1]]
        if prepare:
            prepare(table)
            defer([functools.partial(self._call_directly, table)])
        run = pool.run_interruptibly if unpaused_work > _LONG_RUN else pool.run
        address, threads = pool.data_address(table), form.threads if work > _SHORT_RUN else 1
        new_bases, pack = ctypes.c_size_t * form.bases, struct.Struct(f"{form.given}P").pack_into

        def launch(given: list[Any]) -> None:
            scratch = self._empty([nbytes], np.uint8) if nbytes else None
            bases = new_bases()
            pack(bases, 0, *pool.data_addresses([None, scratch, *given]))
            while status := run(address, threads, bases):
                if status != PAUSED:
                    raise self._index_error(status, table[status - 2])
                check_stop()

        return launch

    def _call_directly(self, table: Any) -> None:
        """Small steps would feel the jump that is before each function of the first tier."""
        positions, numbers = self._form.functions
        addresses = np.array([x.promote().address for x in self._functions], np.int64)
        self._starts[positions] = table[positions] = addresses[numbers]
        self._prepare = None

    def _index_error(self, status: int, size: int) -> IndexError:
        op, node = next((op, node) for code, op, node in self._form.lookups if code == status)
        least = -size if op == "Gather" else 0
        return IndexError(
            f"{op} in node {node!r} has an index outside {least} to {size - 1}, "
            "the range that fits its axis."
        )
