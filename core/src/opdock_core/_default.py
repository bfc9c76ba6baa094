"""The registry that programs share, and the functions that work through it."""

from collections.abc import Iterable
from typing import Any

from opdock_core._calls.target import Target
from opdock_core._device import CPU, DeviceOption
from opdock_core._device.allocator import MemoryStats, stats_of
from opdock_core._eager import transfer
from opdock_core._registry import Registry
from opdock_core._schemas.dtypes import as_dtype

registry = Registry(plugins=True)  #: The global registry, which loads plugins on first use.
Functional = registry.functional  #: Every operator of the global registry, as a function.


def _target(device: DeviceOption | str) -> Target:
    return Target(registry._store.loaded(), DeviceOption.parse(device))


def empty(
    shape: int | Iterable[int], dtype: Any = "float32", device_option: DeviceOption | str = CPU
) -> Any:
    """Return an array of undefined content, from the device's registered allocator."""
    return _target(device_option).empty(shape, as_dtype(dtype))


def to_device(x: Any, device_option: DeviceOption | str) -> Any:
    """Return `x` on a device. An array that is there already is returned as it is."""
    target = _target(device_option)
    target.snapshot.device(target.device)
    return transfer(target, x)


def to_numpy(x: Any) -> Any:
    """Return `x` as a NumPy array, waiting for the work that makes it."""
    return transfer(_target(CPU), x, host=True)


def synchronize(device_option: DeviceOption | str = CPU) -> None:
    """Wait for all the work that is queued on a device."""
    target = _target(device_option)
    target.driver.synchronize(target.device.device_id)


def memory_stats(device_option: DeviceOption | str = CPU) -> MemoryStats:
    """Return how much memory opdock holds from a device's allocators."""
    target = _target(device_option)
    target.snapshot.device_type(target.device.device_type)
    return stats_of(target.device)
