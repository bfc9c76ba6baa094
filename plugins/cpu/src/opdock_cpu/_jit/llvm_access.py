"""The way into LLVM, which neither a fork nor a signal may find half way through a change."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any, TypeVar

from opdock_core import DeviceUnavailableError
from opdock_cpu._jit.signals import off_main_thread
from opdock_graph.caching import finish, is_worker

_Result = TypeVar("_Result")

_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )
    # The later hook runs first, and the background must have ended before the lock is taken.
    os.register_at_fork(before=finish)


class Helper(threading.Thread):
    """It works for a thread that holds the lock."""

    def __init__(self, work: Callable[[], object]) -> None:
        super().__init__(target=work, name="opdock-llvm")


def locked() -> AbstractContextManager[Any]:
    is_covered = isinstance(threading.current_thread(), Helper) or is_worker()
    return nullcontext() if is_covered else _LOCK


def with_llvm(work: Callable[[ModuleType], _Result]) -> _Result:
    """Call `work` with the module `llvm`, but not on the main thread.

    There a signal's handler could raise while llvmlite holds its lock, and so stop all threads.
    """
    with locked():
        return off_main_thread(lambda: work(_llvm()), Helper)


def _llvm() -> ModuleType:
    try:
        from opdock_cpu._jit import llvm
    except (ImportError, OSError) as error:
        raise DeviceUnavailableError(
            f"llvmlite does not load ({error}). Install it again with pip."
        ) from error
    return llvm
