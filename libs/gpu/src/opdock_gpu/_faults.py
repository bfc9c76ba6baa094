"""Faults on a GPU. Work is queued, so each is written to the card's memory, and read at a wait."""

import threading
from typing import TYPE_CHECKING, Any

import numpy as np

import opdock_array
from opdock_core import KernelError
from opdock_gpu._cupy import cupy

if TYPE_CHECKING:
    from opdock_kernel.emitting import Program


class _LateIndexError(KernelError, IndexError):
    """An operator met a bad index, which is seen only when the device is waited for."""


class _Pending(threading.local):
    """A word for each program and card. A thread never sees the faults of another."""

    def __init__(self) -> None:
        self.words: dict[tuple[Program, int], Any] = {}


_pending = _Pending()


def fault_word(program: "Program", card: int) -> Any:
    """Return the array in which a program numbers its fault. The card must be current."""
    if (word := _pending.words.get((program, card))) is None:
        word = _pending.words[program, card] = cupy.zeros((), np.uint32)
    return word


def raise_faults() -> None:
    """Raise for a fault in what this thread has queued since the last call, and forget the rest."""
    words, _pending.words = _pending.words, {}
    try:
        opdock_array.raise_deferred_errors()
    except IndexError as error:
        raise _LateIndexError(str(error)) from None
    for (program, _), word in words.items():
        if fault := int(word.get()):
            # Every program loads this module, but only some the language.
            from opdock_kernel.emitting import fault_error

            raise fault_error(program, fault)
