"""ONNX Runtime's Python interface, served by opdock.

Write `import opdock.ort as onnxruntime`, or call `install()` before importing a library that uses
ONNX Runtime.
"""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from opdock.ort._environment import VERSION as _VERSION
from opdock_graph.starting import collector_paused as _collector_paused

if _TYPE_CHECKING:
    from opdock.ort import capi
    from opdock.ort._adapters import AdapterFormat, LoraAdapter
    from opdock.ort._assignment import OrtEpAssignedNode, OrtEpAssignedSubgraph
    from opdock.ort._binding import IOBinding, SessionIOBinding
    from opdock.ort._devices import (
        OrtArenaCfg,
        OrtDevice,
        OrtEpDevice,
        OrtHardwareDevice,
        OrtMemoryInfo,
        get_ep_devices,
    )
    from opdock.ort._enums import (
        ExecutionMode,
        ExecutionOrder,
        GraphOptimizationLevel,
        OrtAllocatorType,
        OrtDeviceMemoryType,
        OrtDeviceVendorId,
        OrtExecutionProviderDevicePolicy,
        OrtHardwareDeviceType,
        OrtMemoryInfoDeviceType,
        OrtMemType,
        OrtSparseFormat,
    )
    from opdock.ort._environment import (
        create_and_register_allocator,
        create_and_register_allocator_v2,
        disable_telemetry_events,
        enable_telemetry_events,
        get_build_info,
        get_version_string,
        has_collective_ops,
        preload_dlls,
        print_debug_info,
        set_default_logger_callback,
        set_default_logger_severity,
        set_default_logger_verbosity,
        set_global_thread_pool_sizes,
        set_seed,
    )
    from opdock.ort._install import install
    from opdock.ort._metadata import ModelMetadata, NodeArg
    from opdock.ort._options import RunOptions, SessionOptions
    from opdock.ort._providers import get_all_providers, get_available_providers, get_device
    from opdock.ort._refusal import SparseTensor
    from opdock.ort._session import InferenceSession
    from opdock.ort._values import OrtValue, copy_tensors

#: Where the names are, the commonest first. Each is imported when it is first used.
_HOMES = (
    *("_options", "_environment", "_enums", "_providers", "_session", "_refusal", "_install"),
    *("_devices", "_metadata", "_assignment", "_values", "_binding", "_adapters"),
)
#: The release whose interface this follows, since programs compare it with ONNX Runtime's.
__version__ = _VERSION

__all__ = [
    "AdapterFormat",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "LoraAdapter",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtDeviceVendorId",
    "OrtEpAssignedNode",
    "OrtEpAssignedSubgraph",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtSparseFormat",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "SparseTensor",
    "capi",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "install",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]


def __getattr__(name: str) -> _Any:
    if name == "capi":
        return _importlib.import_module(f"{__name__}.capi")
    if name in __all__:
        homes = (_importlib.import_module(f"{__name__}.{home}") for home in _HOMES)
        with _collector_paused():
            globals()[name] = next(getattr(home, name) for home in homes if hasattr(home, name))
        return globals()[name]
    if name in ("package_name", "version", "cuda_version"):
        info = _importlib.import_module(f"{__name__}.capi.build_and_package_info")
        return __version__ if name == "version" else getattr(info, name)
    installing = _importlib.import_module(f"{__name__}._install")
    # `from onnxruntime import quantization` looks for a submodule under this module's own name.
    if name in installing.TOOLS and installing.is_installed():
        try:
            return _importlib.import_module(f"onnxruntime.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"onnxruntime.{name}":
                raise
    raise _importlib.import_module(f"{__name__}._refusal").not_offered(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
