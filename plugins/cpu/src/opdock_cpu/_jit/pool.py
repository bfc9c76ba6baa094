"""Run a program's table, with the help of threads that wait inside generated code."""

import ctypes
import functools
import importlib
import os
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdock_core.planning import usable_cores
from opdock_cpu._jit import protocol
from opdock_cpu._jit.elf import Function, immortal
from opdock_cpu._jit.signals import off_main_thread

_NEVER = immortal(ctypes.c_int64(0))
_FIRST_FIELD = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


#: The generated functions that every program needs, by name. A stored plan brings its own.
FUNCTIONS: dict[str, Function] = {}
_GENERATORS = {
    **dict.fromkeys(("run_steps", "help_team"), "codegen.work_stealing"),
    **dict.fromkeys(("launch", "poll"), "language.launcher"),
}


def function(name: str) -> Function:
    if name not in FUNCTIONS:
        from opdock_cpu._jit import baseline, code_cache

        generate = getattr(importlib.import_module(f"{__package__}.{_GENERATORS[name]}"), name)
        host = code_cache.host()
        FUNCTIONS.setdefault(name, immortal(baseline.load(host, generate, host.architecture)))
    return FUNCTIONS[name]


@functools.cache
def _entry(name: str, arity: int) -> Callable[..., int]:
    """Return one of those as a ctypes callable, which lets go of the GIL while it runs."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * arity)(function(name).address)


def data_address(array: Any) -> int:
    """Return an array's data pointer, far faster than `.ctypes.data` does.

    NumPy's C interface fixes it as the first field, and CPython's `id` is the object's address.
    """
    return _word_at(id(array) + _FIRST_FIELD).value


def data_addresses(arrays: Sequence[Any]) -> list[int]:
    """Return `data_address` of each array, and 0 for each None."""
    return [0 if x is None else _word_at(id(x) + _FIRST_FIELD).value for x in arrays]


def check() -> None:
    """Raise unless generated code can run here, and can be told where arrays are."""
    view = np.empty(2)[1:]
    if data_address(view) != view.ctypes.data:
        raise RuntimeError(
            f"NumPy {np.__version__} on this Python does not keep an array's data pointer as its "
            "first field. Use CPython with NumPy 2."
        )
    _entry("run_steps", 4)(ctypes.addressof(_NEVER), None, None, None)


def _yield_address() -> int:
    if sys.platform == "win32":
        return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value or 0
    return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0


class _Team:
    """Helpers that serve one caller at a time. Between runs they spin briefly, and then sleep."""

    def __init__(self, size: int) -> None:
        self._words = immortal(np.zeros(protocol.RANGES + size * protocol.RANGE_WORDS, np.int64))
        self._words[[protocol.SIZE, protocol.YIELD]] = size, _yield_address()
        self.address: int = self._words.ctypes.data
        self._wakeups = [threading.Lock() for _ in range(size - 1)]
        help_out = _entry("help_team", 2)

        def serve(member: int) -> None:
            while self._wakeups[member - 1].acquire():
                help_out(self.address, member)

        for member in range(1, size):
            try:
                threading.Thread(None, serve, "opdock-jit", (member,), daemon=True).start()
            except RuntimeError as error:
                message = f"Engine JIT runs on {member} of {size} threads: {error}."
                warnings.warn(f"{message} Raise the limit on processes.", stacklevel=1)
                break

    def wake(self) -> None:
        self._words[protocol.ACTIVE] = 1
        for wakeup in self._wakeups:
            if wakeup.locked():
                wakeup.release()

    def dismiss(self) -> None:
        self._words[protocol.ACTIVE] = 0


class _Pool:
    """The process's helper threads.

    Teams by size. A caller that finds the cores all taken by other teams works alone.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.idle: dict[int, list[_Team]] = {}
        self.made: dict[int, int] = {}

    def borrow(self, size: int) -> _Team | None:
        with self.lock:
            if idle := self.idle.setdefault(size, []):
                return idle.pop()
            made = self.made.get(size, 0)
            if made and (made + 1) * size > usable_cores():
                return None
            self.made[size] = made + 1
        return _Team(size)


_POOL = _Pool()
if hasattr(os, "register_at_fork"):
    # Threads do not survive a fork, so the child makes teams of its own.
    os.register_at_fork(after_in_child=_POOL.__init__)  # type: ignore[misc]


def run(table: int, threads: int, bases: Any, cancel: ctypes.c_int64 = _NEVER) -> int:
    """Run a program's table.

    Return 0, `protocol.CANCELLED` if `cancel` was set, or the code of a kernel's fault.
    """
    steps = _entry("run_steps", 4)
    if threads <= 1:
        return steps(table, bases, ctypes.addressof(cancel), None)
    return with_team(threads, functools.partial(steps, table, bases, ctypes.addressof(cancel)))


def with_team(threads: int, work: Callable[[int | None], int]) -> int:
    """Call `work` with the address of a team that is awake, or with None if none is to be had."""
    team = _POOL.borrow(threads) if threads > 1 else None
    if team is None:
        return work(None)
    try:
        team.wake()
        return work(team.address)
    finally:
        team.dismiss()
        _POOL.idle.setdefault(threads, []).append(team)


def run_interruptibly(table: int, threads: int, bases: Any) -> int:
    """Run on another thread, so that this one stays in Python, where signals are handled.

    The caller's memory outlives the run, which ends within one task of being cancelled.
    """
    cancel = ctypes.c_int64(0)
    return off_main_thread(
        functools.partial(run, table, threads, bases, cancel),
        lambda work: threading.Thread(target=work, name="opdock-jit-run"),
        functools.partial(setattr, cancel, "value", 1),
    )
