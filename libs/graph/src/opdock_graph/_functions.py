"""Functions: graphs that a node calls by name, and that are inlined where it stands."""

from collections.abc import Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any

import attrs

from opdock_core import ArgumentError
from opdock_graph._errors import ModelError
from opdock_graph._graph import AttributeReference, Function, Graph, Node
from opdock_graph._passes.constants import lift_constants
from opdock_graph._passes.dead_code import remove_dead_code

if TYPE_CHECKING:
    from opdock_graph._lowering import Lowering


def add_function_call(lowering: "Lowering", node: Node, function: Function) -> Sequence[str]:
    """Prefer an operator that is registered under the function's name, if it can run the node."""
    versions = lowering.target.snapshot.versions(node.op)
    if versions and not function.overload:
        start, scope = len(lowering.tasks), lowering.scope
        defaults = {k: v for k, v in function.attributes.items() if k in versions[-1].attributes}
        plain = attrs.evolve(node, function=None, attributes={**defaults, **node.attributes})
        try:
            results = lowering.add(plain)
        except (ArgumentError, ModelError):
            pass
        else:
            if not any(task.missing for task in lowering.tasks[start:]):
                return results
        del lowering.tasks[start:]
        lowering.scope = scope
    return inline(lowering, function, node.inputs, node.attributes, list(map(bool, node.outputs)))


def inline(
    lowering: "Lowering",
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
        given[key] = _enclosed(value, lowering.scope, names) if isinstance(value, Graph) else value
    bound = _bound(attrs.evolve(graph, inputs=(), outputs=outputs), given, absent)
    live = remove_dead_code(bound, lowering.has_side_effects)
    if lacking := [name for name in live.captures() if name not in names]:
        raise ArgumentError(f"The function {function.op} needs {lacking[0]!r} for these outputs.")
    results = iter(lowering.add_graph(live, names))
    return [next(results) if flag else "" for flag in wanted]


def _enclosed(graph: Graph, scope: Mapping[str, str], names: dict[str, str]) -> Graph:
    """Tie what a graph argument captures to the caller's values, whatever the function names."""
    aliases = {name: f"\0{scope[name]}" for name in graph.captures()}
    names.update({alias: scope[name] for name, alias in aliases.items()})
    copies = [Node("Identity", [alias], [name]) for name, alias in aliases.items()]
    return attrs.evolve(graph, nodes=[*copies, *graph.nodes])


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
