"""Read an ONNX model into a `Graph`. The `onnx` package is slow to import, so it comes late."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from opdock_core import ArgumentError, OpdockError, dtype_from_code
from opdock_graph._errors import ModelError
from opdock_graph._graph import AttributeReference, Function, Graph, Node, Value
from opdock_graph._passes.constants import lift_constants
from opdock_graph._passes.sort import check_closed, sort_nodes
from opdock_graph._type_names import tensor_type_name


def load(model: Any) -> Graph:
    """Read a model from a path, from bytes or from an `onnx.ModelProto`."""
    if isinstance(model, Graph):
        return model
    proto, source = _parse(model)
    if not proto.HasField("graph"):
        raise ModelError(f"{source} holds no graph. It is empty, or not an ONNX model.")
    try:
        opsets = read_opsets(proto.opset_import)
        graph = read_graph(proto.graph, opsets, _Library(proto.functions, opsets))
    except OpdockError:
        raise
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise ModelError(f"{source} is damaged ({error}). Export or download it again.") from error
    check_closed(graph)
    return attrs.evolve(graph, metadata={entry.key: entry.value for entry in proto.metadata_props})


def _parse(model: Any) -> tuple[Any, str]:
    import onnx
    from google.protobuf.message import DecodeError

    if isinstance(model, onnx.ModelProto):
        return model, "The model"
    if isinstance(model, bytes | bytearray | memoryview):
        source, data, folder = "The model", bytes(model), None
    elif isinstance(model, str | os.PathLike):
        source, folder = os.fspath(model), Path(model).parent
        try:
            data = Path(model).read_bytes()
        except OSError as error:
            raise ModelError(f"Cannot read {source}: {error.strerror}. Check the path.") from error
    else:
        raise ArgumentError(
            f"A model is a path, bytes, a ModelProto or a Graph, not a {type(model).__name__}."
        )
    if data.startswith(b"version https://git-lfs"):
        raise ModelError(f"{source} is a Git LFS pointer. Fetch the model with `git lfs pull`.")
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise ModelError(f"{source} is cut short, or is not an ONNX model.") from error
    if folder is not None:
        try:
            onnx.load_external_data_for_model(proto, str(folder))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise ModelError(f"Cannot read the weight files of {source}: {error}") from error
    return proto, source


def read_opsets(entries: Any) -> dict[str, int]:
    """Some exporters list a domain twice. The newer opset is the one that its nodes need."""
    opsets: dict[str, int] = {}
    for entry in entries:
        domain = _domain(entry.domain)
        opsets[domain] = max(entry.version, opsets.get(domain, 0))
    return opsets


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class _Library:
    """A model's functions. Each is read when a node first calls it."""

    def __init__(self, protos: Iterable[Any], opsets: Mapping[str, int]) -> None:
        self._protos = {(_op_name(f.domain, f.name), f.overload): f for f in protos}
        self._opsets = opsets
        self._read: dict[tuple[str, str], Function] = {}
        self._open: list[tuple[str, str]] = []

    def find(self, op: str, overload: str) -> Function | None:
        key = op, overload
        if key not in self._protos:
            if overload:
                raise ModelError(
                    f"The model calls the overload {overload!r} of {op}, but does not define it. "
                    "Export it again."
                )
            return None
        if key in self._open:
            calls = " -> ".join(name for name, _ in [*self._open[self._open.index(key) :], key])
            raise ModelError(
                f"The function {op} calls itself ({calls}), which ONNX forbids. Use a Loop."
            )
        if key not in self._read:
            self._open.append(key)
            self._read[key] = read_function(self._protos[key], self._opsets, self)
            check_closed(self._read[key].graph)
            self._open.pop()
        return self._read[key]


def _op_name(domain: str, name: str) -> str:
    return f"{domain}.{name}" if _domain(domain) else name


def read_function(
    proto: Any, outer: Mapping[str, int] | None = None, library: _Library | None = None
) -> Function:
    opsets = {**(outer or {}), **read_opsets(proto.opset_import)}
    nodes = [read_node(each, opsets, library) for each in proto.node]
    graph = Graph(nodes, map(Value, proto.input), map(Value, proto.output), name=proto.name)
    graph = lift_constants(sort_nodes(graph))
    attributes = dict.fromkeys(proto.attribute)
    attributes |= {a.name: _read_attribute(a, opsets, library) for a in proto.attribute_proto}
    return Function(_op_name(proto.domain, proto.name), graph, attributes, proto.overload)


