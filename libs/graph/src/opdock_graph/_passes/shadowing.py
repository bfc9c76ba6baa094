"""Rename the values of subgraphs that hide values around them, which ONNX forbids.

Needs nothing. Leaves the names of the outermost graph as they are.
"""

import itertools
from collections.abc import Iterable, Mapping, Set

import attrs

from opdock_graph._ir.graph import Graph, Node, Value, defined_names


def all_names(graph: Graph) -> set[str]:
    """Return the names that a graph and its subgraphs define."""
    inner = (all_names(each) for node in graph.nodes for each in node.subgraphs())
    return set(defined_names(graph)).union(*inner)


def unused_name(stem: str, taken: set[str]) -> str:
    """Return a name that is not taken, and take it."""
    name = next(name for n in itertools.count(1) if (name := f"{stem}_{n}") not in taken)
    taken.add(name)
    return name


def remove_shadowing(graph: Graph) -> Graph:
    if not any(any(node.subgraphs()) for node in graph.nodes):
        return graph
    return _renamed(graph, set(), {}, all_names(graph))


def _renamed(graph: Graph, around: Set[str], outer: Mapping[str, str], taken: set[str]) -> Graph:
    own = defined_names(graph)
    names = {**outer, **{name: unused_name(name, taken) for name in own if name in around}}
    visible = {*around, *own}

    def values(side: Iterable[Value]) -> list[Value]:
        return [attrs.evolve(value, name=names.get(value.name, value.name)) for value in side]

    def node(old: Node) -> Node:
        inputs, outputs = ([names.get(n, n) for n in side] for side in (old.inputs, old.outputs))
        attributes = {
            key: _renamed(value, visible, names, taken) if isinstance(value, Graph) else value
            for key, value in old.attributes.items()
        }
        return attrs.evolve(old, inputs=inputs, outputs=outputs, attributes=attributes)

    return attrs.evolve(
        graph,
        nodes=map(node, graph.nodes),
        inputs=values(graph.inputs),
        outputs=values(graph.outputs),
        constants={names.get(name, name): array for name, array in graph.constants.items()},
        overridable=values(graph.overridable),
        value_info=values(graph.value_info),
    )
