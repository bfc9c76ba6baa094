"""Functions: graphs that a node calls by name, and that are inlined where it stands."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, Protocol

import attrs

from opdock_core import ArgumentError
from opdock_graph._ir.graph import AttributeReference, Function, Graph, Node
from opdock_graph._passes.constants import lift_constants
from opdock_graph._passes.dead_code import remove_dead_code


class Caller(Protocol):
    """The plan in the making that a function is inlined into."""

    #: What the names of the calling graph mean in the plan.
    scope: dict[str, str]
    has_side_effects: Callable[[str], bool]

    def add_graph(self, graph: Graph, names: dict[str, str]) -> list[str]: ...


def inline(
    caller: Caller,
    function: Function,
    inputs: Sequence[str],
    attributes: Mapping[str, Any],
    wanted: Sequence[bool],
) -> list[str]:
    """Add a function's nodes, and return the name of each output that is wanted."""
    graph = function.graph
    if any(inputs[len(graph.inputs) :]) or any(wanted[len(graph.outputs) :]):
        raise ArgumentError(
            f"The function {function.op} has {len(graph.inputs)} input(s) and "
            f"{len(graph.outputs)} output(s), but the node has {len(inputs)} and {len(wanted)}."
        )
    names = {value.name: name for value, name in zip(graph.inputs, inputs, strict=False) if name}
    absent = {value.name for value in graph.inputs} - set(names)
    outputs = [value for value, flag in zip(graph.outputs, wanted, strict=False) if flag]
    given = dict(function.attributes)
    for key, value in attributes.items():
        given[key] = _enclosed(value, caller.scope, names) if isinstance(value, Graph) else value
    bound = _bound(attrs.evolve(graph, inputs=(), outputs=outputs), given, absent)
    live = remove_dead_code(bound, caller.has_side_effects)
    if lacking := [name for name in live.captures() if name not in names]:
        raise ArgumentError(f"The function {function.op} needs {lacking[0]!r} for these outputs.")
    results = iter(caller.add_graph(live, names))
    return [next(results) if flag else "" for flag in wanted]


def _enclosed(graph: Graph, scope: Mapping[str, str], names: dict[str, str]) -> Graph:
    """Tie what a graph argument captures to the caller's values, whatever the function names."""
    aliases = {name: f"\0{scope[name]}" for name in graph.captures()}
    names.update({alias: scope[name] for name, alias in aliases.items()})
    copies = [Node("Identity", [alias], [name]) for name, alias in aliases.items()]
    return attrs.evolve(graph, nodes=[*copies, *graph.nodes])


def recaptured(node: Node, names: Mapping[str, str]) -> Node:
    """Return a node whose subgraphs capture the values that `names` gives for their own."""

    def tied(graph: Graph) -> Graph:
        moved = [name for name in graph.captures() if names.get(name, name) != name]
        copies = [Node("Identity", [names[name]], [name]) for name in moved]
        return attrs.evolve(graph, nodes=[*copies, *graph.nodes])

    graphs = {key: tied(x) for key, x in node.attributes.items() if isinstance(x, Graph)}
    return attrs.evolve(node, attributes={**node.attributes, **graphs}) if graphs else node


def _bound(graph: Graph, given: Mapping[str, Any], absent: Set[str]) -> Graph:
    """Fill in the references to attributes, and leave out the inputs that the caller left out."""
    absent = absent - {value.name for value in graph.inputs} - set(graph.constants)
    absent -= {name for node in graph.nodes for name in node.outputs}

    def resolved(value: Any) -> Any:
        if isinstance(value, AttributeReference):
            return given.get(value.name)
        return _bound(value, given, absent) if isinstance(value, Graph) else value

    def bind(node: Node) -> Node:
        values = {key: resolved(value) for key, value in node.attributes.items()}
        return attrs.evolve(
            node,
            inputs=["" if name in absent else name for name in node.inputs],
            attributes={key: value for key, value in values.items() if value is not None},
        )

    return lift_constants(attrs.evolve(graph, nodes=map(bind, graph.nodes)))
