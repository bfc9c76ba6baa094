"""ONNX files, tracing, shape inference, placement and `Session`."""

from opdock_graph._bodies.standard import PRIMITIVES
from opdock_graph._errors import ModelError
from opdock_graph._ir.graph import Graph, Node, Value
from opdock_graph._onnx.read import load
from opdock_graph._planning.compilers import CompileOptions, add_compiler
from opdock_graph._session import Session
from opdock_graph._tracing.trace import trace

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
