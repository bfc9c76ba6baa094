"""Pause Python's cycle collector while modules are imported, or a plan or a program is made.

Those make many objects that live on, and the collector would visit each of them again and again.
"""

import contextlib
import gc
import itertools
import os
from collections.abc import Iterator

#: It has an item while the collector is off on our account.
_paused: list[None] = []
_ENDED, _MAX_PROMOTIONS = itertools.count(), 16


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    try:
        _paused.append(None)
        gc.disable()
        yield
        # This makes all objects old without a visit. Old garbage stays long, so it is done only
        # the first few times.
        if next(_ENDED) < _MAX_PROMOTIONS and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
    finally:
        _resume()


def _resume() -> None:
    if _paused:
        _paused.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    # The thread that would resume it does not exist in a child.
    os.register_at_fork(after_in_child=_resume)
