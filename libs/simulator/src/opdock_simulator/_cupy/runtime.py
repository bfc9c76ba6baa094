"""cupy.cuda.runtime"""

from typing import Any

from opdock_simulator import _machine
from opdock_simulator._machine import CUDARuntimeError as CUDARuntimeError

streamPerThread = 2


def __getattr__(name: str) -> Any:
    if name == "is_hip":
        return _machine.current().is_hip
    raise AttributeError(f"the stand-in has no cupy.cuda.runtime.{name}")


def driverGetVersion() -> int:
    return _machine.current().driver_version


def runtimeGetVersion() -> int:
    return _machine.current().runtime_version


def getDeviceCount() -> int:
    _machine.current().require()
    return _machine.current().cards


def getDevice() -> int:
    _machine.current().require()
    return _machine.current().thread.device


def setDevice(device: int) -> None:
    _machine.current().require(device)
    thread = _machine.current().thread
    thread.device, thread.has_context = device, True


def getDeviceProperties(device: int) -> dict[str, Any]:
    machine = _machine.current()
    machine.require(device)
    properties = {
        **_machine.card_of(machine.architecture),
        "name": f"Stand-in {machine.architecture}".encode(),
        "maxThreadsPerBlock": 1024,
        "totalGlobalMem": machine.bytes_per_card,
    }
    if machine.is_hip:
        properties["gcnArchName"] = f"{machine.architecture}:sramecc+:xnack-".encode()
    return properties


def deviceSynchronize() -> None:
    _machine.current().wait("synchronize", getDevice())


def malloc(size: int) -> int:
    return _machine.current().malloc(size)


def free(ptr: int) -> None:
    _machine.current().free(ptr)


def memGetInfo() -> tuple[int, int]:
    machine = _machine.current()
    return machine.bytes_per_card - machine.used.get(getDevice(), 0), machine.bytes_per_card
