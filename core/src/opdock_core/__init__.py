"""Operator schemas, device types, allocators, dispatch and plugin loading."""

from opdock_core import _adapters  # noqa: F401
from opdock_core._calls.context import Context
from opdock_core._default import (
    Functional,
    empty,
    memory_stats,
    registry,
    synchronize,
    to_device,
    to_numpy,
)
from opdock_core._device import CPU, CUDA, HIP, Device, DeviceOption
from opdock_core._device.allocator import Allocator, Buffer
from opdock_core._errors import (
    AmbiguousKernelError,
    ArgumentError,
    DeviceUnavailableError,
    KernelError,
    NoKernelError,
    OpdockError,
    OutOfMemoryError,
    RegistrationError,
    UnknownOperatorError,
)
from opdock_core._registry import Registry
from opdock_core._schemas.dtypes import as_dtype, dtype_code, dtype_from_code
from opdock_core._schemas.schema import Schema
from opdock_core._schemas.spec import Spec
from opdock_core._state.kernel import Call, Kernel
from opdock_core._state.plugins import OPDOCK_API, hookimpl

__all__ = [
    "CPU", "CUDA", "HIP", "OPDOCK_API", "Allocator", "AmbiguousKernelError", "ArgumentError",
    "Buffer", "Call", "Context", "Device", "DeviceOption", "DeviceUnavailableError", "Functional",
    "Kernel", "KernelError", "NoKernelError", "OpdockError", "OutOfMemoryError",
    "RegistrationError", "Registry", "Schema", "Spec", "UnknownOperatorError", "as_dtype",
    "dtype_code", "dtype_from_code", "empty", "hookimpl", "memory_stats", "registry", "synchronize",
    "to_device", "to_numpy",
]  # fmt: skip
