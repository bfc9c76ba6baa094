"""Let a command follow the compiling that a run sets off."""

import contextlib
from collections.abc import Callable, Iterator

_listeners: list[Callable[[int, int], None]] = []


@contextlib.contextmanager
def following(listener: Callable[[int, int], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def report_progress(done: int, total: int) -> None:
    """Say how many of a program's functions a back end has."""
    for listener in _listeners:
        listener(done, total)
