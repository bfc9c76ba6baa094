"""Refuse an array whose size, taken from an attribute or from data, is absurd."""

import math
from collections.abc import Sequence

import numpy as np

from opdock_array._table import Namespace
from opdock_core.planning import check_bytes


def check_allocation(
    xp: Namespace, shape: Sequence[int], itemsize: int, what: str = "the result"
) -> None:
    """Raise if an array of this shape cannot fit in the host's memory.

    `itemsize` is the bytes for each element, temporaries included.

    An empty axis counts as 1, since indices along the others are still made. A device's allocator
    refuses for itself.
    """
    if len(shape) > 64:
        raise ValueError(f"{what} would have {len(shape)} axes: use at most 64")
    if xp is np and (nbytes := math.prod(filter(None, shape)) * itemsize) > 1 << 20:
        check_bytes(nbytes, f"{what}, of shape {list(shape)},")
