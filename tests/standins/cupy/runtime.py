"""cupy.cuda.runtime"""

from standins.cupy import machine as _machine
from standins.cupy.machine import CUDARuntimeError as CUDARuntimeError

streamPerThread = 2


def __getattr__(name):
    if name == "is_hip":
        return _machine.current().is_hip
    raise AttributeError(f"the stand-in has no cupy.cuda.runtime.{name}")


def driverGetVersion():
    return _machine.current().driver_version


def runtimeGetVersion():
    return _machine.current().runtime_version


def getDeviceCount():
    _machine.current().require()
    return _machine.current().cards


def getDevice():
    _machine.current().require()
    return _machine.current().thread.device


def setDevice(device):
    _machine.current().require(device)
    _machine.current().thread.device = device


def getDeviceProperties(device):
    machine = _machine.current()
    machine.require(device)
    properties = {
        **_machine.CARDS[machine.architecture],
        "name": f"Stand-in {machine.architecture}".encode(),
        "maxThreadsPerBlock": 1024,
        "totalGlobalMem": machine.bytes_per_card,
    }
    if machine.is_hip:
        properties["gcnArchName"] = f"{machine.architecture}:sramecc+:xnack-".encode()
    return properties


def deviceSynchronize():
    _machine.current().log.append(("synchronize", getDevice()))


def malloc(size):
    return _machine.current().malloc(size)


def free(ptr):
    _machine.current().free(ptr)


def memGetInfo():
    machine = _machine.current()
    return machine.bytes_per_card - machine.used.get(getDevice(), 0), machine.bytes_per_card
