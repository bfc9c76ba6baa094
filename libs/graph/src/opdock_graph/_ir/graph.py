"""The graph: a small immutable structure that knows nothing of files or devices."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import attrs
import numpy as np

from opdock_kernel.classes import frozen


def _read_only(mapping: Mapping[str, Any]) -> Mapping[str, Any]:
    return MappingProxyType(dict(mapping))


@attrs.frozen
class Value:
    """An input or an output of a graph."""

    #: The name by which nodes, and a run's feeds, refer to it.
    name: str
    #: The NumPy dtype, or None where it is not stated. For a sequence, that of its elements.
    dtype: np.dtype[Any] | None = None
    #: The sizes: each an integer, a name or None. The whole is None where the rank is not stated.
    shape: tuple[int | str | None, ...] | None = None
    #: The type as ONNX spells it, where it is not a plain tensor: "seq(tensor(float))".
    container: str | None = None
    #: In a region, the elements of an input that is arithmetic on shapes, named as sizes are.
    elements: tuple[int | str, ...] | None = None


@attrs.frozen(eq=False)
class Node:
    """One use of an operator. An absent input, or an unwanted output, has the name ""."""

    #: The operator's name, with its domain: "Add", "acme.Swish".
    op: str
    #: The names of the values that it reads.
    inputs: tuple[str, ...] = attrs.field(converter=tuple[str, ...])
    #: The names of the values that it makes.
    outputs: tuple[str, ...] = attrs.field(converter=tuple[str, ...])
    #: The attributes that it sets, by name. A subgraph is a `Graph`.
    attributes: Mapping[str, Any] = attrs.field(factory=dict, converter=_read_only)
    #: The node's own name, which may be "".
    name: str = ""
    #: The opset of the operator's domain; None means the operator as `Functional` has it.
    opset: int | None = None
    #: What the model itself says that the operator computes.
    function: "Function | None" = attrs.field(default=None, repr=False)

    @property
    def label(self) -> str:
        """What messages call it: its name, or else that of its first output."""
        return self.name or next((name for name in self.outputs if name), self.op)

    def subgraphs(self) -> Iterator["Graph"]:
        """Yield the graphs among its attributes, such as the branches of an If."""
        return (value for value in self.attributes.values() if isinstance(value, Graph))

    def reads(self) -> list[str]:
        """Return the values that it needs, those that its subgraphs capture included."""
        captured = (name for graph in self.subgraphs() for name in graph.captures())
        return [name for name in (*self.inputs, *captured) if name]


@frozen
class Header:
    """What a file says of the model as a whole."""

    #: The tool that wrote the file.
    producer_name: str = ""
    #: That tool's version.
    producer_version: str = ""
    #: The model's namespace, such as "com.acme".
    domain: str = ""
    #: The model's own version.
    model_version: int = 0
    #: The model's description.
    doc_string: str = ""
    #: The version of ONNX's file format; 0 for a graph that comes from no file.
    ir_version: int = 0
    #: The opset of each domain, with "" for the default one.
    opsets: Mapping[str, int] = attrs.field(factory=dict, converter=_read_only, hash=False)
    #: Tells a version of 0 from none at all, as ONNX Runtime's metadata does.
    _states_version: bool = attrs.field(default=False, eq=False, repr=False)


@frozen(eq=False, repr=False)
class Graph:
    """Nodes in an order in which they can run, with ordered inputs and outputs."""

    #: The nodes, each after those whose outputs it reads.
    nodes: tuple[Node, ...] = attrs.field(converter=tuple[Node, ...])
    #: The values that a run must be given.
    inputs: tuple[Value, ...] = attrs.field(converter=tuple[Value, ...])
    #: The values that a run returns.
    outputs: tuple[Value, ...] = attrs.field(converter=tuple[Value, ...])
    #: The weights and other constants, as read-only NumPy arrays, by name.
    constants: Mapping[str, Any] = attrs.field(factory=dict, converter=_read_only)
    #: The model's key-value pairs: `metadata_props` in its file.
    metadata: Mapping[str, str] = attrs.field(factory=dict, converter=_read_only)
    #: The graph's name.
    name: str = "graph"
    #: The graph's description.
    doc_string: str = attrs.field(default="", kw_only=True)
    #: The producer, versions and opsets that its file states.
    header: Header = attrs.field(default=Header(), kw_only=True)
    #: The constants that double as inputs, for which a run may give other values.
    overridable: tuple[Value, ...] = attrs.field(
        default=(), converter=tuple[Value, ...], kw_only=True
    )
    #: The types that the file states for inner values. No plan trusts them.
    value_info: tuple[Value, ...] = attrs.field(
        default=(), converter=tuple[Value, ...], kw_only=True
    )

    def captures(self) -> list[str]:
        """Return the values that it reads from the graphs around it."""
        own = set(defined_names(self))
        used = [name for node in self.nodes for name in node.reads()]
        used += [value.name for value in self.outputs]
        return [name for name in dict.fromkeys(used) if name not in own]

    def functions(self) -> list["Function"]:
        """Return the functions that it calls at any depth, each after those that it calls."""
        found: dict[Function, None] = {}

        def visit(graph: Graph) -> None:
            for node in graph.nodes:
                for inner in node.subgraphs():
                    visit(inner)
                if node.function is not None and node.function not in found:
                    visit(node.function.graph)
                    found[node.function] = None

        visit(self)
        return list(found)

    def prune(
        self,
        outputs: Sequence[str | Value] | None = None,
        inputs: Sequence[str | Value] | None = None,
        *,
        strict: bool = False,
    ) -> "Graph":
        """Return the part that computes `outputs` from `inputs`, which may be any of its values.

        The new inputs are those named, then the old ones that are still needed. A `Value` in place
        of a name states the type. With `strict`, a named input that nothing reads is an error.
        """
        from opdock_graph._export.prune import prune

        return prune(self, outputs, inputs, strict)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        external_data: bool | None = None,
        bodies: bool = False,
    ) -> None:
        """Write an ONNX model, whole or not at all.

        With `external_data` the weights go into a file beside it; by default, only if they must.
        With `bodies`, the operators that a loaded model has from plugins are saved with their
        bodies, so that it runs without those plugins.
        """
        from opdock_graph._export.save import save

        save(self, path, external_data, bodies)

    def to_onnx(self, *, bodies: bool = False) -> Any:
        """Return what `save` would write, as an `onnx.ModelProto` with its weights inside."""
        from opdock_graph._export.save import to_onnx

        return to_onnx(self, bodies)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(v.name for v in side) for side in (self.inputs, self.outputs))
        return f"<Graph {self.name!r}: ({inputs}) -> ({outputs}), {len(self.nodes)} nodes>"


def defined_names(graph: Graph) -> list[str]:
    """Return the names of its inputs, its constants and its nodes' outputs."""
    written = (name for node in graph.nodes for name in node.outputs if name)
    return [*(value.name for value in graph.inputs), *graph.constants, *written]


