"""ONNX files, tracing, shape inference, placement and `Session`."""

import importlib as _importlib
import typing as _typing

from opdock_graph import _cache as _cache

#: A name is imported when it is first used, since a stored plan needs few of them.
_HOMES = {
    "PRIMITIVES": "_bodies.standard",
    "CompileOptions": "_planning.compilers",
    "Graph": "_ir.graph",
    "ModelError": "_errors",
    "Node": "_ir.graph",
    "Session": "_session",
    "Value": "_ir.graph",
    "add_compiler": "_planning.compilers",
    "load": "_onnx.read",
    "trace": "_tracing.trace",
}

if _typing.TYPE_CHECKING:
    from opdock_graph._bodies.standard import PRIMITIVES
    from opdock_graph._errors import ModelError
    from opdock_graph._ir.graph import Graph, Node, Value
    from opdock_graph._onnx.read import load
    from opdock_graph._planning.compilers import CompileOptions, add_compiler
    from opdock_graph._session import Session
    from opdock_graph._tracing.trace import trace
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(_importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "PRIMITIVES",
    "CompileOptions",
    "Graph",
    "ModelError",
    "Node",
    "Session",
    "Value",
    "add_compiler",
    "load",
    "trace",
]
