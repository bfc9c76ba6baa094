"""The graph: a small immutable structure that knows nothing of files or devices."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import attrs
import numpy as np


def _read_only(mapping: Mapping[str, Any]) -> Mapping[str, Any]:
    return MappingProxyType(dict(mapping))


@attrs.frozen
class Value:
    """An input or an output of a graph."""

    name: str
    #: None where it is not stated. For a sequence, that of its elements.
    dtype: np.dtype[Any] | None = None
    #: Each size is an integer, a name or None. The whole is None where the rank is not stated.
    shape: tuple[int | str | None, ...] | None = None
    #: The type as ONNX spells it, where it is not a plain tensor: "seq(tensor(float))".
    container: str | None = None
    #: In a region, the elements of an input that is arithmetic on shapes, named as sizes are.
    elements: tuple[int | str, ...] | None = None


@attrs.frozen(eq=False)
class Node:
    """One use of an operator. An absent input, or an unwanted output, has the name ""."""

    op: str
    inputs: tuple[str, ...] = attrs.field(converter=tuple[str, ...])
    outputs: tuple[str, ...] = attrs.field(converter=tuple[str, ...])
    attributes: Mapping[str, Any] = attrs.field(factory=dict, converter=_read_only)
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
        return (value for value in self.attributes.values() if isinstance(value, Graph))

    def reads(self) -> list[str]:
        """Return the values that it needs, those that its subgraphs capture included."""
        captured = (name for graph in self.subgraphs() for name in graph.captures())
        return [name for name in (*self.inputs, *captured) if name]


@attrs.frozen
class Header:
    """What a file says of the model as a whole."""

    producer_name: str = ""
    producer_version: str = ""
    domain: str = ""
    model_version: int = 0
    doc_string: str = ""
    #: 0 for a graph that comes from no file.
    ir_version: int = 0
    #: By domain, with "" for the default one.
    opsets: Mapping[str, int] = attrs.field(factory=dict, converter=_read_only, hash=False)


@attrs.frozen(eq=False, repr=False)
class Graph:
    """Nodes in an order in which they can run, with ordered inputs and outputs."""

    nodes: tuple[Node, ...] = attrs.field(converter=tuple[Node, ...])
    inputs: tuple[Value, ...] = attrs.field(converter=tuple[Value, ...])
    outputs: tuple[Value, ...] = attrs.field(converter=tuple[Value, ...])
    #: Read-only NumPy arrays, by name.
    constants: Mapping[str, Any] = attrs.field(factory=dict, converter=_read_only)
    metadata: Mapping[str, str] = attrs.field(factory=dict, converter=_read_only)
    name: str = "graph"
    doc_string: str = attrs.field(default="", kw_only=True)
    header: Header = attrs.field(default=Header(), kw_only=True)
    #: The constants that double as inputs, for which a run may give other values.
    overridable: tuple[Value, ...] = attrs.field(
        default=(), converter=tuple[Value, ...], kw_only=True
    )
    #: The types that the file states for inner values. No plan trusts them.
    value_info: tuple[Value, ...] = attrs.field(
        default=(), converter=tuple[Value, ...], kw_only=True
    )

    def names(self) -> list[str]:
        """Return the values that it defines: its inputs, its constants and its nodes' outputs."""
        written = (name for node in self.nodes for name in node.outputs if name)
        return [*(value.name for value in self.inputs), *self.constants, *written]

    def captures(self) -> list[str]:
        """Return the values that it reads from the graphs around it."""
        own = set(self.names())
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

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(v.name for v in side) for side in (self.inputs, self.outputs))
        return f"<Graph {self.name!r}: ({inputs}) -> ({outputs}), {len(self.nodes)} nodes>"


@attrs.frozen
class AttributeReference:
    """In a function, an attribute's value that is that of the caller's attribute `name`."""

    name: str
    #: Its code in ONNX's `AttributeProto.AttributeType`.
    type: int = 0


@attrs.frozen(eq=False)
class Function:
    """An operator that is defined by a graph, whose nodes carry their own opsets."""

    op: str
    graph: Graph
    #: Each with its default, or None.
    attributes: Mapping[str, Any] = attrs.field(factory=dict, converter=_read_only)
    #: Tells apart functions that have the same name.
    overload: str = ""
