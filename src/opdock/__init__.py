"""Run tensor operators, and ONNX models made of them, on any hardware that has a plugin."""

import importlib as _importlib
import typing as _typing

from opdock import backend
from opdock._batch import run_each
from opdock_core import (
    CPU,
    CUDA,
    HIP,
    OPDOCK_API,
    Allocator,
    AmbiguousKernelError,
    ArgumentError,
    Buffer,
    Call,
    Context,
    Device,
    DeviceOption,
    DeviceUnavailableError,
    Functional,
    Kernel,
    KernelError,
    NoKernelError,
    OpdockError,
    OutOfMemoryError,
    RegistrationError,
    Registry,
    Schema,
    Spec,
    UnknownOperatorError,
    as_dtype,
    dtype_code,
    dtype_from_code,
    empty,
    hookimpl,
    memory_stats,
    registry,
    synchronize,
    to_device,
    to_numpy,
)
from opdock_graph import (
    PRIMITIVES,
    CompileOptions,
    Graph,
    ModelError,
    Node,
    Session,
    Value,
    add_compiler,
    load,
    trace,
)
from opdock_kernel import jit, parallel

if _typing.TYPE_CHECKING:
    from opdock import ort
    from opdock import torch as torch
else:

    def __getattr__(name):
        # Few programs need these, and each would add to the time of `import opdock`.
        if name in ("ort", "torch"):
            return _importlib.import_module(f"opdock.{name}")
        raise AttributeError(f"module 'opdock' has no attribute {name!r}")


__version__ = "0.1.0"

__all__ = [
    "CPU",
    "CUDA",
    "HIP",
    "OPDOCK_API",
    "PRIMITIVES",
    "Allocator",
    "AmbiguousKernelError",
    "ArgumentError",
    "Buffer",
    "Call",
    "CompileOptions",
    "Context",
    "Device",
    "DeviceOption",
    "DeviceUnavailableError",
    "Functional",
    "Graph",
    "Kernel",
    "KernelError",
    "ModelError",
    "NoKernelError",
    "Node",
    "OpdockError",
    "OutOfMemoryError",
    "RegistrationError",
    "Registry",
    "Schema",
    "Session",
    "Spec",
    "UnknownOperatorError",
    "Value",
    "add_compiler",
    "as_dtype",
    "backend",
    "dtype_code",
    "dtype_from_code",
    "empty",
    "hookimpl",
    "jit",
    "load",
    "memory_stats",
    "ort",
    "parallel",
    "registry",
    "run_each",
    "synchronize",
    "to_device",
    "to_numpy",
    "trace",
]
