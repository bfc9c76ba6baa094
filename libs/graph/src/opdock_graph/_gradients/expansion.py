"""Replace each Gradient node with the nodes that compute it.

Needs sorted nodes. Leaves them sorted, with no Gradient among them. Subgraphs are left as they are.
"""

from collections.abc import Mapping
from typing import Any

import attrs

from opdock_core import ArgumentError, UnknownOperatorError
from opdock_core.planning import Target
from opdock_graph._errors import ModelError
from opdock_graph._gradients.backward import backward
from opdock_graph._gradients.rules import filled
from opdock_graph._ir.graph import Graph, Node, Value
from opdock_graph._passes.sort import sort_nodes
from opdock_graph._shapes.control_flow import without_content
from opdock_graph._shapes.facts import Fact
from opdock_graph._tracing.builder import Traced
from opdock_graph._tracing.trace import Recorder

OP = "ai.onnx.preview.training.Gradient"


def expand_gradients(graph: Graph, target: Target, given: Mapping[str, Fact] = {}) -> Graph:
    """`given` is what is known of a subgraph's inputs and captures."""
    while node := next((node for node in graph.nodes if node.op == OP), None):
        recorder = Recorder(target)
        for value in graph.inputs:
            recorder.define_input(value)
        for name, fact in given.items():
            recorder.define(name, fact)
        recorder.follow(graph)
        for value in graph.overridable:
            recorder.define(value.name, without_content(recorder.facts[value.name]))
        known = set(recorder.facts)
        try:
            recorder.run(_expand, recorder, graph, node)
        except (ArgumentError, UnknownOperatorError) as error:
            raise ModelError(f"Node {node.label!r} is not valid: {error}") from None
        known.update(name for each in recorder.nodes for name in each.outputs)
        constants = {k: x.constant for k, x in recorder.facts.items() if k not in known}
        nodes = [x for each in graph.nodes for x in (recorder.nodes if each is node else [each])]
        graph = attrs.evolve(graph, nodes=nodes, constants={**graph.constants, **constants})
        graph = sort_nodes(graph)
    return graph


def _are_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(x, str) and x for x in value)


def _expand(recorder: Recorder, graph: Graph, node: Node) -> None:
    xs, y = node.attributes.get("xs") or [], node.attributes.get("y")
    zs = node.attributes.get("zs") or []
    if not (_are_names(xs) and _are_names(zs) and _are_names([y])):
        raise ModelError(
            f"Node {node.label!r} is not valid: Gradient needs a name as y, and lists of names as "
            "xs and zs."
        )
    roots = [*xs, *zs]
    known = {*roots, *(name for other in graph.nodes for name in other.outputs)}
    if y not in known or len(roots) != len(node.inputs) or len(node.outputs) > len(xs):
        raise ModelError(
            f"Node {node.label!r} is not valid: Gradient needs a value of the graph as y, an input "
            "for each of xs and zs, and an output for each of xs."
        )
    steps = _between(graph, set(roots), y)
    if any(step.op == OP for step in steps):
        raise ModelError(f"Node {node.label!r} is not valid: its y depends on a later Gradient.")
    # The function is computed afresh, since the node's inputs need not be the values that xs names.
    copies = [recorder.add_call("Identity", [fed]) for fed in node.inputs]
    names = {name: name for step in steps for name in step.reads()}
    names |= dict(zip(roots, copies, strict=True))
    steps = [attrs.evolve(s, outputs=[x + "_" * (x in roots) for x in s.outputs]) for s in steps]
    start = len(recorder.nodes)
    (result,) = recorder.add_graph(Graph(steps, [], [Value(y)]), names)
    forward, seed = recorder.nodes[start:], filled(Traced(recorder, result), 1)
    gradients = backward(recorder, forward, [(result, seed)], copies[: len(xs)])
    for copy, output in zip(copies, node.outputs, strict=False):
        total = gradients[copy] if copy in gradients else filled(Traced(recorder, copy), 0)
        recorder.nodes += [Node("Identity", [total.name], [output], name=node.name)] * bool(output)


def _between(graph: Graph, roots: set[str], goal: str) -> list[Node]:
    needed, found = {goal} - roots, []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            found.append(node)
            needed |= set(node.reads()) - roots
    return found[::-1]
