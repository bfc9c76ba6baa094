"""Switch the stand-ins on, all together, for the global registry."""

import collections
import contextlib
import shutil
from collections.abc import Iterator
from unittest import mock

from opdock_core import CUDA, HIP, Allocator, ArgumentError, DeviceUnavailableError, registry
from opdock_gpu import _device, _probe
from opdock_simulator import _cupy, _dnn, _kernels
from opdock_simulator._guarded_allocator import GuardedAllocator
from opdock_simulator._machine import Machine, device_type_of
from opdock_simulator._renewing import renewed

_USUAL = {CUDA: "sm_90", HIP: "gfx942"}


@contextlib.contextmanager
def simulated(device_type: str, *, architecture: str | None = None) -> Iterator[None]:
    """Have two simulated cards of type "cuda" or "hip", for the length of a `with` block.

    `architecture` is such as "sm_80" or "gfx1100"; by default, "sm_90" or "gfx942". It holds for
    the whole process. Arrays and sessions on those cards cannot be used after the block.
    """
    name = str(device_type).lower()
    if name not in _USUAL:
        raise ArgumentError(f"The simulator plays 'cuda' or 'hip', not {device_type!r}.")
    if device_type_of(architecture := architecture or _USUAL[name]) != name:
        raise ArgumentError(f"{architecture} is no architecture of {name}. Use {_USUAL[name]}.")
    if not all(map(shutil.which, ("gcc", "g++"))):
        raise DeviceUnavailableError("The simulator builds kernels with gcc and g++. Install them.")
    with (
        cards(architecture) as machine,
        _kernels.playing(machine, keeps_records=False),
        _dnn.playing(machine),
    ):
        yield


@contextlib.contextmanager
def cards(architecture: str) -> Iterator[Machine]:
    """Have the cards and their memory, but nothing that runs a kernel."""
    name = device_type_of(architecture)
    registry.target(name).snapshot.device_type(name)
    machine = Machine(architecture, log=collections.deque(maxlen=0), is_strict=False)
    note = property(lambda device: architecture if device.name == name else None)

    def guarded(inner: Allocator) -> GuardedAllocator:
        allocator = GuardedAllocator(machine, inner)
        machine.guards.append(allocator.check_live_memory)
        return allocator

    with (
        _cupy.playing(machine),
        # A real CuPy may be installed too, and for the other vendor.
        mock.patch.object(_probe, "_installed_builds", list),
        mock.patch.object(_device._CupyDevice, "simulated", note, create=True),
        renewed(name, guarded),
    ):
        yield machine
