"""Faults on a GPU. Work is queued, so each is written to the card's memory, and read at a wait."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import opdock_array
from opdock_core import KernelError
from opdock_gpu._cupy import cupy
from opdock_gpu._replay.recording import spoil

if TYPE_CHECKING:
    from opdock_kernel.emitting import Program


class _LateIndexError(KernelError, IndexError):
    """An operator met a bad index, which is seen only when the device is waited for."""


class _Pending(threading.local):
    """By program, card and stream: a word and that stream. No thread sees another's faults."""

    def __init__(self) -> None:
        self.words: dict[tuple[Program, int, int], tuple[Any, Any]] = {}


_pending = _Pending()


def fault_word(program: "Program", card: int) -> Any:
    """Return the array in which a program numbers its fault. The card must be current."""
    spoil()
    stream = cupy.cuda.get_current_stream()
    if (key := (program, card, stream.ptr)) not in _pending.words:
        _pending.words[key] = cupy.zeros((), np.uint32), stream
    return _pending.words[key][0]


def raise_faults() -> None:
    """Raise for a fault in what this thread has queued since the last call, and forget the rest."""
    words, _pending.words = _pending.words, {}
    # Each is read behind its own launches, which could else write to it after it is freed.
    faults = [(key[0], word.get(stream)) for key, (word, stream) in words.items()]
    flags = opdock_array.take_deferred_flags()
    _raise([(key[0], flag.get()) for key, flag in flags.items()], faults)


def fetch_faults(stream: Any) -> Callable[[], None]:
    """Queue a copy of the faults of the current stream. Call the result after waiting for it."""
    device = cupy.cuda.Device()
    keys = [key for key in _pending.words if key[1:] == (device.id, stream.ptr)]
    faults = [(key[0], _pending.words.pop(key)[0].get(blocking=False)) for key in keys]
    taken = opdock_array.take_deferred_flags((str(device), stream.ptr))
    flags = [(key[0], flag.get(blocking=False)) for key, flag in taken.items()]
    return functools.partial(_raise, flags, faults)


def _raise(flags: Sequence[tuple[str, Any]], faults: Sequence[tuple["Program", Any]]) -> None:
    try:
        opdock_array.raise_for_bad_indices(op for op, flag in flags if flag)
    except IndexError as error:
        raise _LateIndexError(str(error)) from None
    for program, fault in faults:
        if fault:
            # Every program loads this module, but only some the language.
            from opdock_kernel.emitting import fault_error

            raise fault_error(program, int(fault))
