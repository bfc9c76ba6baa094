"""A session's first runs, which answer with baseline code while the background optimises it."""

import contextlib
import time
from collections.abc import Iterator

from opdock_graph._cache import background

#: A session that has run for this long since its first answer gains more by helping to optimise.
_PATIENCE_SECONDS = 0.1


class Start:
    def __init__(self) -> None:
        self._seconds: float | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if self._seconds is not None and self._seconds > _PATIENCE_SECONDS:
            background.finish()
        began = time.perf_counter()
        with background.deferring():
            yield
        spent = time.perf_counter() - began
        self._seconds = 0 if self._seconds is None else self._seconds + spent
