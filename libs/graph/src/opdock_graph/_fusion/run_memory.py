"""The memory that a region takes for each run: its outputs and its arena.

It comes from the device's allocator. The CPU's own leaves small blocks to NumPy, which is ten
times as quick. Any other allocator, and any wrapper, sees every block.
"""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdock_core import CPU
from opdock_core.planning import Target

_ALIGNMENT = 64
_BYTE = np.dtype(np.uint8)
#: In a smaller arena, vectors that straddle cache lines cost less than aligning it.
_MIN_ALIGNED_BYTES = 4096


def _is_left_to_numpy(target: Target, nbytes: int) -> bool:
    if target.device.device_type != CPU:
        return False
    # Not inherited: a subclass may be there to watch.
    return bool(nbytes < vars(type(target.snapshot.allocator(CPU))).get("_numpy_below", 0))


def has_own_allocator(target: Target) -> bool:
    """Whether it is the CPU with its own allocator, which need not see every block."""
    return _is_left_to_numpy(target, 0)


def array_maker(target: Target, shape: tuple[int, ...], dtype: Any) -> Callable[[], Any]:
    """Return a function that gives a new array."""
    is_small = _is_left_to_numpy(target, math.prod(filter(None, shape)) * dtype.itemsize)
    return functools.partial(np.empty if is_small else target.empty, shape, dtype)


def arena_maker(target: Target, nbytes: int) -> Callable[[], Any]:
    """Return a function that gives so many new bytes, or None for none."""
    if not nbytes:
        return type(None)
    if nbytes < _MIN_ALIGNED_BYTES or not _is_left_to_numpy(target, nbytes):
        return array_maker(target, (nbytes,), _BYTE)

    def aligned() -> Any:
        block: Any = np.empty(nbytes + _ALIGNMENT, _BYTE)
        start = -ctypes.addressof(ctypes.c_char.from_buffer(block)) % _ALIGNMENT
        return block[start : start + nbytes]

    return aligned
