"""The threads of `run_async`."""

import functools
import os
import traceback
from collections.abc import Callable
from typing import Any

from opdock_core.planning import usable_cores


def run_in_background(run: Callable[[], list[Any]], report: Callable[[Any, str], object]) -> None:
    """Have another thread call `run`, and report its results or the text of its error."""

    def work() -> None:
        results, problem = [], ""
        try:
            results = run()
        except Exception as error:
            problem = str(error) or type(error).__name__
        try:
            report(results, problem)
        except Exception:
            # Nobody reads the future that would hold it.
            traceback.print_exc()

    _pool(os.getpid()).submit(work)


@functools.cache
def _pool(process: int) -> Any:
    """The child of a fork has none of its parent's threads, so each process has a pool."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max(2, usable_cores()), "opdock.ort")
