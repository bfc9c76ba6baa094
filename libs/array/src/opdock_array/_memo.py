"""Remember tables that were built from long attribute lists."""

import copy
import functools
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

import numpy as np

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_CAPACITY = 128


def _fingerprint(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, repr(value.flat[:: value.size // 8 + 1].tolist())
    if isinstance(value, list | tuple):
        return len(value), repr(value[:: len(value) // 8 + 1])
    return repr(value)


def _same(kept: Any, given: Any) -> bool:
    if isinstance(kept, np.ndarray):
        return np.array_equal(kept, given, equal_nan=kept.dtype.kind == "f")
    return bool(kept == given)


def memoized(build: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Like `functools.lru_cache`, for arguments that are lists or NumPy arrays.

    A forest has millions of attribute values. Comparing them with a kept copy is far cheaper than
    hashing them, and unlike a key made of `id`s it cannot go stale.
    """

    # lru_cache keeps order among threads with no lock that a forked child could find held.
    @functools.lru_cache(maxsize=_CAPACITY)
    def slot_for(fingerprints: Hashable) -> list[tuple[list[Any], _Result] | None]:
        return [None]

    @functools.wraps(build)
    def remembering(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        values = [*args, *kwargs.values()]
        slot = slot_for((*kwargs, *map(_fingerprint, values)))
        entry = slot[0]
        if entry is None or not all(map(_same, entry[0], values)):
            entry = slot[0] = [copy.copy(value) for value in values], build(*args, **kwargs)
        return entry[1]

    return remembering
