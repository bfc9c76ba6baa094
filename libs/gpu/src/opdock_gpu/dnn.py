"""The operators that run on a vendor's DNN library."""

from typing import Any

from opdock_core import Registry


def register(registry: Registry, device_type: str, library: Any) -> None:
    """Offer the library's operators on `device_type`."""
