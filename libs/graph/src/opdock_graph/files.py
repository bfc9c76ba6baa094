"""What the front door needs of files besides `load` and `save`."""

import io
from pathlib import Path
from typing import Any

from opdock_core import ArgumentError
from opdock_graph._ir.graph import Graph
from opdock_graph._onnx.atomic_write import DRAFTS, whole_file
from opdock_graph._onnx.external_data import ModelFiles
from opdock_graph._onnx.file_kinds import parse_model
from opdock_graph._onnx.stamps import origin_of
from opdock_graph._onnx.supplied_weights import Supplies, load_supplied
from opdock_graph._onnx.tensor_proto import read_tensor

__all__ = [
    "DRAFTS",
    "Supplies",
    "denotations",
    "files_of",
    "load_supplied",
    "parse_proto",
    "parse_tensor",
    "whole_file",
]


def files_of(graph: Graph) -> list[Path]:
    """Return the file that a graph was loaded from, and then its weight files."""
    if (origin := origin_of(graph)) is None:
        return []
    path, stamps = origin
    return [path, *sorted(stamps.keys() - {path})]


def parse_proto(model: Any) -> Any:
    """Return a model's `ModelProto`. One from a path or bytes lacks its large weights' contents."""
    if isinstance(model, str):
        return ModelFiles(model).parse()[0]
    is_bytes = isinstance(model, bytes | bytearray | memoryview)
    return parse_model(io.BytesIO(model), "The model")[0] if is_bytes else model


def denotations(model: str | bytes) -> dict[str, list[str]]:
    """Return what each axis of each input denotes, such as "DATA_BATCH". A graph keeps none."""
    inputs = parse_proto(model).graph.input
    return {x.name: [size.denotation for size in x.type.tensor_type.shape.dim] for x in inputs}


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
