"""Write a `Graph` as an ONNX model. The `onnx` package is slow to import, so it comes late."""

import itertools
import numbers
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from opdock_core import ArgumentError, OpdockError, dtype_code
from opdock_core.planning import Target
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
    nodes_in,
)
from opdock_graph._ir.op_names import join_op, split_op
from opdock_graph._ir.type_names import dtype_spelled

# For each IR version, the last code of `TensorProto.DataType` that it has.
_LAST_DTYPE = {3: 15, 4: 16, 9: 20, 10: 22, 11: 23, 12: 24, 13: 26}
_DECLARED = {"bool": "INT", "str": "STRING", "type": "TYPE_PROTO"}
_BY_CLASS: list[tuple[Any, str]] = [
    (TypeName, "TYPE_PROTO"),
    (str | bytes, "STRING"),
    (numbers.Integral | np.bool_, "INT"),
    (numbers.Real, "FLOAT"),
    (np.ndarray, "TENSOR"),
    (Graph, "GRAPH"),
]
_FIELDS = {"INT": "i", "FLOAT": "f", "STRING": "s", "TENSOR": "t", "GRAPH": "g", "TYPE_PROTO": "tp"}


def write_model(graph: Graph, target: Target) -> tuple[Any, list[tuple[Any, Any]]]:
    """Return the model, and each of its tensors with the array that is yet to be put into it.

    The graph's header, and those of its functions, must state the opsets.
    """
    import onnx

    model, header = onnx.ModelProto(), graph.header
    for name in attrs.fields_dict(Header):
        if hasattr(model, name) and getattr(header, name):
            setattr(model, name, getattr(header, name))
    if not header.ir_version:
        model.producer_name = header.producer_name or "opdock"
    for key, text in graph.metadata.items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise ArgumentError(f"Metadata is text, but has {key!r}: {text!r}. Convert with str().")
        model.metadata_props.add(key=key, value=text)
    _write_opsets(model, header.opsets)
    functions = _function_names(graph)
    is_first_ir = header.ir_version == 3 and not graph.overridable
    writer = _Writer(target, functions, is_first_ir=is_first_ir)
    writer.graph(model.graph, graph, outermost=True)
    for function in functions:
        writer.function(model.functions.add(), function)
    least = [header.ir_version or onnx.helper.find_min_ir_version_for(model.opset_import, True)]
    least += [min((n for n, c in _LAST_DTYPE.items() if c >= writer.last_dtype), default=14)]
    least += [] if writer.is_first_ir else [4]
    for each in model.functions:
        least += [10 if each.overload else 9 if each.attribute_proto else 8]
    model.ir_version = max(least)
    return model, writer.tensors


def _function_names(graph: Graph) -> dict[Function, str]:
    """Give each function a name of its own.

    A file finds a function by its name, which nodes from two models may use for two things.
    """
    functions, names = graph.functions(), {}
    nodes = [node for scope in (graph, *(f.graph for f in functions)) for node in nodes_in(scope)]
    taken = {(node.op, "") for node in nodes if node.function is None}
    for function in functions:
        op, (domain, stem), counter = function.op, split_op(function.op), itertools.count(2)
        while (op, function.overload) in taken:
            op = join_op(domain, f"{stem}_{next(counter)}")
        taken.add((op, function.overload))
        names[function] = op
    return names


def _write_opsets(proto: Any, opsets: Mapping[str, int]) -> None:
    for domain, version in opsets.items():
        proto.opset_import.add(domain=domain, version=version)


