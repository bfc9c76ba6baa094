"""Give a Loop or a Scan to a compiler whole, if that compiler won every node of its body.

The region is then one node, whose body may hold more control flow and arithmetic on shapes. Its
nodes have the forms that `_fusion/control_rules.py` describes. Whether its shapes stay the same
from one iteration to the next is known only when it runs, so the stepwise plan is kept too.
"""

import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from opdock_core import CPU
from opdock_graph._ir.graph import Graph, Node, Value
from opdock_graph._planning.compilers import Compiler, UnfusibleError, region_runner
from opdock_graph._planning.placement import Placer
from opdock_graph._runtime.plan import picker
from opdock_graph._runtime.tasks import Step, Task
from opdock_graph._shapes.control_flow import counter_shape
from opdock_graph._shapes.facts import Fact
from opdock_kernel.scalar_ops import DTYPES

_ENDLESS = np.array((1 << 63) - 1)


@attrs.frozen
class Body:
    """A subgraph that one compiler could take. It takes its own inputs and then its captures."""

    graph: Graph
    #: None if no node needs one.
    compiler: Compiler | None
    plugin: str | None
    ops: tuple[str, ...]
    #: The values that decide shapes, but are not constants or arithmetic on shapes.
    host_inputs: frozenset[str]


@attrs.frozen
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
    for task in tasks:
        node, whole, step = task.node, task.whole, task.step
        if task.side_effects or not all(_is_plain(facts[x]) for x in node.outputs if x):
            return None
        if "symbols" in node.attributes and step is None:
            node = attrs.evolve(node, op="Sizes")
            sizes.update(node.outputs)
        elif whole and not whole.attributes.get("counts_iterations"):
            node = attrs.evolve(node, attributes={**whole.attributes, "bodies": whole.bodies})
        elif step and task.compiler and task.compiler.takes_control_flow:
            whole = Whole({}, {}, task.compiler, step.plugin, step.ops, task.host_inputs)
        else:
            return None
        nodes.append(node)
        if whole:
            parts.append(whole)
            read_on_host.update(node.inputs[position] for position in whole.host_inputs)
    named = {*inputs, *outputs, *(name for node in nodes for name in node.inputs if name)}
    if (owner := _sole(parts)) is None or not all(_is_plain(facts[name]) for name in named):
        return None
    constants = {name: x for name in named if (x := facts[name].constant) is not None}
    graph = Graph(nodes, map(Value, inputs), map(Value, outputs), constants)
    ops = tuple(op for part in parts for op in part.ops)
    return Body(graph, *owner, ops, frozenset(read_on_host - sizes - {"", *constants}))


def whole_of(
    node: Node,
    attributes: Mapping[str, Any],
    facts: Sequence[Fact | None],
    bodies: Mapping[str, tuple[Body, Sequence[int]]],
) -> Whole | None:
    """Return a node as a compiler takes it, if its inputs and its form allow that."""
    if node.op == "SequenceMap" or "directions" in attributes:
        return None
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
    return Whole(bodies, own, *owner, ops, host_inputs)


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


@attrs.define
class _Opener:
    """Gives each value of nested bodies a name of its own, and their captures the outer names."""

    constants: dict[str, Any] = attrs.Factory(dict)
    _numbers: Iterator[int] = attrs.Factory(itertools.count)

    def name(self, constant: Any = None) -> str:
        name = f"v{next(self._numbers)}"
        if constant is not None:
            self.constants[name] = constant
        return name

    def node(self, node: Node, names: dict[str, str]) -> Node:
        inputs = [name and names[name] for name in node.inputs]
        attributes, count = dict(node.attributes), len(node.outputs)
        for key, (body, positions) in attributes.pop("bodies", {}).items():
            attributes[key] = self._graph(body.graph, [inputs[n] for n in positions])
            count = len(body.graph.outputs) - (node.op == "Loop")
        if node.op == "Loop":
            inputs[0] = inputs[0] or self.name(_ENDLESS)
            count += attributes["counts_iterations"]
        outputs = [self.name() for _ in range(count)]
        names.update(zip(node.outputs, outputs, strict=False))
        return Node(node.op, inputs, outputs, attributes, node.label, node.opset)

    def _graph(self, graph: Graph, captured: Sequence[str]) -> Graph:
        own = [self.name() for _ in graph.inputs[len(captured) :]]
        names = dict(zip((value.name for value in graph.inputs), [*own, *captured], strict=True))
        names |= {name: self.name(array) for name, array in graph.constants.items()}
        nodes = [self.node(node, names) for node in graph.nodes]
        # Each output is then stored once, even if it is an input or the same as another.
        copies = [Node("Identity", [names[value.name]], [self.name()]) for value in graph.outputs]
        return Graph([*nodes, *copies], map(Value, own), [Value(x.outputs[0]) for x in copies])


def fuse(task: Task, whole: Whole, placer: Placer) -> None:
    """Have a task run as one region whenever its shapes allow, and report which way it ran."""
    target, node, stepwise = placer.target, task.node, task.run
    if not (whole.compiler and stepwise) or node.op == "If" or target.device.device_type != CPU:
        return
    opener, given = _Opener(), [name for name in dict.fromkeys(node.inputs) if name]
    names = {name: opener.name(placer.facts[name].constant) for name in given}
    fed = [name for name in given if placer.facts[name].constant is None]
    attributes = {**whole.attributes, "bodies": whole.bodies}
    opened = opener.node(attrs.evolve(node, attributes=attributes), dict(names))
    inputs = [attrs.evolve(placer.value(name), name=names[name]) for name in fed]
    region = Graph([opened], inputs, map(Value, opened.outputs), opener.constants, name=node.label)
    run_region = region_runner(whole.compiler, region, target, whole.plugin or "")
    pick, count = picker(list(map(node.inputs.index, fed))), len(node.outputs)
    trimmed = (
        range(whole.attributes["carried"], count) if attributes.get("counts_iterations") else ()
    )
    fused = Step(whole.ops, target.device, whole.compiler.engine, whole.plugin), ()
    apart = task.step, task.inner
    report = _reporter(task)

    def run(values: Sequence[Any]) -> Sequence[Any]:
        try:
            results = list(run_region([*map(target.place, pick(values))]))
        except UnfusibleError:
            report(*apart)
        else:
            report(*fused)
            for index in trimmed:
                results[index] = results[index][: results[-1]].copy()
            return results[:count]
        return stepwise(values)

    task.run = run


def _reporter(task: Task) -> Callable[..., None]:
    """Return a function that sets what a task reports, and does not keep the task alive."""
    held = weakref.ref(task)

    def report(step: Step, inner: Sequence[Any]) -> None:
        if (alive := held()) is not None:
            alive.step, alive.inner = step, inner

    return report
