"""A recording as a flat list of calls over one arena, ready to be queued again."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from opdock_array import NATIVE_OPERATORS, bad_index_flag
from opdock_core import Buffer
from opdock_core.planning import Target
from opdock_gpu._cupy import cupy
from opdock_gpu._replay.recording import Bind, Block, Recording, recording

_ALIGNMENT = 256
#: A library's plan may count on this much of an input's alignment.
INPUT_ALIGNMENT = 16
_MAX_BINDINGS = 8


def is_recordable(
    target: Target, plugin: str | None, engine: str | None, ops: Iterable[str]
) -> bool:
    """Whether such a kernel submits all its work, or else spoils the recording."""
    is_ours = plugin == target.snapshot.devices[target.device.device_type].plugin
    return (
        is_ours
        and engine in ("JIT", "CUDNN", "MIOPEN")
        and not any(op in NATIVE_OPERATORS for op in ops)
    )


def record(
    target: Target, run: Callable[[list[Any]], Sequence[Any]], inputs: Sequence[Any]
) -> tuple[Sequence[Any], "Tape | None"]:
    """Run on contiguous arrays of the card. There is no tape of a run that cannot be repeated."""
    with target.activated():
        flag = bad_index_flag(cupy, "Gather", cupy.cuda.Device())
        with recording() as made:
            apart = [x if x is None else _with_own_memory(x) for x in inputs]
            given = [x if x is None else made.note(x) for x in (*apart, flag)]
            results = run(apart)
    blocks = [made.block_of(x) if type(x) is cupy.ndarray else None for x in results]
    is_new = None not in blocks and len({*blocks} - {*given}) == len(blocks)
    if not (made.is_whole and is_new and all(x.flags.c_contiguous for x in results)):
        return results, None
    # What the run has uploaded may next be read on another stream.
    cupy.cuda.get_current_stream(target.device.device_id).synchronize()
    return results, Tape(target, made, given, results)


def _with_own_memory(x: Any) -> Any:
    """Inputs that are views of one array now need not be so next time."""
    memory = cupy.cuda.UnownedMemory(x.data.ptr, x.nbytes, x, x.data.device_id)
    return cupy.ndarray(x.shape, x.dtype, cupy.cuda.MemoryPointer(memory, 0))


def _lay_out(blocks: Iterable[Block]) -> tuple[dict[Block, int], int]:
    """Give each block the lowest offset that is free while it lives. Return the size too."""
    offsets: dict[Block, int] = {}
    live: list[Block] = []
    for block in sorted(blocks, key=lambda block: (block.first, -block.nbytes)):
        live = sorted((x for x in live if x.last >= (block.first or 0)), key=offsets.__getitem__)
        offset = 0
        for other in live:
            if offset + block.nbytes <= offsets[other]:
                break
            offset = offsets[other] + -(-other.nbytes // _ALIGNMENT) * _ALIGNMENT
        offsets[block] = offset
        live.append(block)
    return offsets, max((offset + block.nbytes for block, offset in offsets.items()), default=0)


class _Work:
    """Most work touches only weights and the arena, so it keeps its latest calls."""

    def __init__(self, bind: Bind, pointers: list[tuple[int, int]]) -> None:
        self._bind, self._pointers = bind, pointers
        self._latest: tuple[list[int] | None, Sequence[Callable[[], Any]]] = None, ()

    def calls(self, bases: Sequence[int]) -> Sequence[Callable[[], Any]]:
        addresses, latest = [bases[base] + offset for base, offset in self._pointers], self._latest
        if addresses != latest[0]:
            latest = self._latest = addresses, self._bind(addresses)
        return latest[1]


class Tape:
    """It holds no memory but constants, so any number of threads and streams may play it."""

    def __init__(
        self, target: Target, made: Recording, given: Sequence[Any], results: Sequence[Any]
    ) -> None:
        *inputs, flag = given
        #: The positions of the inputs whose values are read.
        self.reads = [i for i, block in enumerate(inputs) if block and block.first is not None]
        self._checks_indices = flag.first is not None
        outputs: Any = [*map(made.block_of, results)]
        self._outputs = [
            (block.nbytes, x.data.ptr - block.address, x.shape, x.dtype)
            for block, x in zip(outputs, results, strict=True)
        ]
        moving = [*(inputs[i] for i in self.reads), *outputs, *[flag] * self._checks_indices]
        places: dict[Block | None, tuple[int, int]] = {x: (i, 0) for i, x in enumerate(moving)}
        used = (block for _, pointers in made.work for block, _ in pointers if block)
        offsets, self._arena_bytes = _lay_out(x for x in dict.fromkeys(used) if x not in places)
        places.update({block: (len(moving), offset) for block, offset in offsets.items()})
        places[None] = -1, 0
        self._work = [
            _Work(bind, [(places[x][0], places[x][1] + offset) for x, offset in pointers])
            for bind, pointers in made.work
        ]
        self._constants = made.constants
        self._bound: dict[tuple[int, ...], list[Callable[[], Any]]] = {}
        self._device = device = target.device
        self._buffer = functools.partial(Buffer, target.snapshot.allocator(device.device_type))
        self._types = cupy.ndarray, cupy.cuda.MemoryPointer, cupy.cuda.UnownedMemory

    def play(self, addresses: list[int]) -> list[Any]:
        """Queue the work on the inputs that it reads. The card must be current."""
        (array, pointer, unowned), device, results = self._types, self._device, []
        for nbytes, offset, shape, dtype in self._outputs:
            buffer = self._buffer(nbytes, device)
            addresses.append(address := int(buffer.handle))
            memory = unowned(address, nbytes, buffer, device.device_id)
            results.append(array(shape, dtype, pointer(memory, offset)))
        if self._checks_indices:
            addresses.append(bad_index_flag(cupy, "Gather", cupy.cuda.Device()).data.ptr)
        if self._arena_bytes:
            arena = self._buffer(self._arena_bytes, device)
            addresses.append(int(arena.handle))
        for call in self._bound.get(key := tuple(addresses)) or self._bind(key):
            call()
        return results

    def _bind(self, addresses: tuple[int, ...]) -> list[Callable[[], Any]]:
        if len(self._bound) >= _MAX_BINDINGS:
            self._bound.clear()
        bases = *addresses, 0
        calls = self._bound[addresses] = [call for work in self._work for call in work.calls(bases)]
        return calls
