"""The entry point: the CPU device, its allocator and its two engines."""

import numpy as np

import opdock_array
from opdock_core import CPU, Registry, hookimpl
from opdock_cpu import _jit
from opdock_cpu._allocator import CachingAllocator
from opdock_cpu._device import Cpu

OPDOCK_API = 1


@hookimpl
def opdock_register_devices(registry: Registry) -> None:
    registry.add_device(Cpu())
    registry.set_allocator(CPU, CachingAllocator(), priority=0)


@hookimpl
def opdock_register_kernels(registry: Registry, device_type: str) -> None:
    if device_type == CPU:
        opdock_array.register_kernels(registry, CPU, np, engine="NUMPY")
        _jit.register(registry)
