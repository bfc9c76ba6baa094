"""Remember tables that were built from long attribute lists."""

import copy
import functools
import threading
from collections import OrderedDict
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
    kept: OrderedDict[Hashable, tuple[list[Any], _Result]] = OrderedDict()
    lock = threading.Lock()

    @functools.wraps(build)
    def remembering(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        values = [*args, *kwargs.values()]
        key = (*kwargs, *map(_fingerprint, values))
        entry = kept.get(key)
        if entry is None or not all(map(_same, entry[0], values)):
            entry = [copy.copy(value) for value in values], build(*args, **kwargs)
        with lock:
            kept[key] = entry
            kept.move_to_end(key)
            if len(kept) > _CAPACITY:
                kept.popitem(last=False)
        return entry[1]

    return remembering
