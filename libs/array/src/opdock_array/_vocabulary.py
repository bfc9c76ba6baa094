"""Find numbers or strings in a fixed list."""

import itertools
from typing import Any

import numpy as np

from opdock_array._table import Array, Namespace
from opdock_kernel.classes import frozen


@frozen
class Vocabulary:
    """Where each key stands in the list it came from. Of equal keys the last counts."""

    _sorted_numbers: np.ndarray
    _places: np.ndarray
    _strings: dict[str, int]
    #: For integers that lie close together: the place of each from `_first`, between two of -1.
    _dense: np.ndarray | None = None
    _first: int = 0

    @classmethod
    def of(cls, keys: np.ndarray[Any, Any]) -> "Vocabulary":
        if keys.dtype == object:
            return cls(np.empty(0), np.empty(0), {key: place for place, key in enumerate(keys)})
        numbers, from_end = np.unique(keys[::-1], return_index=True)
        places = len(keys) - 1 - from_end
        if keys.dtype == np.int64 and keys.size:
            first, last = int(numbers[0]) - 1, int(numbers[-1]) + 1
            if last - first < 8 * keys.size + 256 and first > -(2**63):
                dense = np.full(last - first + 1, -1, np.int64)
                dense[numbers - first] = places
                return cls(numbers, places, {}, dense, first)
        return cls(numbers, places, {})

    def find(self, xp: Namespace, x: Array) -> Array:
        """The place of each element as int64, or -1. NaN finds NaN."""
        if x.dtype == object:
            places = map(self._strings.get, x.ravel().tolist(), itertools.repeat(-1))
            return np.fromiter(places, np.int64, x.size).reshape(x.shape)
        if self._dense is not None and xp is np:
            offsets = x.astype(np.int64, copy=False).reshape(-1) - self._first
            return self._dense.take(offsets, mode="clip").reshape(x.shape)
        if not self._places.size:
            return xp.full(x.shape, -1, np.int64)
        keys, flat = xp.asarray(self._sorted_numbers), x.reshape(-1)
        nearest = xp.minimum(xp.searchsorted(keys, flat), keys.size - 1)
        found = keys[nearest] == flat
        if keys.dtype.kind == "f":
            found |= xp.isnan(keys[nearest]) & xp.isnan(flat)
        return xp.where(found, xp.asarray(self._places)[nearest], -1).reshape(x.shape)
