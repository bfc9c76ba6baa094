"""Keep work away from the main thread, on which alone Python handles signals."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")


def off_main_thread(
    work: Callable[[], _Result],
    new_thread: Callable[[Callable[[], None]], threading.Thread],
    cancel: Callable[[], object] = lambda: None,
) -> _Result:
    """Call `work`. If a signal's handler raises meanwhile, call `cancel` and wait for its end."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    claim, finished, outcome = threading.Lock(), threading.Event(), list[Any]()

    def attempt() -> None:
        if claim.acquire(blocking=False):
            try:
                outcome.append(work())
            except BaseException as error:
                outcome.append(error)
            finished.set()

    try:
        try:
            new_thread(attempt).start()
        except RuntimeError:  # The process may have all the threads that it is allowed.
            attempt()
        finished.wait()
    except BaseException:
        cancel()
        has_begun = not claim.acquire(blocking=False)
        while has_begun and not finished.is_set():
            with contextlib.suppress(BaseException):
                finished.wait()
        raise
    if isinstance(outcome[0], BaseException):
        raise outcome.pop()
    result: _Result = outcome[0]
    return result
