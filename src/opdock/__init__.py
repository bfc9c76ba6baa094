"""Run tensor operators, and ONNX models made of them, on any hardware that has a plugin."""

import importlib as _importlib

# Only if this is loaded in time can a session tell that the program has ended.
import threading as _threading  # noqa: F401
import typing as _typing

if _typing.TYPE_CHECKING:
    from opdock import backend, ort
    from opdock import torch as torch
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
else:

    def __getattr__(name):
        """Import a name when it is first used, since most programs need few of them."""
        if name in ("backend", "ort", "torch"):
            return _importlib.import_module(f"opdock.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'opdock' has no attribute {name!r}")
        names = "opdock_core", "opdock_graph", "opdock_kernel", "opdock._batch"
        with _importlib.import_module("opdock_graph.starting").collector_paused():
            home = next(x for x in map(_importlib.import_module, names) if name in dir(x))
            globals()[name] = getattr(home, name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})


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