def nodes_in(graph: Graph) -> list[Node]:
    """Return its nodes and those of its subgraphs."""
    inner = (nodes_in(each) for node in graph.nodes for each in node.subgraphs())
    return [*graph.nodes, *itertools.chain.from_iterable(inner)]


def needed_names(graph: Graph) -> set[str]:
    """Return the values that its nodes read, and those that it returns."""
    read = {name for node in graph.nodes for name in node.reads()}
    return read.union(value.name for value in graph.outputs)


@frozen
class AttributeReference:
    """In a function, an attribute's value that is that of the caller's attribute `name`."""

    name: str
    #: Its code in ONNX's `AttributeProto.AttributeType`.
    type: int = 0


class TypeName(str):
    """An attribute that is a type, such as "tensor(float)", with the shape that the file gave."""

    value: Value


class EmptyList(list[Any]):
    """An attribute that is an empty list, with its code in `AttributeProto.AttributeType`."""

    type: int


@frozen(eq=False)
class Function:
    """An operator that is defined by a graph, whose nodes carry their own opsets."""

    #: The operator's name, with its domain.
    op: str
    #: The graph that computes it.
    graph: Graph
    #: Its attributes by name, each with its default, or None.
    attributes: Mapping[str, Any] = attrs.field(factory=dict, converter=_read_only)
    #: The name that tells apart functions that have the same `op`.
    overload: str = ""
