"""What the command line needs of files besides `load` and `save`."""

from pathlib import Path
from typing import Any

from opdock_core import ArgumentError
from opdock_graph._ir.graph import Graph
from opdock_graph._onnx.atomic_write import DRAFTS, whole_file
from opdock_graph._onnx.read import origin_of
from opdock_graph._onnx.tensor_proto import read_tensor

__all__ = ["DRAFTS", "files_of", "parse_tensor", "whole_file"]


def files_of(graph: Graph) -> list[Path]:
    """Return the file that a graph was loaded from, and then its weight files."""
    if (origin := origin_of(graph)) is None:
        return []
    path, stamps = origin
    return [path, *sorted(stamps.keys() - {path})]


def parse_tensor(data: bytes, label: str) -> tuple[str, Any]:
    """Return the name and the array of a serialised `TensorProto`."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        proto = onnx.TensorProto.FromString(data)
        if not proto.data_type or min(proto.dims, default=0) < 0:
            raise ValueError("it states no dtype, or a negative size")
        if proto.data_location != proto.EXTERNAL:
            return proto.name, read_tensor(proto, None)
    except (DecodeError, ValueError, TypeError, LookupError, OverflowError) as error:
        raise ArgumentError(
            f"{label} is not one ONNX tensor, or is damaged or cut short ({error}). "
            "Write it with onnx.save_tensor."
        ) from error
    raise ArgumentError(f"{label} keeps its data in another file. Save the tensor whole.")
