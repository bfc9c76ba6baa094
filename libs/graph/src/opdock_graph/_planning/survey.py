"""Place a model without compiling it, probing its device or copying its weights."""

from collections import Counter
from collections.abc import Mapping, Sequence

import attrs

from opdock_core.planning import Target
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._planning.partition import group_tasks
from opdock_graph._planning.patterns.replacing import Finding
from opdock_graph._planning.placement import Policy
from opdock_graph._planning.planner import live_tasks
from opdock_graph._runtime.tasks import Step, Task
from opdock_graph._shapes.facts import Fact
from opdock_graph._tracing.builder import Builder
from opdock_kernel.classes import frozen


@frozen(eq=False)
class Part:
    """An operator that a step runs: a node of the model, or one in its body."""

    op: str
    #: The node of the model that it comes of.
    node: Node
    #: The parts, and the inputs of the model, whose data it reads.
    sources: Sequence["Part | str"] = attrs.field(repr=False)


@frozen(eq=False)
class SurveyedStep:
    parts: Sequence[Part]
    #: As `Session.placement` has it; None if nothing can run it.
    step: Step | None
    #: The dtype for which nothing can run it, and the reason.
    missing: tuple[str, str] | None


@attrs.define
class Survey:
    #: The nodes of the model, each followed by those of its subgraphs. Some need no step.
    nodes: list[Node] = attrs.Factory(list)
    steps: list[SurveyedStep] = attrs.Factory(list)
    #: What each output comes of, unless it is a constant or arithmetic on shapes.
    outputs: dict[str, Part | str] = attrs.Factory(dict)
    #: The places that patterns match, and nearly match.
    findings: list[Finding] = attrs.Factory(list)


def survey(graph: Graph, target: Target, *, fallback: bool = False) -> Survey:
    """Return what a session would run where, and what it would lack."""
    target.snapshot.device_type(target.device.device_type)
    builder = Builder(target)
    for value in graph.inputs:
        builder.define_input(value)
    sketch = _sketch(graph, target, Policy(fallback=fallback), builder.facts)
    found = Survey()
    origins: dict[str, Part | str] = {value.name: value.name for value in graph.inputs}
    _flatten(sketch, origins, found)
    for value, name in zip(graph.outputs, sketch.outputs, strict=True):
        if name in origins:
            found.outputs[value.name] = origins[name]
    return found


@frozen
class _Sketch:
    """Stands in for a plan while the node that holds it is lowered."""

    #: By a label that no other has.
    nodes: dict[str, Node]
    inputs: list[str]
    tasks: list[Task]
    outputs: list[str]
    output_facts: list[Fact]
    findings: list[Finding]
    #: Copies between devices are not surveyed.
    input_places: tuple[()] = ()
    #: Only a run tells whether a loop is fused.
    body: None = None


def _sketch(graph: Graph, target: Target, policy: Policy, given: Mapping[str, Fact]) -> _Sketch:
    # A task keeps only the label of its node, and ONNX lets nodes share a name.
    uses = Counter(node.label for node in graph.nodes)
    nodes = {
        node.label if uses[node.label] == 1 else f"{node.label} (node {index})": node
        for index, node in enumerate(graph.nodes)
    }
    named = attrs.evolve(graph, nodes=[attrs.evolve(n, name=label) for label, n in nodes.items()])
    tasks, outputs, facts, findings = live_tasks(named, target, policy, given, _sketch)
    results = [Fact(f.dtype, f.shape, f.kind) for f in map(facts.__getitem__, outputs)]
    findings = [attrs.evolve(x, nodes=[nodes.get(n.label, n) for n in x.nodes]) for x in findings]
    return _Sketch(nodes, list(given), tasks, outputs, results, findings)


def _flatten(sketch: _Sketch, origins: dict[str, Part | str], found: Survey) -> None:
    """Add a graph's steps, and record in `origins` the part that writes each value."""
    inner_nodes: dict[Node, list[Node]] = {}
    found.findings += sketch.findings
    for group in group_tasks(sketch.tasks):
        parts = []
        for task in group:
            if task.step and not task.step.ops:
                if (source := origins.get(task.node.inputs[0])) is not None:
                    origins[task.node.outputs[0]] = source
            elif task.step or task.missing:
                read = [origins[name] for name in task.node.inputs if name in origins]
                part = Part(task.node.op, sketch.nodes.get(task.node.label, task.node), read)
                origins.update((name, part) for name in task.node.outputs if name)
                parts.append(part)
        if not parts:
            continue
        first, ops = group[0], tuple(part.op for part in parts)
        step = first.step and attrs.evolve(first.step, ops=ops)
        found.steps.append(SurveyedStep(parts, step, first.missing))
        for inner in first.inner:
            within = Survey(
                inner_nodes.setdefault(parts[0].node, []), found.steps, findings=found.findings
            )
            _flatten(inner, dict.fromkeys(inner.inputs, parts[0]), within)
    for node in sketch.nodes.values():
        found.nodes += [node, *inner_nodes.get(node, ())]
