"""Bounds checks for indices, with errors that are deferred on a device.

On the host they raise at once. On a device, looking at them would stall the queue on every call.
So there they are wrapped into range, which keeps memory safe, and a flag is set in device memory.
The device reads the flags with `raise_deferred_errors` when it has to wait anyway.
"""

import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from opdock_array._numeric import to_host
from opdock_array._table import Array, Namespace


class _Deferred(threading.local):
    """A thread's flags for bad indices that it has not yet reported.

    One flag for each operator, device and stream. A thread never sees the mistakes of another.
    """

    def __init__(self) -> None:
        self.flags: dict[tuple[str, str, Any], Array] = {}


_deferred = _Deferred()


def checked_indices(
    xp: Namespace, indices: Array, size: int, op: str, *, from_end: bool = True
) -> Array:
    """`indices` as int64 in [0, size). Negative ones count from the end, if `from_end`."""
    indices = indices.astype(np.int64, copy=False)
    if indices.size == 0:
        return indices
    if size == 0:
        raise IndexError("an axis of size 0 cannot be indexed: pass no indices, or more data")
    lowest = -size if from_end else 0
    if xp is not np:
        flag = bad_index_flag(xp, op, indices.device)
        flag |= ((indices < lowest) | (indices >= size)).any()
        return indices % size
    smallest, largest = indices.min(), indices.max()
    if smallest < lowest or largest >= size:
        culprit = smallest if smallest < lowest else largest
        raise IndexError(f"index {culprit} is out of range: use one from {lowest} to {size - 1}")
    return indices % size if smallest < 0 else indices


def bad_index_flag(xp: Namespace, op: str, device: object) -> Array:
    """Return the bool that a kernel of `op` sets on a bad index. The device must be current.

    Each stream has its own, so that it is cleared before any kernel sets it.
    """
    stream = xp.cuda.get_current_stream().ptr if hasattr(xp, "cuda") else None
    key = op, str(device), stream
    if key not in _deferred.flags:
        _deferred.flags[key] = xp.zeros((), bool)
    return _deferred.flags[key]


def take_deferred_flags(queue: tuple[str, Any] | None = None) -> dict[tuple[str, str, Any], Array]:
    """Return this thread's flags, by operator, device and stream, and forget them.

    With a device and a stream, it takes only theirs.
    """
    keys = [key for key in _deferred.flags if queue in (None, key[1:])]
    return {key: _deferred.flags.pop(key) for key in keys}


def raise_deferred_errors() -> None:
    """Raise IndexError if this thread has used a bad index on a device since the last call.

    A device calls this when it copies to the host and when it synchronises.
    """
    raise_for_bad_indices(key[0] for key, flag in take_deferred_flags().items() if to_host(flag))


def raise_for_bad_indices(ops: Iterable[str]) -> None:
    if names := sorted(set(ops)):
        raise IndexError(
            f"an earlier {' and an earlier '.join(names)} had an index out of range, so results "
            "computed since are wrong: run the same inputs on the CPU to see which node and index"
        )
