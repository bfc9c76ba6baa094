"""What a session says of its model: its inputs, its outputs and its header."""

from typing import Any

import attrs

from opdock.ort._refusal import Partial
from opdock_graph import Graph, Value
from opdock_graph.inspecting import tensor_type_name
from opdock_kernel.classes import frozen

_NO_VERSION = 2**63 - 1


@frozen
class NodeArg:
    """An input or an output of a model."""

    #: The value's name.
    name: str
    #: The type, such as "tensor(float)".
    type: str
    #: The sizes: each an integer, a name or None. It is empty where the rank is unknown.
    shape: list[int | str | None] = attrs.field(hash=False)


@frozen
class ModelMetadata(Partial):
    """What a model's file says of it."""

    #: The model's own keys and values.
    custom_metadata_map: dict[str, str]
    #: The tool that wrote the file.
    producer_name: str = ""
    #: The graph's name.
    graph_name: str = ""
    #: The model's namespace.
    domain: str = ""
    #: The model's description.
    description: str = ""
    #: The graph's description.
    graph_description: str = ""
    #: The model's own version; the largest int64 where it states none.
    version: int = _NO_VERSION


def metadata_of(graph: Graph) -> ModelMetadata:
    header = graph.header
    version = header.model_version if header.model_version or header._states_version else None
    return ModelMetadata(
        dict(graph.metadata),
        header.producer_name,
        graph.name,
        header.domain,
        header.doc_string,
        graph.doc_string,
        _NO_VERSION if version is None else version,
    )


def node_arg(value: Value) -> NodeArg:
    shape = [] if "seq(" in (value.container or "") else list(value.shape or ())
    return NodeArg(value.name, value.container or tensor_type_name(value.dtype), shape)


def output_arg(stated: Value, inferred: Value) -> NodeArg:
    """Complete what a file states of an output with what was inferred."""
    if stated.container or (inferred.container and stated.dtype is None):
        return node_arg(stated if stated.container else inferred)
    dtype = inferred.dtype if stated.dtype is None else stated.dtype
    return node_arg(Value(stated.name, dtype, _merged(stated.shape, inferred.shape)))


def _merged(stated: Any, inferred: Any) -> Any:
    if stated is None or inferred is None:
        return inferred if stated is None else stated
    if len(stated) != len(inferred):
        # ONNX Runtime passes it on wherever its own inference knows less, and programs index it.
        return stated
    pairs = list(zip(stated, inferred, strict=True))
    if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
        # The file is wrong, so only what both say is kept.
        return tuple(a if a == b else None for a, b in pairs)
    return tuple(b if isinstance(b, int) or a is None else a for a, b in pairs)
