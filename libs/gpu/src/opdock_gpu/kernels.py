"""Engine JIT: generated kernels."""

from typing import Any

from opdock_core import Registry


def register(registry: Registry, device_type: str, toolchain: Any) -> None:
    """Offer the generated kernels on `device_type`."""
