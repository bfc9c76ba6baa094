"""A device in a snapshot, with the caller's choice of engines: where calls run and arrays live."""

import math
import operator
import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import attrs
import numpy as np

from opdock_core._device import CPU, HOST, Device, DeviceOption
from opdock_core._dtypes import DType
from opdock_core._errors import ArgumentError
from opdock_core._memory import Buffer
from opdock_core._snapshot import Snapshot

DEFAULT = "DEFAULT"
_NO_CONTEXT = nullcontext()
_FILL_WITH_JUNK = os.environ.get("OPDOCK_FILL_JUNK", "0") != "0"


def engine_names(engine: str | Iterable[str] | None) -> tuple[str, ...]:
    """Split "A,B,DEFAULT" into its names."""
    if engine is None:
        return (DEFAULT,)
    names = engine.split(",") if isinstance(engine, str) else engine
    if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
        raise ArgumentError(f"engine must be text such as 'JIT,DEFAULT', not {engine!r}.")
    return tuple(name.strip().upper() for name in names if name.strip()) or (DEFAULT,)


@attrs.frozen(eq=False)
class Target:
    """Where calls run. Making one probes nothing, so it can describe hardware that is absent."""

    snapshot: Snapshot
    device: DeviceOption
    engines: tuple[str, ...] = attrs.field(default=None, converter=engine_names)
    #: How many threads a kernel may use; None leaves that to its engine.
    threads: int | None = None
    engine_options: Mapping[str, Mapping[str, Any]] = attrs.Factory(dict)

    @property
    def driver(self) -> Device:
        return self.snapshot.device(self.device)

    def activated(self) -> AbstractContextManager[Any]:
        """Make the device current, for a `with` block."""
        context = self.driver.activate(self.device.device_id)
        return context if isinstance(context, AbstractContextManager) else _NO_CONTEXT

    def empty(self, shape: int | Iterable[int], dtype: DType) -> Any:
        """Return an array of undefined content, from the registered allocator."""
        sizes = _sizes(shape)
        driver = self.driver
        if dtype.hasobject:
            if self.device.device_type != CPU:
                raise ArgumentError(f"Strings cannot be kept on {self.device}. Use the CPU.")
            return np.full(sizes, "", dtype)
        allocator = self.snapshot.allocator(self.device.device_type)
        with self.activated():
            buffer = Buffer(allocator, math.prod(sizes) * dtype.itemsize, self.device)
            if _FILL_WITH_JUNK:
                junk = np.full(buffer.nbytes, 0xFF, np.uint8)
                driver.copy(junk, driver.view(buffer, 0, junk.shape, junk.dtype))
            return driver.view(buffer, 0, sizes, dtype)

    def locate(self, value: Any) -> DeviceOption | None:
        """Return the device that holds an array, or None if no device knows it."""
        if type(value) is np.ndarray:
            return HOST
        for name, entry in self.snapshot.devices.items():
            if name != CPU and (index := entry.device.locate(value)) is not None:
                return DeviceOption(name, index)
        return None

    def place(self, value: Any, *, host: bool = False) -> Any:
        """Return a value on this device, or on the host. It is copied only if it must move."""
        if isinstance(value, list):
            return [self.place(item, host=host) for item in value]
        source = None if value is None else self.locate(value)
        goal = HOST if host else self.device
        if source is None or source == goal:
            return value
        if source != HOST:
            owner = Target(self.snapshot, source)
            fetched = np.empty(value.shape, value.dtype)
            with owner.activated():
                owner.driver.copy(owner.driver.contiguous(value), fetched)
            value = fetched
        return value if goal == HOST else self.duplicate(np.asarray(value, order="C"))

    def duplicate(self, value: Any) -> Any:
        """Copy an array that is on this device, or on the host, into new memory on this device."""
        copy = self.empty(value.shape, value.dtype)
        with self.activated():
            self.driver.copy(value, copy)
        return copy

    def detach(self, value: Any, others: list[Any]) -> Any:
        """Return a result that is safe to hand out: writable, and sharing memory with no other.

        `others` are the arrays, or lists of them, that it might be a view of. It is added to them.
        """
        if isinstance(value, list):
            return [self.detach(item, others) for item in value]
        if value is None or isinstance(value, dict):
            return value and dict(value)
        arrays = [x for other in others for x in (other if isinstance(other, list) else [other])]
        if type(value) is np.ndarray:
            flags = value.flags
            shared = any(type(x) is np.ndarray and np.may_share_memory(value, x) for x in arrays)
            if (
                shared
                or not (flags.writeable and flags.c_contiguous)
                or any(value is x for x in arrays)
            ):
                value = value.copy()
        else:
            driver = self.driver
            neighbours = (x for x in arrays if x is not None and self.locate(x) == self.device)
            if any(value is x or driver.may_overlap(value, x) for x in neighbours):
                with self.activated():
                    value = self.duplicate(driver.contiguous(value))
        others.append(value)
        return value


def _sizes(shape: int | Iterable[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        sizes = (-1,)
    if any(size < 0 for size in sizes):
        raise ArgumentError(f"A shape is integers that are not negative, but got {shape!r}.")
    return sizes
