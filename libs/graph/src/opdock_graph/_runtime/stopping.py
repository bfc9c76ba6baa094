"""Let a caller stop a run in the middle of one long step."""

import contextlib
import threading
from collections.abc import Callable, Iterator

# Kernels run in a context of their own, so a context variable would not reach them.
_THREAD = threading.local()


@contextlib.contextmanager
def stoppable(check: Callable[[], None]) -> Iterator[None]:
    """Have `check_stop` call a function, which raises to end the run."""
    outer = getattr(_THREAD, "checks", ())
    try:
        _THREAD.checks = (*outer, check)
        yield
    finally:
        _THREAD.checks = outer


def check_stop() -> None:
    """Raise if the caller wants the run to end. A back end calls it now and then in a `Repeat`."""
    for check in getattr(_THREAD, "checks", ()):
        check()
