"""ONNX Runtime's descriptions of devices and of their memory, for opdock's devices."""

from typing import Any, Self

import attrs

from opdock.ort._enums import (
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtHardwareDeviceType,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from opdock.ort._providers import present_devices, provider_name
from opdock.ort._refusal import Partial
from opdock_core import CPU, CUDA, HIP, DeviceOption
from opdock_kernel.classes import frozen

_VENDORS = {CUDA: OrtDeviceVendorId.NVIDIA, HIP: OrtDeviceVendorId.AMD}
_Kind = OrtMemoryInfoDeviceType


def device_named(name: "str | OrtDevice", index: int = 0, vendor: int = -1) -> DeviceOption:
    """Return the device that ONNX Runtime calls so, or that opdock does. It may be absent."""
    if isinstance(name, OrtDevice):
        return name._device
    kind = DeviceOption(name).device_type
    if kind == CPU:
        # torch gives the CPU no index, and programs pass -1 or None for that.
        return DeviceOption(CPU)
    if kind in ("gpu", CUDA):
        # ONNX Runtime and torch call an AMD card "cuda" too.
        present = [each for each in _VENDORS if each in present_devices()]
        made_by = [each for each, number in _VENDORS.items() if number == vendor]
        kind = [*made_by, *present, CUDA][0]
    return DeviceOption(kind, index)


def _named_by_kind(kind: int, index: int, vendor: int) -> DeviceOption:
    return device_named(_Kind(kind).name, index, vendor)


def _vendor(device: DeviceOption) -> OrtDeviceVendorId:
    return _VENDORS.get(device.device_type, OrtDeviceVendorId.NONE)


class OrtDevice(Partial):
    """Names a device. It takes another, or a kind, a memory type, perhaps a vendor, and an id."""

    def __init__(self, *fields: Any) -> None:
        self._device: DeviceOption
        match fields:
            case [OrtDevice(_device=device) | (DeviceOption() as device)]:
                self._device = device
            case [kind, _, index]:
                self._device = _named_by_kind(kind, index, -1)
            case _:
                kind, _, vendor, index = fields
                self._device = _named_by_kind(kind, index, vendor)

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> Self:
        """Name "cpu", "cuda", "gpu" or any of opdock's types of device."""
        return cls(device_named(ort_device_name, device_id, vendor_id))

    @staticmethod
    def cpu() -> int:
        """Return the CPU's kind."""
        return _Kind.CPU.value

    @staticmethod
    def gpu() -> int:
        """Return the kind of every other device."""
        return _Kind.GPU.value

    @staticmethod
    def default_memory() -> int:
        """Return the type of a device's own memory."""
        return OrtDeviceMemoryType.DEFAULT.value

    def device_id(self) -> int:
        """Return its index among the devices of its type."""
        return self._device.device_id

    def device_type(self) -> int:
        """Return its kind: `cpu()` or `gpu()`."""
        return self.cpu() if self._device.device_type == CPU else self.gpu()

    def device_vendor_id(self) -> int:
        """Return its vendor's number, or 0."""
        return _vendor(self._device).value

    def _get_c_device(self) -> Self:
        return self

    cuda, device_mem_type, mem_type = gpu, default_memory, default_memory
    vendor_id = device_vendor_id


class OrtMemoryInfo(Partial):
    """Names the memory of a device: "Cpu", "Cuda", or any of opdock's types of device."""

    def __init__(
        self, name: str, allocator_type: OrtAllocatorType, device_id: int, mem_type: OrtMemType
    ) -> None:
        self.name, self.allocator_type, self.mem_type = name, allocator_type, mem_type
        self._device = device_named(CPU if name.endswith("Pinned") else name, device_id)
        self.device_id, self.device_vendor_id = device_id, _vendor(self._device).value
        self.device_mem_type = OrtDeviceMemoryType.DEFAULT

    @classmethod
    def create_v2(
        cls,
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
    ) -> Self:
        """Name memory by its device's kind and vendor. What the host can read is the CPU's."""
        on_host = device_mem_type == OrtDeviceMemoryType.HOST_ACCESSIBLE
        device = _named_by_kind(_Kind.CPU if on_host else device_type, device_id, vendor_id)
        made = cls(device.device_type, allocator_type, device_id, OrtMemType.DEFAULT)
        made.name, made.device_mem_type = name, device_mem_type
        return made


def memory_of(device: DeviceOption) -> OrtMemoryInfo:
    pool = OrtAllocatorType.ORT_ARENA_ALLOCATOR
    return OrtMemoryInfo(device.device_type.title(), pool, device.device_id, OrtMemType.DEFAULT)


class OrtArenaCfg:
    """Settings for ONNX Runtime's pool. They have no effect: opdock's allocators serve."""

    #: Each is as it was given. Until then, 0 or -1 stands for a default.
    max_mem = 0
    arena_extend_strategy = initial_chunk_size_bytes = max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = max_power_of_two_extend_bytes = -1

    def __init__(self, *settings: Any) -> None:
        names = "max_mem arena_extend_strategy initial_chunk_size_bytes max_dead_bytes_per_chunk"
        by_name = len(settings) == 1
        vars(self).update(settings[0] if by_name else zip(names.split(), settings, strict=True))


@frozen
class OrtHardwareDevice(Partial):
    """A device that is present."""

    #: The CPU, or else a GPU.
    type: OrtHardwareDeviceType
    #: The vendor's name; "" where opdock does not know it.
    vendor: str
    #: The vendor's number, or 0.
    vendor_id: int
    #: Its index among the devices of its type.
    device_id: int
    #: Always empty.
    metadata: dict[str, str] = attrs.field(factory=dict, hash=False)


@frozen
class OrtEpDevice(Partial):
    """A device, with the provider that runs models on it."""

    _place: DeviceOption
    #: The provider's name.
    ep_name: str
    #: The provider's options that choose this device.
    ep_options: dict[str, str] = attrs.field(hash=False)
    #: The hardware.
    device: OrtHardwareDevice
    #: Who made the provider.
    ep_vendor: str = "opdock"
    #: Always empty.
    ep_metadata: dict[str, str] = attrs.field(factory=dict, hash=False)

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo | None:
        """Return the device's own memory, or None for any other type."""
        return memory_of(self._place) if memory_type == OrtDeviceMemoryType.DEFAULT else None


def ep_device(device: DeviceOption) -> OrtEpDevice:
    is_cpu, vendor = device.device_type == CPU, _vendor(device)
    kind = OrtHardwareDeviceType.CPU if is_cpu else OrtHardwareDeviceType.GPU
    hardware = OrtHardwareDevice(kind, vendor.name if vendor else "", int(vendor), device.device_id)
    options = {} if is_cpu else {"device_id": str(device.device_id)}
    return OrtEpDevice(device, provider_name(device.device_type), options, hardware)


def get_ep_devices() -> list[OrtEpDevice]:
    """Return each device that is present, with the CPU first."""
    types = sorted(present_devices().items(), key=lambda item: item[0] != CPU)
    return [ep_device(DeviceOption(name, index)) for name, count in types for index in range(count)]
