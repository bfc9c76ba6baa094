"""Drop the nodes and constants that no output needs.

Needs sorted nodes. Leaves the inputs, the outputs and every node with side effects.
"""

from collections.abc import Callable, Set
from typing import Any

import attrs

from opdock_graph._ir.graph import Graph, Node


def side_effects_in(snapshot: Any) -> Callable[[str], bool]:
    return lambda op: any(schema.side_effects for schema in snapshot.versions(op)[-1:])


def remove_dead_code(
    graph: Graph,
    has_side_effects: Callable[[str], bool],
    trim: Callable[[Node, Set[str]], Node] = lambda node, needed: node,
) -> Graph:
    """Drop the nodes and constants that no output needs.

    `trim` may make a node that stays smaller, given the values that are needed after it.
    """
    needed = {value.name for value in graph.outputs}
    kept = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs) or node_has_side_effects(node, has_side_effects):
            kept.append(trim(node, needed))
            needed.update(kept[-1].reads())
    constants = {name: value for name, value in graph.constants.items() if name in needed}
    overridable = [value for value in graph.overridable if value.name in constants]
    return attrs.evolve(graph, nodes=kept[::-1], constants=constants, overridable=overridable)


def node_has_side_effects(node: Node, has_side_effects: Callable[[str], bool]) -> bool:
    """Whether a node, or any node in its subgraphs or its function, has side effects."""
    graphs = [*node.subgraphs(), *([node.function.graph] if node.function else [])]
    inner = (each for graph in graphs for each in graph.nodes)
    return has_side_effects(node.op) or any(
        node_has_side_effects(each, has_side_effects) for each in inner
    )
