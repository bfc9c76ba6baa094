"""Give a Loop or a Scan to a compiler whole, if that compiler won every node of its body.

The region is then one node, whose body may hold more control flow and arithmetic on shapes. Its
nodes have the forms that `_fusion/control_rules.py` describes. Whether its shapes stay the same
from one iteration to the next is known only when it runs, so the stepwise plan is kept too.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from opdock_core import CPU
from opdock_graph._ir.graph import Graph, Node, Value, nodes_in
from opdock_graph._planning.compilers import region_runner
from opdock_graph._planning.loop_bodies import Whole
from opdock_graph._planning.placement import Placer
from opdock_graph._runtime.control_flow import FusedLoop, fused_or_stepwise
from opdock_graph._runtime.tasks import Step, Task

_ENDLESS = np.array((1 << 63) - 1)


@attrs.define(eq=False, repr=False)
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
    tensors = [name for i, name in enumerate(node.inputs) if i - 2 not in whole.appended]
    region, fed = _region(attrs.evolve(node, inputs=tensors), whole, placer)
    run_region, record = region_runner(whole.compiler, region, target, whole.plugin or "")
    form = FusedLoop(
        fed=list(map(node.inputs.index, fed)),
        appended=whole.appended,
        carried=whole.attributes["carried"] if whole.attributes.get("counts_iterations") else None,
        # A window that leaves its axis is a fault to generated code, but Slice only cuts it short.
        may_overrun=any(each.op == "Window" for each in nodes_in(region)),
        fused=Step(whole.ops, target.device, whole.compiler.engine, whole.plugin),
        apart=task.step,
    )
    task.run = fused_or_stepwise(task, target, form, run_region, stepwise)
    task.record = record and ("fused loop", form, record, task.record)


def _region(node: Node, whole: Whole, placer: Placer) -> tuple[Graph, list[str]]:
    """Return a node as a region, and the values that are its inputs."""
    opener, given = _Opener(), [name for name in dict.fromkeys(node.inputs) if name]
    names = {name: opener.name(placer.facts[name].constant) for name in given}
    fed = [name for name in given if placer.facts[name].constant is None]
    inputs = [attrs.evolve(placer.value(name), name=names[name]) for name in fed]
    attributes = {**whole.attributes, "bodies": whole.bodies}
    opened = opener.node(attrs.evolve(node, attributes=attributes), names)
    return Graph(
        [opened], inputs, map(Value, opened.outputs), opener.constants, name=node.label
    ), fed
