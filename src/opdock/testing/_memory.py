"""Check allocators, and the arrays that a device makes on their memory."""

import ctypes
import gc
import itertools
import mmap
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from opdock.testing._comparing import compare, identical
from opdock.testing._report import FAILED, PASSED, Fault, Result
from opdock_core import CPU, CUDA, HIP, Allocator, Buffer
from opdock_core.planning import Target

_SIZES = (1, 3, 64, 65, 100, 100, 1000, 1000, 4096, 4097, 70_000, 70_000, 300_001)
_CPU_ALIGNMENT = 64
# That of complex128, and of the widest load that a GPU has.
_DEVICE_ALIGNMENT = 16
_LEAK_BYTES, _LEAK_ROUNDS = 1 << 20, 64
_BYTE = np.dtype(np.uint8)


def check_allocator(target: Target, allocator: Allocator) -> Result:
    def run() -> None:
        are_addresses = _check_live_blocks(target, allocator)
        _check_reuse(target, allocator, are_addresses)

    title = f"allocator {type(allocator).__name__} on {target.device.device_type}"
    return _result(target, "allocator", title, run, "no overlap, misalignment or leak")


def check_device(target: Target) -> Result:
    title = f"device {target.device.device_type}"
    return _result(target, "device", title, lambda: _check_arrays(target), "views and copies work")


def _result(target: Target, kind: str, title: str, run: Callable[[], None], praise: str) -> Result:
    try:
        with target.activated():
            run()
    except Fault as fault:
        return Result(kind, title, FAILED, fault.detail, fault.name)
    except Exception as error:
        return Result(kind, title, FAILED, f"raised {type(error).__name__}: {error}", "error")
    return Result(kind, title, PASSED, praise)


def _fill(target: Target, buffer: Buffer, byte: int) -> None:
    view = target.driver.view(buffer, 0, (buffer.nbytes,), _BYTE)
    target.driver.copy(np.full(buffer.nbytes, byte, _BYTE), view)


def _read(target: Target, x: Any) -> Any:
    # Into NumPy's own memory, since the CPU's allocator may be the one in doubt.
    content = np.empty(x.shape, x.dtype)
    target.driver.synchronize(target.device.device_id)
    target.driver.copy(x, content)
    target.driver.synchronize(target.device.device_id)
    return content


def _check_live_blocks(target: Target, allocator: Allocator) -> bool:
    """Return whether the handles are addresses."""
    live: dict[int, Buffer] = {}
    marks = itertools.count(1)
    for turn, sizes in enumerate([_SIZES, _SIZES[::-1], _SIZES]):
        # Some blocks go back, so that the next turn may be served from them.
        live = {mark: buffer for mark, buffer in live.items() if (mark + turn) % 3}
        new = {next(marks): Buffer(allocator, size, target.device) for size in sizes}
        live |= new
        are_addresses = _check_addresses(target, list(live.values()))
        for mark in new:
            _fill(target, live[mark], mark)
        del new
        for mark, buffer in live.items():
            content = _read(target, target.driver.view(buffer, 0, (buffer.nbytes,), _BYTE))
            if (content != mark).any():
                raise Fault(
                    "overlap", f"writing one block changed another, of {buffer.nbytes} bytes"
                )
    return are_addresses


def _check_addresses(target: Target, buffers: list[Buffer]) -> bool:
    device_type = target.device.device_type
    if not all(isinstance(buffer.handle, int | np.integer) for buffer in buffers):
        if device_type == CPU:
            raise Fault("error", "on the CPU a handle must be an address, as an int")
        return False
    for one, other in itertools.pairwise(sorted(buffers, key=lambda buffer: buffer.handle)):
        if one.handle + one.nbytes > other.handle:
            if device_type not in (CPU, CUDA, HIP):
                return False  # They may only number the blocks.
            raise Fault(
                "overlap",
                f"the live blocks of {one.nbytes} bytes at {one.handle:#x} and of {other.nbytes} "
                f"at {other.handle:#x} overlap",
            )
    alignment = _CPU_ALIGNMENT if device_type == CPU else _DEVICE_ALIGNMENT
    for buffer in buffers:
        if buffer.handle % alignment:
            raise Fault(
                "misalignment",
                f"allocate({buffer.nbytes}) gave {buffer.handle:#x}, not a multiple of {alignment}",
            )
    return True


def _check_reuse(target: Target, allocator: Allocator, are_addresses: bool) -> None:
    """A leak shows as memory that runs out, as addresses that never recur, or as a fat process."""
    gc.collect()
    addresses, before = set(), _resident_bytes()
    story = f"{_LEAK_BYTES:,} bytes were allocated and freed"
    for done in range(_LEAK_ROUNDS):
        try:
            buffer = Buffer(allocator, _LEAK_BYTES, target.device)
        except MemoryError:
            if not done:
                return
            raise Fault("leak", f"{story} {done} times, and then it had no more") from None
        _fill(target, buffer, 1)
        addresses.add(buffer.handle if are_addresses else None)
        del buffer
        target.driver.synchronize(target.device.device_id)
        getattr(allocator, "empty_cache", lambda: None)()
    if len(addresses) == _LEAK_ROUNDS:
        raise Fault("leak", f"{story} {_LEAK_ROUNDS} times, and no address was used again")
    if (grown := _resident_bytes() - before) > _LEAK_BYTES * _LEAK_ROUNDS * 3 // 4:
        raise Fault("leak", f"{story} {_LEAK_ROUNDS} times, and the process grew by {grown:,}")


def _resident_bytes() -> int:
    if not (statistics := Path("/proc/self/statm")).exists():
        return 0
    # Memory that is free but still resident would hide a leak, by serving it.
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    return int(statistics.read_text().split()[1]) * mmap.PAGESIZE


def _check_arrays(target: Target) -> None:
    driver, device = target.driver, target.device
    numbers = np.arange(24, dtype=np.float32)
    for x in (numbers.reshape(2, 3, 4), numbers[5:6].reshape(()), numbers[:0].reshape(0, 3)):
        source = x.copy()
        there = target.duplicate(source)
        source[...] = -1
        if driver.locate(there) != device.device_id:
            raise Fault("error", "locate() does not know an array that view() made")
        compare(
            "an array copied there and back", _read(target, target.duplicate(there)), x, identical
        )
    if device.device_type != CPU and driver.locate(numbers) is not None:
        raise Fault("error", "locate() claims a NumPy array. Return None for what is not yours")

    buffer = Buffer(target.snapshot.allocator(device.device_type), 512, device)
    whole = driver.view(buffer, 0, (128,), numbers.dtype)
    part = driver.view(buffer, 256, (8,), numbers.dtype)
    driver.copy(np.arange(128, dtype=np.float32), whole)
    expected = np.arange(64, 72, dtype=np.float32)
    compare("a view at offset 256", _read(target, part), expected, identical)
    if not driver.may_overlap(whole, part):
        raise Fault("aliased output", "may_overlap() denies that two views of one buffer overlap")
    alive = weakref.ref(buffer)
    del buffer, whole
    if alive() is None:
        raise Fault("error", "an array from view() does not hold its buffer, which is then freed")
    del part
    driver.synchronize(device.device_id)
    if alive() is not None:
        gc.collect()
    if alive() is not None:
        raise Fault("leak", "a buffer is still held after the last array on it has gone")
