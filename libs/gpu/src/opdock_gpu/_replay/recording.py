"""The launches and library calls of one run, with the block of memory behind each address."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import attrs

#: From the addresses of some arrays to the calls that queue work on them.
Bind: TypeAlias = Callable[[Sequence[int]], Sequence[Callable[[], Any]]]


@attrs.define(eq=False)
class Block:
    """Memory that lies elsewhere in each run."""

    address: int
    nbytes: int
    #: The first and the last piece of work that use it.
    first: int | None = None
    last: int = 0


class Recording:
    def __init__(self) -> None:
        #: By the id of CuPy's memory object. An id that is reused is noted anew.
        self.blocks: dict[int, Block] = {}
        #: With a block and an offset for each address. Without a block, the address is fixed.
        self.work: list[tuple[Bind, list[tuple[Block | None, int]]]] = []
        #: The arrays behind the fixed addresses.
        self.constants: list[Any] = []
        self.is_whole = True

    def note(self, x: Any) -> Block:
        memory = x.data.mem
        block = self.blocks[id(memory)] = Block(memory.ptr, memory.size)
        return block

    def block_of(self, x: Any) -> Block | None:
        return self.blocks.get(id(x.data.mem))

    def locate(self, x: Any) -> tuple[Block | None, int]:
        if x is None:
            return None, 0
        if (block := self.block_of(x)) is None:
            self.constants.append(x)
            return None, x.data.ptr
        block.last = len(self.work)
        block.first = block.last if block.first is None else block.first
        return block, x.data.ptr - block.address


class _Thread(threading.local):
    recording: Recording | None = None


_thread = _Thread()


@contextlib.contextmanager
def recording() -> Iterator[Recording]:
    outer, _thread.recording = _thread.recording, (made := Recording())
    try:
        yield made
    finally:
        _thread.recording = outer


def submit(bind: Bind, arrays: Sequence[Any]) -> None:
    """Queue work on the current stream. An array that is None has the address 0."""
    for call in bind([0 if x is None else x.data.ptr for x in arrays]):
        call()
    if current := _thread.recording:
        current.work.append((bind, [*map(current.locate, arrays)]))


def note_allocation(x: Any) -> None:
    if current := _thread.recording:
        current.note(x)


def note_upload(x: Any) -> None:
    """The host has seen no values of this run, so what it sends depends on shapes alone."""
    if current := _thread.recording:
        current.blocks.pop(id(x.data.mem), None)


def spoil() -> None:
    """Say that the run does something on the card that does not pass through `submit`."""
    if current := _thread.recording:
        current.is_whole = False
