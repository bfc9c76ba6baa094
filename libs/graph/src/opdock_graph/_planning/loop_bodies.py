"""Find the subgraphs, and the nodes of control flow, that one compiler could take whole."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from opdock_graph._ir.graph import Graph, Node, Value
from opdock_graph._planning.compilers import Compiler
from opdock_graph._planning.loop_idioms import appends_in, as_window, linear_forms
from opdock_graph._runtime.tasks import Task
from opdock_graph._shapes.control_flow import counter_shape
from opdock_graph._shapes.facts import Fact
from opdock_kernel.classes import frozen
from opdock_kernel.scalar_ops import DTYPES


@frozen
class Body:
    """A subgraph that one compiler could take. It takes its own inputs and then its captures."""

    graph: Graph
    #: None if no node needs one.
    compiler: Compiler | None
    plugin: str | None
    ops: tuple[str, ...]
    #: The values that decide shapes, but are not constants or arithmetic on shapes.
    host_inputs: frozenset[str]
    #: From an input to an output, by position: sequences that only gain an item at their end.
    #: In `graph` that output is the item.
    appends: Mapping[int, int]


@frozen
class Whole:
    """A node of control flow that one compiler could take."""

    #: By attribute: a body, and the positions of its captures among the node's inputs.
    bodies: Mapping[str, tuple[Body, Sequence[int]]]
    attributes: Mapping[str, Any]
    compiler: Compiler | None
    plugin: str | None
    ops: tuple[str, ...]
    #: The positions of the inputs that decide shapes or the number of iterations.
    host_inputs: Sequence[int]
    #: The positions, among a Loop's carried values, of sequences that only gain an item. They are
    #: left out of its inputs, and their items are its last scan outputs.
    appended: Sequence[int] = ()


def _is_plain(fact: Fact) -> bool:
    return fact.shape is not None and fact.dtype is not None and fact.dtype.name in DTYPES


def _sole(parts: Sequence[Any]) -> tuple[Compiler | None, str | None] | None:
    """Return the compiler and the plugin that all parts have, where they have any."""
    found = {(part.compiler, part.plugin) for part in parts if part.compiler}
    return None if len(found) > 1 else next(iter(found), (None, None))


def body_of(
    tasks: Sequence[Task], inputs: Sequence[str], outputs: Sequence[str], facts: Mapping[str, Fact]
) -> Body | None:
    """Return a subgraph's tasks as a body, unless one of them must be run by itself."""
    nodes, parts, read_on_host, sizes = [], [], set[str](), set[str]()
    appends, outputs, tasks = appends_in(tasks, inputs, outputs)
    forms = linear_forms([task.node for task in tasks], facts)
    for task in tasks:
        node, whole, step = task.node, task.whole, task.step
        if task.side_effects or not all(_is_plain(facts[x]) for x in node.outputs if x):
            return None
        if "symbols" in node.attributes and step is None:
            node = attrs.evolve(node, op="Sizes")
            sizes.update(node.outputs)
        elif whole and not (whole.appended or whole.attributes.get("counts_iterations")):
            node = attrs.evolve(node, attributes={**whole.attributes, "bodies": whole.bodies})
        elif step and task.compiler and task.compiler.takes_control_flow:
            whole = Whole({}, {}, task.compiler, step.plugin, step.ops, task.host_inputs)
            if window := as_window(node, forms, facts):
                node, whole = window, attrs.evolve(whole, host_inputs=())
        else:
            return None
        nodes.append(node)
        if whole:
            parts.append(whole)
            read_on_host.update(node.inputs[position] for position in whole.host_inputs)
    named = {*outputs, *(name for node in nodes for name in node.inputs if name)}
    named.update(name for position, name in enumerate(inputs) if position not in appends)
    if (owner := _sole(parts)) is None or not all(_is_plain(facts[name]) for name in named):
        return None
    constants = {name: x for name in named if (x := facts[name].constant) is not None}
    graph = Graph(nodes, map(Value, inputs), map(Value, outputs), constants)
    ops = tuple(op for part in parts for op in part.ops)
    return Body(graph, *owner, ops, frozenset(read_on_host - sizes - {"", *constants}), appends)


def whole_of(
    node: Node,
    attributes: Mapping[str, Any],
    facts: Sequence[Fact | None],
    bodies: Mapping[str, tuple[Body, Sequence[int]]],
) -> Whole | None:
    """Return a node as a compiler takes it, if its inputs and its form allow that."""
    if node.op == "SequenceMap" or "directions" in attributes:
        return None
    appended: list[int] = []
    if any(body.appends for body, _ in bodies.values()):
        if node.op != "Loop" or (moved := _with_items_scanned(*bodies["body"])) is None:
            return None
        appended = sorted(position - 2 for position in bodies["body"][0].appends)
        facts = [fact for position, fact in enumerate(facts) if position - 2 not in appended]
        bodies = {"body": moved}
    owner = _sole([body for body, _ in bodies.values()])
    if owner is None or not all(fact is None or _is_plain(fact) for fact in facts):
        return None
    host_inputs = [0] if node.op == "Loop" else []
    for body, positions in bodies.values():
        captured = {
            v.name: n for v, n in zip(body.graph.inputs[::-1], positions[::-1], strict=False)
        }
        if not body.host_inputs <= captured.keys():
            return None
        host_inputs += [captured[name] for name in body.host_inputs]
    own = {key: x for key, x in attributes.items() if key not in bodies}
    if node.op == "Loop":
        own = _loop_form(attributes["body"], *bodies["body"], *facts[:2])
    elif node.op == "Scan":
        body, positions = bodies["body"]
        own["carried"] = len(body.graph.inputs) - len(positions) - own["num_scan_inputs"]
    ops = (node.op, *(op for body, _ in bodies.values() for op in body.ops))
    return Whole(bodies, own, *owner, ops, host_inputs, appended)


def _with_items_scanned(body: Body, positions: Sequence[int]) -> tuple[Body, list[int]] | None:
    """Return a Loop's body with a scan output for each sequence, if each is carried to itself."""
    graph, appends = body.graph, body.appends
    own = len(graph.inputs) - len(positions)
    if not all(2 <= before == after + 1 < own for before, after in appends.items()):
        return None
    inputs = [value for position, value in enumerate(graph.inputs) if position not in appends]
    order = sorted(range(len(graph.outputs)), key=lambda position: position + 1 in appends)
    graph = attrs.evolve(graph, inputs=inputs, outputs=[graph.outputs[n] for n in order])
    return attrs.evolve(body, graph=graph), [position - len(appends) for position in positions]


def _loop_form(
    declared: Graph, body: Body, positions: Sequence[int], limit: Fact | None, first: Fact | None
) -> dict[str, Any]:
    graph = body.graph
    copies = {node.outputs[0]: node.inputs[0] for node in graph.nodes if node.op == "Identity"}
    name = graph.outputs[0].name
    while name in copies:
        name = copies[name]
    stays = name == graph.inputs[1].name or _is_true(graph.constants.get(name))
    is_steady = stays and (first is None or _is_true(first.constant))
    # With no condition given, the loop is a plain count and ignores the body's.
    stops = not is_steady and (first is not None or limit is None)
    carried = len(graph.inputs) - len(positions) - 2
    return {
        "carried": carried,
        "counter_shapes": tuple(map(counter_shape, declared.inputs[:2])),
        "is_steady": is_steady,
        "stops": stops,
        "counts_iterations": stops and len(graph.outputs) > 1 + carried,
    }


def _is_true(array: Any) -> bool:
    return array is not None and array.size == 1 and array.dtype == bool and bool(array)