class _Writer:
    def __init__(self, target: Target, names: Mapping[Function, str], *, is_first_ir: bool) -> None:
        self._snapshot, self._names = target.snapshot, names
        #: In IR version 3 every weight must be an input too, so a subgraph can have none.
        self.is_first_ir = is_first_ir
        self.tensors: list[tuple[Any, Any]] = []
        self.last_dtype = 0

    def graph(self, proto: Any, graph: Graph, *, outermost: bool = False) -> None:
        proto.name = graph.name or "graph"
        if graph.doc_string:
            proto.doc_string = graph.doc_string
        inputs = [*graph.inputs, *graph.overridable]
        if self.is_first_ir and not outermost:
            self._constant_nodes(proto, graph)
        else:
            for name, array in graph.constants.items():
                self._tensor(proto.initializer.add(name=name), array)
                inputs += [Value(name, array.dtype, array.shape)] if self.is_first_ir else []
        for node in graph.nodes:
            self._node(proto.node.add(), node)
        inner = {name for node in graph.nodes for name in node.outputs}.union(graph.constants)
        inner -= {value.name for value in graph.outputs}
        for field, values in (
            (proto.input, inputs),
            (proto.output, graph.outputs),
            (proto.value_info, [value for value in graph.value_info if value.name in inner]),
        ):
            for value in values:
                self._type(field.add(name=value.name).type, value, value.container)

    def function(self, proto: Any, function: Function) -> None:
        graph = function.graph
        proto.domain, proto.name = split_op(self._names[function])
        if function.overload:
            proto.overload = function.overload
        if graph.doc_string:
            proto.doc_string = graph.doc_string
        _write_opsets(proto, graph.header.opsets)
        proto.input.extend(value.name for value in graph.inputs)
        proto.output.extend(value.name for value in graph.outputs)
        for name, default in function.attributes.items():
            if default is None:
                proto.attribute.append(name)
            else:
                self._attribute(proto.attribute_proto.add(name=name), default, None)
        self._constant_nodes(proto, graph)
        for node in graph.nodes:
            self._node(proto.node.add(), node)

    def _constant_nodes(self, proto: Any, graph: Graph) -> None:
        for name, array in graph.constants.items():
            self._node(proto.node.add(), Node("Constant", [], [name], {"value": array}))

    def _node(self, proto: Any, node: Node) -> None:
        domain, proto.op_type = split_op(self._names[node.function] if node.function else node.op)
        overload = node.function.overload if node.function else ""
        for field, text in (("domain", domain), ("name", node.name), ("overload", overload)):
            if text:
                setattr(proto, field, text)
        proto.input.extend(node.inputs)
        proto.output.extend(node.outputs)
        for name, value in node.attributes.items():
            try:
                if value is not None:
                    self._attribute(proto.attribute.add(name=name), value, self._kind(node, name))
            except OpdockError:
                raise
            except (TypeError, ValueError) as error:
                raise ModelError(
                    f"The attribute {name!r} of node {node.label!r} cannot be saved: it is "
                    f"{value!r}. Give it as a number, text, an array, a graph, or a list of those."
                ) from error

    def _kind(self, node: Node, name: str) -> str | None:
        """Return the type that the schema declares, as `AttributeProto` names it."""
        versions = () if node.function else self._snapshot.versions(node.op)
        for schema in reversed(versions):
            if schema.version <= (node.opset or schema.version):
                if name not in schema.attributes:
                    return None
                declared = schema.attributes[name].type
                item = declared.removeprefix("list[").removesuffix("]")
                return _DECLARED.get(item, item.upper()) + "S" * (item != declared)
        return None

    def _attribute(self, proto: Any, value: Any, kind: str | None) -> None:
        if isinstance(value, AttributeReference | EmptyList):
            proto.type = value.type
            if isinstance(value, AttributeReference):
                proto.ref_attr_name = value.name
            return
        kind = kind or _kind_of(value)
        proto.type, item = getattr(proto, kind), kind.removesuffix("S")
        fill: Any = {"TENSOR": self._tensor, "GRAPH": self.graph, "TYPE_PROTO": self._named_type}
        convert: Any = {"INT": _integer, "FLOAT": float, "STRING": _encoded}.get(item)
        if item == kind and convert:
            setattr(proto, _FIELDS[item], convert(value))
        elif item == kind:
            fill[item](getattr(proto, _FIELDS[item]), value)
        elif convert:
            getattr(proto, kind.lower()).extend(map(convert, value))
        else:
            for each in value:
                fill[item](getattr(proto, kind.lower()).add(), each)

    def _tensor(self, proto: Any, array: Any) -> None:
        array = np.asarray(array)
        proto.data_type = self._code(array.dtype)
        proto.dims.extend(array.shape)
        self.tensors.append((proto, array))

    def _code(self, dtype: Any) -> int:
        code = 0 if dtype is None else dtype_code(dtype)
        self.last_dtype = max(self.last_dtype, code)
        return code

    def _named_type(self, proto: Any, name: str) -> None:
        self._type(proto, name.value if isinstance(name, TypeName) else Value(""), name)

    def _type(self, proto: Any, value: Value, spelled: str | None) -> None:
        """Fill in a TypeProto.

        `spelled` is a type such as "seq(tensor(float))", whose tensors `value` describes.
        """
        if spelled is None and value.dtype is None:
            return
        kind, _, inner = (spelled or "tensor()").removesuffix(")").partition("(")
        if kind in ("seq", "optional"):
            holder = proto.sequence_type if kind == "seq" else proto.optional_type
            self._type(holder.elem_type, value, inner)
        elif kind == "map" and inner:
            key, _, item = inner.partition(",")
            proto.map_type.key_type = self._code(dtype_spelled(key))
            self._type(proto.map_type.value_type, Value(""), item)
        elif kind in ("tensor", "sparse_tensor"):
            tensor = getattr(proto, f"{kind}_type")
            dtype = dtype_spelled(inner) if value.dtype is None else value.dtype
            tensor.elem_type = self._code(dtype)
            if value.shape is not None:
                tensor.shape.SetInParent()
            for size in value.shape or ():
                field = "dim_param" if isinstance(size, str) else "dim_value"
                tensor.shape.dim.add(**{field: size})


def _kind_of(value: Any) -> str:
    if isinstance(value, list | tuple):
        kinds = set(map(_kind_of, value)) or {"INT"}
        (kind,) = {"FLOAT"} if kinds == {"INT", "FLOAT"} else kinds
        if kind in _FIELDS:
            return kind + "S"
    for classes, kind in _BY_CLASS:
        if isinstance(value, classes):
            return kind
    raise TypeError


def _integer(value: Any) -> int:
    if int(value) != value:
        raise ValueError
    return int(value)


def _encoded(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else str.encode(text, errors="surrogateescape")
