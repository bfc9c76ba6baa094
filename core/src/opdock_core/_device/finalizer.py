"""Cleanup that does not lose what a signal's handler raises in the middle of it.

Python ignores what `__del__` or a weakref's callback raises, and may run a handler before their
first line. A generator that is dropped resumes inside its `try`.
"""

import ctypes
from collections.abc import Callable, Iterator

from opdock_core._errors import signal_error


class _Postponed(list[BaseException]):
    def __bool__(self) -> bool:
        raise self.pop()


_POSTPONED = _Postponed()
_PENDING_CALL = [ctypes.pythonapi.PyObject_IsTrue], [ctypes.py_object(_POSTPONED)]


def finalizer(cleanup: Callable[[], object]) -> Iterator[None]:
    """Once started with `next`, call `cleanup` when dropped; and again if a signal stops that."""
    try:
        try:
            yield
        except GeneratorExit:
            cleanup()
    except BaseException as error:
        if not isinstance(error, KeyboardInterrupt) and signal_error() is None:
            raise
        cleanup()
        _POSTPONED.append(error)
        # The main thread raises it after its next call, so that call must not be this one.
        (_,) = map(ctypes.pythonapi.Py_AddPendingCall, *_PENDING_CALL)
