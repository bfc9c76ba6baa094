"""Read an ONNX model into a `Graph`."""

import io
import os
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from opdock_core import ArgumentError, OpdockError, dtype_from_code
from opdock_graph._errors import ModelError
from opdock_graph._ir.graph import (
    AttributeReference,
    EmptyList,
    Function,
    Graph,
    Header,
    Node,
    TypeName,
    Value,
)
from opdock_graph._ir.limits import check_extent, explain_exhaustion, inside
from opdock_graph._ir.op_names import join_op
from opdock_graph._ir.type_names import tensor_type_name
from opdock_graph._onnx.external_data import ModelFiles
from opdock_graph._onnx.file_kinds import parse_model
from opdock_graph._onnx.messages import model_class
from opdock_graph._onnx.stamps import note_origin
from opdock_graph._onnx.tensor_proto import read_sparse, read_tensor
from opdock_graph._passes.constants import lift_constants
from opdock_graph._passes.sort import check_closed, check_inputs_are_used, sort_nodes

#: The field that holds an attribute's value, by its `AttributeType`.
_FIELDS = {1: "f", 2: "i", 3: "s", 4: "t", 5: "g", 11: "sparse_tensor", 13: "tp"}
_LIST_FIELDS = {6: "floats", 7: "ints", 8: "strings", 9: "tensors", 10: "graphs"}
_LIST_FIELDS |= {12: "sparse_tensors", 14: "type_protos"}


class _Ints(list[int]):
    """Core need not look at each item of a list that states their type."""

    item_type = "int"


class _Floats(list[float]):
    item_type = "float"


class _Strings(list[str]):
    item_type = "str"


_LONG, _LONG_LISTS = 1024, {int: _Ints, float: _Floats, bytes: _Strings}


@explain_exhaustion()
def load(model: Any, *, strict: bool = False) -> Graph:
    """Read a model from a path, from bytes or from an `onnx.ModelProto`.

    With `strict`, an input that nothing reads is an error.
    """
    if isinstance(model, Graph):
        graph = model
    elif isinstance(model, str | os.PathLike):
        graph = read_file(ModelFiles(model))
    else:
        graph = _read_model(*_parse(model), "The model", None)
    if strict:
        check_inputs_are_used(graph)
    return graph


def read_file(files: ModelFiles) -> Graph:
    graph = _read_model(*files.parse(), files.label, files)
    note_origin(graph, files.path, files.stamps)
    return graph


def _parse(model: Any) -> tuple[Any, Mapping[int, Any]]:
    if isinstance(model, model_class()):
        return model, {}
    if not isinstance(model, bytes | bytearray | memoryview):
        raise ArgumentError(
            f"A model is a path, bytes, a ModelProto or a Graph, not a {type(model).__name__}."
        )
    return parse_model(io.BytesIO(model), "The model")


def _read_model(
    proto: Any, contents: Mapping[int, Any], source: str, files: ModelFiles | None
) -> Graph:
    if not proto.HasField("graph"):
        raise ModelError(f"{source} holds no graph. It is empty, or not an ONNX model.")
    try:
        opsets = read_opsets(proto.opset_import)
        graph = read_graph(proto.graph, opsets, _Library(proto.functions, opsets, files), contents)
    except OpdockError:
        raise
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise ModelError(f"{source} is damaged ({error}). Export or download it again.") from error
    check_extent(graph)
    check_closed(graph)
    fields = {n: _prose(getattr(proto, n)) for n in attrs.fields_dict(Header) if hasattr(proto, n)}
    weights = {tensor.name for tensor in proto.graph.initializer}
    weights |= {sparse.values.name for sparse in proto.graph.sparse_initializer}
    # Before IR version 4 every weight had to be listed as an input, so that says nothing.
    listed = proto.graph.input if proto.ir_version >= 4 else ()
    return attrs.evolve(
        graph,
        metadata={entry.key: entry.value for entry in proto.metadata_props},
        header=Header(**fields, opsets=opsets, states_version=proto.HasField("model_version")),
        overridable=[_read_value(info) for info in listed if info.name in weights],
    )


def read_opsets(entries: Any) -> dict[str, int]:
    """Return the opset of each domain.

    Some exporters list a domain twice. The newer opset is the one that its nodes need.
    """
    opsets: dict[str, int] = {}
    for entry in entries:
        domain = _domain(entry.domain)
        _check_text(domain)
        if not 0 <= entry.version < 1 << 31:
            raise ValueError(f"it states the opset {entry.version}")
        opsets[domain] = max(entry.version, opsets.get(domain, 0))
    return opsets


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class _Library:
    """A model's weight files, and its functions, each of which is read when it is first called."""

    def __init__(
        self, protos: Iterable[Any], opsets: Mapping[str, int], files: ModelFiles | None
    ) -> None:
        self.files = files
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


def _check_text(*names: Any) -> None:
    """Raise if a name in the file is not UTF-8.

    Protobuf gives bytes for a string that is not UTF-8.
    """
    if bytes in map(type, names):
        raise ValueError(f"the name {next(n for n in names if type(n) is bytes)!r} is not UTF-8")


def _op_name(domain: str, name: str) -> str:
    _check_text(domain, name)
    return join_op(_domain(domain), name)


