"""The entry point: the CPU device, its allocator and its two engines."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opdock_array
import opdock_core
from opdock_core import CPU, Registry, hookimpl
from opdock_cpu._allocator import GLOBAL_ALLOCATOR, CachingAllocator
from opdock_cpu._device import Cpu
from opdock_cpu._jit import engine

OPDOCK_API = 1


@hookimpl
def opdock_register_devices(registry: Registry) -> None:
    registry.add_device(Cpu())
    allocator = GLOBAL_ALLOCATOR if registry is opdock_core.registry else CachingAllocator()
    registry.set_allocator(CPU, allocator, priority=0)


@hookimpl
def opdock_register_kernels(registry: Registry, device_type: str) -> None:
    if device_type == CPU:
        opdock_array.register_kernels(registry, CPU, np, engine="NUMPY")
        engine.register(registry)


@hookimpl
def opdock_samples() -> Iterator[tuple[str, list[Any], dict[str, int]]]:
    """Give `opdock check` sample calls of MatMulNBits.

    `opdock check` cannot guess weights that fit this operator's attributes.
    """
    rng, attributes = np.random.default_rng(0), {"K": 64, "N": 20, "block_size": 32}
    weights = rng.integers(0, 256, (20, 2, 16), np.uint8), rng.random((20, 2), np.float32) / 8
    for rows in (1, 9):
        a = rng.standard_normal((rows, 64), np.float32)
        yield "com.microsoft.MatMulNBits", [a, *weights], attributes
