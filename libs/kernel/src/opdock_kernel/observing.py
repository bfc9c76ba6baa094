"""Watch the launches of kernels, as `opdock check` does. This module is not stable yet."""

import contextlib
from collections.abc import Iterator
from typing import Any

from opdock_kernel._jit import WATCH, Observer

__all__ = ["observed", "parallel_backwards"]


@contextlib.contextmanager
def _setting(name: str, value: Any) -> Iterator[None]:
    earlier = getattr(WATCH, name)
    setattr(WATCH, name, value)
    try:
        yield
    finally:
        setattr(WATCH, name, earlier)


def observed(observer: Observer) -> contextlib.AbstractContextManager[None]:
    """Make this thread's calls of kernels into `observer(py_func, args, kwargs, launch)`."""
    return _setting("observer", observer)


def parallel_backwards() -> contextlib.AbstractContextManager[None]:
    """Make `parallel` start from its last indices, in the plain Python of this thread."""
    return _setting("is_backwards", True)