def read_graph(proto: Any, opsets: Mapping[str, int], library: _Library | None = None) -> Graph:
    constants = {tensor.name: read_tensor(tensor) for tensor in proto.initializer}
    constants |= {sparse.values.name: _read_sparse(sparse) for sparse in proto.sparse_initializer}
    inputs = [_read_value(info) for info in proto.input if info.name not in constants]
    nodes = [read_node(each, opsets, library) for each in proto.node]
    outputs = [_read_value(info) for info in proto.output]
    return lift_constants(sort_nodes(Graph(nodes, inputs, outputs, constants, name=proto.name)))


def read_node(proto: Any, opsets: Mapping[str, int], library: _Library | None = None) -> Node:
    domain, op = _domain(proto.domain), _op_name(proto.domain, proto.op_type)
    function = library.find(op, proto.overload) if library else None
    if domain not in opsets and not domain and function is None:
        raise ModelError(f"The model uses {op} but states no opset. Add one to its opset_import.")
    attributes = {each.name: _read_attribute(each, opsets, library) for each in proto.attribute}
    inputs, outputs = list(proto.input), list(proto.output)
    return Node(op, inputs, outputs, attributes, proto.name, opsets.get(domain), function)


def _read_attribute(proto: Any, opsets: Mapping[str, int], library: _Library | None) -> Any:
    from onnx import helper

    def convert(item: Any) -> Any:
        if isinstance(item, bytes):
            return item.decode(errors="surrogateescape")
        match type(item).__name__:
            case "TensorProto":
                return read_tensor(item)
            case "SparseTensorProto":
                return _read_sparse(item)
            case "GraphProto":
                return read_graph(item, opsets, library)
            case "TypeProto":
                return _type_name(item)
        return item

    if proto.ref_attr_name:
        return AttributeReference(proto.ref_attr_name, proto.type)
    value = helper.get_attribute_value(proto)
    return [convert(item) for item in value] if isinstance(value, list) else convert(value)


def read_tensor(proto: Any) -> Any:
    from onnx import numpy_helper

    if proto.data_location == proto.EXTERNAL:
        raise ModelError(
            f"The weight {proto.name!r} is in a file beside the model. Pass the model's path."
        )
    dtype_from_code(proto.data_type)
    return _frozen(numpy_helper.to_array(proto))


def _read_sparse(proto: Any) -> Any:
    values, indices = read_tensor(proto.values), read_tensor(proto.indices)
    dense = np.full(tuple(proto.dims), "" if values.dtype == object else 0, values.dtype)
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return _frozen(dense)


def _frozen(array: Any) -> Any:
    array = array.astype(object) if array.dtype.kind in "UT" else array
    array.flags.writeable = False
    return array


def _read_value(info: Any) -> Value:
    declared = info.type
    plain = declared.WhichOneof("value") in (None, "tensor_type")
    container = None if plain else _type_name(declared)
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    tensor = declared.tensor_type
    dtype = dtype_from_code(tensor.elem_type) if tensor.elem_type else None
    shape = tuple(map(_read_size, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Value(info.name, dtype, shape, container)


def _read_size(dim: Any) -> int | str | None:
    # Some exporters write an unknown size as -1.
    known = dim.HasField("dim_value") and dim.dim_value >= 0
    size: int | str | None = dim.dim_value if known else dim.dim_param or None
    return size


def _type_name(proto: Any) -> str:
    def element(code: int) -> str:
        return tensor_type_name(dtype_from_code(code) if code else None)

    match proto.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_name(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(proto.optional_type.elem_type)})"
        case "map_type":
            key = element(proto.map_type.key_type)[len("tensor(") : -1]
            return f"map({key},{_type_name(proto.map_type.value_type)})"
        case "sparse_tensor_type":
            return f"sparse_{element(proto.sparse_tensor_type.elem_type)}"
    return element(proto.tensor_type.elem_type)
