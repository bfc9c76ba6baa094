"""Find numbers or strings in a fixed list."""

from typing import Any

import attrs
import numpy as np

from opdock_array._table import Array, Namespace


@attrs.frozen
class Vocabulary:
    """Where each key stands in the list it came from. Of equal keys the last counts."""

    _sorted_numbers: np.ndarray
    _places: np.ndarray
    _strings: dict[str, int]

    @classmethod
    def of(cls, keys: np.ndarray[Any, Any]) -> "Vocabulary":
        if keys.dtype == object:
            return cls(np.empty(0), np.empty(0), {key: place for place, key in enumerate(keys)})
        numbers, from_end = np.unique(keys[::-1], return_index=True)
        return cls(numbers, len(keys) - 1 - from_end, {})

    def find(self, xp: Namespace, x: Array) -> Array:
        """The place of each element as int64, or -1. NaN finds NaN."""
        if x.dtype == object:
            places = [self._strings.get(text, -1) for text in x.flat]
            return np.array(places, np.int64).reshape(x.shape)
        if not self._places.size:
            return xp.full(x.shape, -1, np.int64)
        keys, flat = xp.asarray(self._sorted_numbers), x.reshape(-1)
        nearest = xp.minimum(xp.searchsorted(keys, flat), keys.size - 1)
        found = keys[nearest] == flat
        if keys.dtype.kind == "f":
            found |= xp.isnan(keys[nearest]) & xp.isnan(flat)
        return xp.where(found, xp.asarray(self._places)[nearest], -1).reshape(x.shape)
