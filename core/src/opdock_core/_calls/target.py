"""A device in a snapshot, with the caller's choice of engines: where calls run and arrays live."""

import contextlib
import functools
import math
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import attrs
import numpy as np

from opdock_core._device import CPU, HOST, Device, DeviceOption
from opdock_core._device.allocator import Allocator, Buffer
from opdock_core._errors import ArgumentError, OutOfMemoryError, suppress
from opdock_core._host import check_bytes
from opdock_core._schemas.dtypes import DType
from opdock_core._state.snapshot import Snapshot

DEFAULT = "DEFAULT"
_NO_CONTEXT = contextlib.nullcontext()
_FILL_WITH_JUNK = os.environ.get("OPDOCK_FILL_JUNK", "") not in ("", "0")


def engine_names(engine: str | Iterable[str] | None) -> tuple[str, ...]:
    """Split "A,B,DEFAULT" into its names."""
    if engine is None:
        return (DEFAULT,)
    names = engine.split(",") if isinstance(engine, str) else engine
    if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
        raise ArgumentError(f"engine must be text such as 'JIT,DEFAULT', not {engine!r}.")
    return tuple(name.strip().upper() for name in names if name.strip()) or (DEFAULT,)


@attrs.frozen(eq=False, slots=False)
class Target:
    """Where calls run. Making one probes nothing, so it can describe hardware that is absent."""

    snapshot: Snapshot
    device: DeviceOption  #: The device that calls run on.
    #: The engines to try, in order. "DEFAULT" stands for all, by priority.
    engines: tuple[str, ...] = attrs.field(default=None, converter=engine_names)
    #: How many threads a kernel may use; None leaves that to its engine.
    threads: int | None = None
    engine_options: Mapping[str, Mapping[str, Any]] = attrs.Factory(dict)  #: Options, by engine.

    @functools.cached_property
    def driver(self) -> Device:
        return self.snapshot.device(self.device)

    @functools.cached_property
    def _allocator(self) -> Allocator:
        return self.snapshot.allocator(self.device.device_type)

    def with_options(self, options: Mapping[str, Any]) -> "Target":
        places, found = (self.device.device_type, CPU), {}
        here = (each for key, each in self.snapshot.kernels.items() if key[0] in places)
        known = {kernel.engine for each in here for kernel in each}
        for name, values in options.items():
            engine = self.snapshot.setting("alias", places[0], name.upper()) or name.upper()
            if engine not in known or not isinstance(values, Mapping):
                raise ArgumentError(
                    f"engine_options maps an engine to its options, as {{'JIT': {{...}}}}, but has "
                    f"{name!r}: {values!r}. The engines here are {', '.join(sorted(known))}."
                )
            found[engine] = dict(values)
        return attrs.evolve(self, engine_options=found)

    def activated(self) -> AbstractContextManager[Any]:
        """Make the device current, for a `with` block."""
        context = self.driver.activate(self.device.device_id)
        return context if context is not None and hasattr(context, "__exit__") else _NO_CONTEXT

    def empty(self, shape: int | Iterable[int], dtype: DType) -> Any:
        """Return an array of undefined content, from the registered allocator."""
        sizes = _sizes(shape)
        driver, nbytes = self.driver, math.prod(sizes) * dtype.itemsize
        if nbytes > 1 << 20 and self.device.device_type == CPU:
            check_bytes(nbytes, f"An array of shape {list(sizes)}")
        if dtype.hasobject:
            if self.device.device_type != CPU:
                raise ArgumentError(f"Strings cannot be kept on {self.device}. Use the CPU.")
            return np.full(sizes, "", dtype)
        with self.activated():
            buffer = Buffer(self._allocator, nbytes, self.device)
            if _FILL_WITH_JUNK:
                junk = np.full(buffer.nbytes, 0xFF, np.uint8)
                driver.copy(junk, driver.view(buffer, 0, junk.shape, junk.dtype))
            return driver.view(buffer, 0, sizes, dtype)

    def locate(self, value: Any) -> DeviceOption | None:
        """Return the device that holds an array, or None if no device knows it."""
        if type(value) is np.ndarray:
            return HOST
        for name, entry in self.snapshot.devices.items():
            # A device that trips on another's array must not keep its owner from claiming it.
            with suppress(Exception):
                if name != CPU and (index := entry.device.locate(value)) is not None:
                    return DeviceOption(name, index)
        return None

    def place(self, value: Any, *, host: bool = False) -> Any:
        """Return a value on this device, or on the host. It is copied only if it must move."""
        if type(value) is np.ndarray and (host or self.device.device_type == CPU):
            return value
        if isinstance(value, list) and not (value and type(value[0]) is dict):
            return [self.place(item, host=host) for item in value]
        source = None if value is None or isinstance(value, list | dict) else self.locate(value)
        goal = HOST if host else self.device
        if source is None or source == goal:
            return value
        if source != HOST:
            value = Target(self.snapshot, source)._fetch(value)
        return value if goal == HOST else self.duplicate(np.asarray(value, order="C"))

    def _fetch(self, value: Any) -> Any:
        has_cpu = CPU in self.snapshot.devices
        empty: Any = Target(self.snapshot, HOST).empty if has_cpu else np.empty
        fetched, driver, index = empty(value.shape, value.dtype), self.driver, self.device.device_id
        with self.activated():
            # The copy may overtake the queue, or join it, so wait on both sides of it.
            driver.synchronize(index)
            if (source := driver.contiguous(value)) is not value:
                driver.synchronize(index)
            driver.copy(source, fetched)
            driver.synchronize(index)
        return fetched

    def duplicate(self, value: Any) -> Any:
        """Copy an array that is on this device, or on the host, into new memory on this device."""
        copy = self.empty(value.shape, value.dtype)
        with self.activated():
            self.driver.copy(value, copy)
        return copy

    def detach(self, results: Iterable[Any], others: Iterable[Any]) -> list[Any]:
        """Return results that are safe to hand out: writable, and each with memory of its own.

        `others` are the arrays, or lists of them, that a result might be a view of.
        """
        arrays = list(arrays_in(others))
        owners = {id(_owner(x)) for x in arrays if type(x) is np.ndarray}
        neighbours = [x for x in arrays if type(x) is not np.ndarray]

        def own(value: Any, among: int = 1) -> Any:
            if value is None or isinstance(value, dict):
                return None if value is None else dict(value)
            arrays.append(value)  # An id is unique only while its object lives.
            if type(value) is np.ndarray:
                owner = _owner(value)
                is_ours = owner.flags.owndata if isinstance(owner, np.ndarray) else False
                is_new = (is_ours or isinstance(owner, Buffer)) and id(owner) not in owners
                owners.add(id(owner))
                return value if is_new and value.flags.carray else _copied(value)
            if among > 64 or self.may_overlap(value, neighbours):  # Too many to compare in pairs.
                with self.activated():
                    return self.duplicate(self.driver.contiguous(value))
            neighbours.append(value)
            return value

        def own_all(x: list[Any]) -> list[Any]:
            return [*map(dict, x)] if x and type(x[0]) is dict else [own(y, len(x)) for y in x]

        return [own_all(x) if isinstance(x, list) else own(x) for x in results]

    def may_overlap(self, value: Any, others: Iterable[Any]) -> bool:
        """Whether an array on this device may share memory with any of the others."""
        here = (x for x in arrays_in(others) if self.locate(x) == self.device)
        return any(value is x or self.driver.may_overlap(value, x) for x in here)


def arrays_in(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list):
            yield from arrays_in(value)
        elif value is not None and not isinstance(value, dict):
            yield value


def _copied(array: Any) -> Any:
    try:
        return array.copy()
    except MemoryError as error:
        raise OutOfMemoryError(
            f"cpu:0 cannot supply {array.nbytes:,} bytes for a result of shape "
            f"{list(array.shape)}. Free some arrays, or use smaller inputs."
        ) from error


def _owner(array: Any) -> Any:
    """Comparing owners takes one pass, where comparing addresses takes one for each result."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array


def _sizes(shape: int | Iterable[int]) -> tuple[int, ...]:
    sizes: tuple[int, ...] = (-1,)
    with suppress(TypeError):
        sizes = tuple(map(operator.index, shape if hasattr(shape, "__iter__") else [shape]))
    if sizes and min(sizes) < 0:
        raise ArgumentError(f"A shape is integers that are not negative, but got {shape!r}.")
    return sizes
