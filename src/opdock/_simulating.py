"""Reach the simulator, which is a distribution of its own."""

import contextlib
import importlib
from typing import Any

from opdock_core import CUDA, HIP, DeviceUnavailableError


def _module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise DeviceUnavailableError(
            'This needs opdock-simulator. In a checkout of opdock: pip install ".[simulator]"'
        ) from error


def device_type_of(card: str) -> str:
    """`card` is a device type or an architecture."""
    if card.lower() in (CUDA, HIP):
        return card.lower()
    return str(_module("opdock_simulator.compiling").device_type_of(card))


def simulating(card: str | None) -> Any:
    if card is None:
        return contextlib.nullcontext()
    name = device_type_of(card)
    architecture = None if name == card.lower() else card
    return _module("opdock_simulator").simulated(name, architecture=architecture)


def compiling_for(architecture: str) -> Any:
    return _module("opdock_simulator.compiling").compiling_for(architecture)
