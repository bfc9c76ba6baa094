"""Launch a kernel of the language through the native launcher, and lay out the table for that.

A stored plan's kernels come this way too, so this needs neither the language nor a generator.
"""

import ctypes
import enum
import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdock_core.planning import TARGET, usable_cores
from opdock_cpu._jit import pool, protocol
from opdock_cpu._jit.elf import Function, load_stored

#: In place of a team: return `LONG` if threads would help; or do without them.
IF_SHORT, ALONE = 0, 1
#: The functions of C's library that generated code finds in the table, in this order.
_LIBM = """
acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp2 expm1 fmod hypot lgamma log
log10 log1p log2 pow sin sinh tan tanh tgamma
"""
LIBM = _LIBM.split()


class Status(enum.IntEnum):
    """What the launcher returns, other than 0 or a fault."""

    CANCELLED = protocol.CANCELLED
    MISMATCH = -2
    LONG = -3
    #: Less the position, among the stages' addresses, of the one that is missing.
    UNCOMPILED = -4


Table = enum.IntEnum(
    "Table", "ARGUMENTS WORDS STAGES ADDRESSES POLL SAVE RESTORE SIGNALS AS_LONG TRUE LIBM", start=0
)
Row = enum.IntEnum("Row", "TYPE KIND ELEMENT RANK ITEM_BYTES UNIT_STRIDE WRITTEN", start=0)
Kind = enum.IntEnum("Kind", "NONE BOOL INT SCALAR ARRAY", start=0)
ROWS = Table.LIBM + len(LIBM)
_PYTHON = {
    Table.SAVE: "PyEval_SaveThread",
    Table.RESTORE: "PyEval_RestoreThread",
    Table.SIGNALS: "PyErr_CheckSignals",
    Table.AS_LONG: "PyLong_AsLongLongAndOverflow",
}


def _kind(value: Any) -> Kind | None:
    kinds = {type(None): Kind.NONE, bool: Kind.BOOL, int: Kind.INT, float: Kind.SCALAR}
    if isinstance(value, np.generic):
        return Kind.SCALAR
    return Kind.ARRAY if type(value) is np.ndarray else kinds.get(type(value))


def reads(arguments: tuple[Any, ...]) -> bool:
    """Whether the launcher knows the layout of each of these objects."""
    return None not in map(_kind, arguments)


@functools.cache
def _libm() -> list[int]:
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    if not hasattr(library, "tgamma"):
        from ctypes.util import find_library

        library = ctypes.CDLL(find_library("m"))
    return [_address(getattr(library, name)) for name in LIBM]


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def types_of(arguments: Sequence[Any]) -> list[str]:
    return [f"{type(x).__name__} {getattr(x, 'dtype', '')}" for x in arguments]


class Stages:
    """The code of a kernel's stages: for each, that which assumes, and that which does not."""

    def __init__(self, count: int) -> None:
        self.functions: dict[int, Function] = {}
        self.addresses = (ctypes.c_int64 * (2 * count))()

    def add(self, slot: int, function: Function) -> None:
        self.functions[slot] = function
        self.addresses[slot] = function.address


class Launch:
    """Calling it launches on arguments like its example, or else returns False.

    `arrays` has for each argument that is not None either None, or its rank, whether its last
    stride is one element, and whether it must be checked for writing. `attend` is given a status
    that asks for code or reports a fault, and returns whether to try again.
    """

    def __init__(
        self,
        example: Sequence[Any],
        arrays: Sequence[Any],
        stages: Stages,
        attend: Callable[[int], bool],
    ) -> None:
        self._types, self._arrays = [*map(type, example)], arrays
        self._stages, self._attend, self._enter = stages, attend, _entry()
        self.types = types_of(example)
        words = sum(1 + 2 * x[0] if x else 1 for x in arrays)
        table = [
            len(example),
            words,
            len(stages.addresses) // 2,
            ctypes.addressof(stages.addresses),
        ]
        table += [pool.function("poll").address]
        table += [_address(getattr(ctypes.pythonapi, name)) for name in _PYTHON.values()]
        table += [id(True), *_libm()]
        parameters = iter(arrays)
        for value in example:
            row = [id(type(value)), _kind(value) or 0, 0, 0, 0, 0, 0]
            if value is not None and (array := next(parameters)):
                row[2:] = id(value.dtype.type), array[0], value.itemsize, *array[1:]
            table += row
        self._table = (ctypes.c_int64 * len(table))(*table)

    def __call__(self, arguments: tuple[Any, ...]) -> bool:
        status = self._enter(arguments, self._table, IF_SHORT)
        return not status or self._resume(status, arguments)

    def _resume(self, status: int, arguments: tuple[Any, ...]) -> bool:
        """Do what the native launcher has asked for, and then try it again."""
        enter, table = self._enter, self._table
        while status <= Status.UNCOMPILED and self._attend(status):
            status = enter(arguments, table, IF_SHORT)
        if status == Status.LONG:
            status = pool.with_team(_threads(), lambda team: enter(arguments, table, team or ALONE))
        if status > 0:
            self._attend(status)
        return status == 0

    def record(self) -> list[Any]:
        code = [(slot, x.stored()) for slot, x in self._stages.functions.copy().items()]
        return [self.types, self._arrays, len(self._stages.addresses) // 2, code]


class StoredLaunch:
    """It declines a launch that lacks code or that faults, which the language then makes anew.

    A scatter may have added some of its updates by then. It faults again, so those are never seen.
    """

    def __init__(self, record: list[Any]) -> None:
        self._record, self.types = record, record[0]
        self._launch: Launch | None = None

    def __call__(self, arguments: tuple[Any, ...]) -> bool:
        if self._launch is None:
            if not reads(arguments) or types_of(arguments) != self.types:
                return False
            _, arrays, count, code = self._record
            stages = Stages(count)
            for (slot, _), function in zip(code, load_stored([x for _, x in code]), strict=True):
                stages.add(slot, function)
            self._launch = Launch(arguments, arrays, stages, lambda status: False)
        return len(arguments) == len(self.types) and self._launch(arguments)

    def record(self) -> list[Any]:
        return self._record


@functools.cache
def _entry() -> Callable[..., int]:
    """It is called with the GIL, and ctypes raises any error that a signal's handler has set."""
    pool.check()
    kinds = ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p
    return ctypes.PYFUNCTYPE(ctypes.c_int64, *kinds)(pool.function("launch").address)


def _threads() -> int:
    cores = _cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None)
    target = TARGET.get()
    return min(target.threads or cores, cores) if target else cores


@functools.cache
def _cores(affinity: int | None) -> int:
    """Reading a container's quota takes longer than many kernels do."""
    return usable_cores()