def _prose(field: Any) -> Any:
    """Decode a doc string or the like leniently.

    Text that is only for people need not be UTF-8.
    """
    return field.decode(errors="backslashreplace") if isinstance(field, bytes) else field


def read_function(
    proto: Any, outer: Mapping[str, int] | None = None, library: _Library | None = None
) -> Function:
    opsets = {**(outer or {}), **read_opsets(proto.opset_import)}
    with inside(len(proto.node)):
        nodes = [read_node(each, opsets, library) for each in proto.node]
        defaults = {a.name: _read_attribute(a, opsets, library) for a in proto.attribute_proto}
    _check_text(*proto.input, *proto.output, *proto.attribute, *defaults)
    inputs, outputs = map(Value, proto.input), map(Value, proto.output)
    header = Header(opsets={d: opsets[d] for d in read_opsets(proto.opset_import)})
    graph = Graph(
        nodes, inputs, outputs, name=proto.name, doc_string=_prose(proto.doc_string), header=header
    )
    graph = lift_constants(sort_nodes(graph))
    attributes = dict.fromkeys(proto.attribute) | defaults
    return Function(_op_name(proto.domain, proto.name), graph, attributes, proto.overload)


def read_graph(
    proto: Any,
    opsets: Mapping[str, int],
    library: _Library | None = None,
    contents: Mapping[int, Any] | None = None,
) -> Graph:
    """Read a GraphProto into a `Graph`.

    `contents` has the bytes of the initializers that `parse_model` kept apart.
    """
    files, contents = library.files if library else None, contents or {}
    constants = {
        tensor.name: read_tensor(tensor, files, contents.get(position))
        for position, tensor in enumerate(proto.initializer)
    }
    constants |= {each.values.name: read_sparse(each, files) for each in proto.sparse_initializer}
    with inside(len(proto.node)):
        nodes = [read_node(each, opsets, library) for each in proto.node]
    _check_text(proto.name, *constants)
    if not all(info.name for info in proto.output):
        raise ValueError(f"an output of the graph {proto.name!r} has no name")
    graph = Graph(
        nodes,
        [_read_value(info) for info in proto.input if info.name not in constants],
        map(_read_value, proto.output),
        constants,
        name=proto.name,
        doc_string=_prose(proto.doc_string),
        value_info=map(_read_value, proto.value_info),
    )
    return lift_constants(sort_nodes(graph))


def read_node(proto: Any, opsets: Mapping[str, int], library: _Library | None = None) -> Node:
    domain, op = _domain(proto.domain), _op_name(proto.domain, proto.op_type)
    inputs, outputs = list(proto.input), list(proto.output)
    _check_text(proto.name, *inputs, *outputs)
    function = library.find(op, proto.overload) if library else None
    if domain not in opsets and not domain and function is None:
        raise ModelError(f"The model uses {op} but states no opset. Add one to its opset_import.")
    attributes = {each.name: _read_attribute(each, opsets, library) for each in proto.attribute}
    _check_text(*attributes)
    return Node(op, inputs, outputs, attributes, proto.name, opsets.get(domain), function)


def _read_attribute(proto: Any, opsets: Mapping[str, int], library: _Library | None) -> Any:
    files = library.files if library else None

    def convert(item: Any) -> Any:
        if isinstance(item, bytes):
            return item.decode(errors="surrogateescape")
        match type(item).__name__:
            case "TensorProto":
                return read_tensor(item, files)
            case "SparseTensorProto":
                return read_sparse(item, files)
            case "GraphProto":
                return read_graph(item, opsets, library)
            case "TypeProto":
                name = TypeName(_type_name(item))
                name.value = _read_type("", item)
                return name
        return item

    if proto.ref_attr_name:
        return AttributeReference(proto.ref_attr_name, proto.type)
    if proto.type not in _LIST_FIELDS:
        return convert(getattr(proto, _FIELDS[proto.type])) if proto.type else None
    if not (value := getattr(proto, _LIST_FIELDS[proto.type])[:]):
        empty = EmptyList()
        empty.type = proto.type
        return empty
    # A forest has millions of numbers, and the same few words over and over.
    kind = _LONG_LISTS.get(type(value[0]), list) if len(value) > _LONG else list
    if isinstance(value[0], bytes):
        return kind(map({item: convert(item) for item in set(value)}.__getitem__, value))
    return kind(value) if isinstance(value[0], int | float) else list(map(convert, value))


def _read_value(info: Any) -> Value:
    return _read_type(info.name, info.type)


def _read_type(name: str, declared: Any) -> Value:
    plain = declared.WhichOneof("value") in (None, "tensor_type")
    container = None if plain else _type_name(declared)
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    tensor = declared.sparse_tensor_type if kind == "sparse_tensor_type" else declared.tensor_type
    _check_text(name)
    dtype = dtype_from_code(tensor.elem_type) if tensor.elem_type else None
    shape = tuple(map(_read_size, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Value(name, dtype, shape, container)


def _read_size(dim: Any) -> int | str | None:
    # Some exporters write an unknown size as -1.
    known = dim.HasField("dim_value") and dim.dim_value >= 0
    size: int | str | None = dim.dim_value if known else dim.dim_param or None
    _check_text(size)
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
