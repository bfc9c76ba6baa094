"""Work that a session's first answers need not wait for: optimising its code, and storing its plan.

Threads do it meanwhile. A process neither ends nor forks before they have finished.
"""

import atexit
import collections
import contextlib
import functools
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator

from opdock_core.planning import ForkSafeLock, limit, signal_error, usable_cores

_MAX_THREADS = 6
_POLL_SECONDS = 0.02
#: Workers would slow the run that left the work, so they wait for its end, unless it is this long.
_HOLD_SECONDS = 0.3
_held_until = [0.0]
_jobs: collections.deque[Callable[[], object]] = collections.deque()
_workers: set[threading.Thread] = set()
_lock = ForkSafeLock()


class _Thread(threading.local):
    """A context variable would not do, since kernels run in a context of their own."""

    may_defer = False


_thread = _Thread()


@functools.cache
def spare_cores() -> int:
    """Count the cores beside this thread's. Reading a container's quota is slow."""
    return usable_cores() - 1


def is_tiered() -> bool:
    return bool(limit("OPDOCK_TIERED", 1, 0, 1))


@contextlib.contextmanager
def deferring(is_wanted: bool = True) -> Iterator[None]:
    """Let what this block calls put work off."""
    outer = _thread.may_defer
    try:
        # Once the main thread has ended, Python may not wait for a further one.
        _thread.may_defer = is_wanted and threading.main_thread().is_alive()
        yield
    finally:
        _thread.may_defer = outer
        if not outer:
            _held_until[0] = 0


def may_defer() -> bool:
    return _thread.may_defer


def is_worker() -> bool:
    return threading.current_thread() in _workers


def is_busy() -> bool:
    return bool(_jobs or _workers)


def defer(jobs: Iterable[Callable[[], object]]) -> None:
    """Have these begun in order, on all cores but one. That joins in when the program ends."""
    with _lock:
        _jobs.extend(jobs)
        _held_until[0] = time.monotonic() + _HOLD_SECONDS
        for _ in range(len(_workers), min(len(_jobs), spare_cores() + 1, _MAX_THREADS)):
            worker = threading.Thread(
                None, _work, "opdock-background", (len(_workers) == 1,), daemon=False
            )
            try:
                worker.start()
            except RuntimeError:  # The process may have all the threads that it is allowed.
                break
            _workers.add(worker)
        is_served = bool(_workers)
    if not is_served:
        finish()


def _work(is_spare: bool) -> None:
    main = threading.main_thread()
    while True:
        with _lock:
            if not _jobs:
                _workers.discard(threading.current_thread())
                return
        waits = (is_spare and len(_workers) > 1) or time.monotonic() < _held_until[0]
        if waits and main.is_alive():
            time.sleep(_POLL_SECONDS)
        else:
            _do_next()


def _do_next() -> None:
    try:
        job = _jobs.popleft()
    except IndexError:
        return
    try:
        job()
    except BaseException as error:
        if not isinstance(error, Exception) or signal_error():
            _jobs.appendleft(job)
            raise
        warnings.warn(
            f"Optimising or storing a model failed, so it may run or start slowly: {error!r}\n"
            "Set OPDOCK_TIERED=0 to have the run raise this error.",
            stacklevel=1,
        )


def finish() -> None:
    """Help with all that has been put off, and wait until it is done."""
    while is_busy() and not is_worker():
        _held_until[0] = 0
        _do_next()
        for worker in () if _jobs else _workers.copy():
            worker.join()


def abandon() -> None:
    """Drop what has not begun, and wait for the rest: LLVM must not be at work when it unloads."""
    _jobs.clear()
    finish()


atexit.register(abandon)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=finish, after_in_child=_workers.clear)
