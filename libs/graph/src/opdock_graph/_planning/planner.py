"""From a graph, or a body, to a plan."""

import functools
import types
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, cast

import attrs
import numpy as np

from opdock_core import CPU, ArgumentError, Call, KernelError, NoKernelError, Schema
from opdock_core.planning import Body, BodyPlan, Decision, Target, kernel_error
from opdock_graph._gradients.expansion import expand_gradients
from opdock_graph._ir.graph import Graph
from opdock_graph._ir.limits import explain_exhaustion
from opdock_graph._passes.dead_code import remove_dead_code
from opdock_graph._planning import subgraphs
from opdock_graph._planning.cse import eliminate_common_subexpressions
from opdock_graph._planning.loop_bodies import body_of
from opdock_graph._planning.narrow_weights import fold_strays
from opdock_graph._planning.partition import compile_regions
from opdock_graph._planning.patterns.seeking import sought_ops
from opdock_graph._planning.placement import Placer, Policy
from opdock_graph._planning.shape_steps import merge_shape_steps
from opdock_graph._runtime.node_runners import compute_sizes
from opdock_graph._runtime.plan import Plan
from opdock_graph._runtime.tasks import Task
from opdock_graph._shapes.control_flow import without_content
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules import SHAPES
from opdock_graph._sizes import Symbol, symbols_in
from opdock_graph._tracing.builder import fact_of
from opdock_graph._tracing.stepwise import CallByCall

if TYPE_CHECKING:
    from opdock_graph._planning.patterns.replacing import Finding

_MAX_PLANS = 32


@explain_exhaustion()
def plan_graph(graph: Graph, target: Target, policy: Policy) -> Plan:
    """Plan a whole model, or say in one error all that it lacks."""
    placer = _placer(target, policy)
    for value in graph.inputs:
        placer.define_input(value)
    return _finish(placer, *_add(placer, graph, [value.name for value in graph.inputs]))


def plan_subgraph(graph: Graph, target: Target, policy: Policy, given: Mapping[str, Fact]) -> Plan:
    """Plan a graph that takes its own inputs and then what it captures, as `given` says."""
    placer = _placer(target, policy)
    for name, fact in given.items():
        placer.define(name, fact)
    return _finish(placer, *_add(placer, graph, list(given)))


def plan_body(target: Target, body: Body, call: Call, expanding: Set[Schema]) -> BodyPlan:
    """Plan an eager call of a body, so that its nodes can be fused."""
    if (plan := _plan_body(target, body, call, expanding, {})) is not None:
        return plan
    stepwise = CallByCall(target, expanding).plan(body, call)
    host_inputs = {i: x for i, x in enumerate(call.inputs) if x and call.schema.input(i).host}
    if not host_inputs or any(x.dtype is None or x.dtype.hasobject for x in host_inputs.values()):
        return stepwise

    @functools.lru_cache(maxsize=_MAX_PLANS)
    def for_contents(*contents: bytes) -> BodyPlan:
        """Return the plan of a body for the contents of its host inputs.

        A body that depends on axes or the like gets them as constants.
        """
        constants = {
            position: np.frombuffer(content, spec.dtype).reshape(cast(Any, spec.shape))
            for (position, spec), content in zip(host_inputs.items(), contents, strict=True)
        }
        return _plan_body(target, body, call, expanding, constants) or stepwise

    return lambda inputs: for_contents(*(inputs[position].tobytes() for position in host_inputs))(
        inputs
    )


class _ShapeError(KernelError, ArgumentError):
    """A call's shapes do not fit its body. That is a bad argument, which a kernel would report."""


def obstacle(decision: Decision) -> NoKernelError | None:
    """Say what would stop a body that has won a call. This probes and compiles nothing."""
    assert decision.body is not None
    placer, call = _placer(decision.target, Policy(origin="body"), _unplanned), decision.call
    try:
        _, results = _place_body(placer, decision.body, call, {call.schema}, {})
        _refuse_missing(_live(placer.tasks, results or []), placer)
    except NoKernelError as error:
        return error
    return None


def _unplanned(graph: Graph, target: Target, policy: Policy, given: Mapping[str, Fact]) -> Any:
    placer = _placer(target, policy, _unplanned)
    for name, fact in given.items():
        placer.define(name, fact)
    _, outputs = _add(placer, graph, list(given))
    _refuse_missing(_live(placer.tasks, outputs), placer)
    facts = [without_content(placer.facts[name]) for name in outputs]
    return types.SimpleNamespace(output_facts=facts, input_places=(), body=None)


def _place_body(
    placer: Placer, body: Body, call: Call, expanding: Set[Schema], constants: Mapping[int, Any]
) -> tuple[list[str], list[str] | None]:
    placer.expanding = frozenset(expanding)
    names = [f"input_{index}" for index in range(len(call.inputs))]
    for name, spec in zip(names, call.inputs, strict=True):
        placer.define(name, Fact() if spec is None else fact_of(spec))
    present = [name if spec else "" for name, spec in zip(names, call.inputs, strict=True)]
    for position, array in constants.items():
        present[position] = placer.name_of(array)
    if call.op in SHAPES and body.plugin == "opdock-graph":
        # In a model, the shape rule has refused such a call before its body is reached.
        try:
            placer.infer(call, present)
        except ValueError as error:
            raise _ShapeError(str(kernel_error(str(call), error))) from None
    return names, placer.try_body(body, call, present)


def _plan_body(
    target: Target, body: Body, call: Call, expanding: Set[Schema], constants: Mapping[int, Any]
) -> BodyPlan | None:
    placer = _placer(target, Policy(origin="body"))
    names, results = _place_body(placer, body, call, expanding, constants)
    if results is None:
        return None
    plan = _finish(placer, names, [name for name in results if name])
    weights = plan.weights()

    def run(inputs: Sequence[Any]) -> Sequence[Any]:
        values = [target.place(value) for value in plan(inputs)]
        values = target.detach(values, weights) if weights else values
        return [values.pop(0) if name else None for name in results]

    return run


@explain_exhaustion()
def infer_outputs(
    graph: Graph, target: Target
) -> tuple[list[Fact], Mapping[Symbol, tuple[str, int]]]:
    """Return what planning would know of the outputs, and the axis that each symbol stands for."""
    placer = _placer(target, Policy(origin="body", lenient=True))
    for value in graph.inputs:
        placer.define_input(value)
    _, outputs = _add(placer, graph, [value.name for value in graph.inputs])
    return [placer.facts[name] for name in outputs], placer.sources


def live_tasks(
    graph: Graph, target: Target, policy: Policy, given: Mapping[str, Fact], plan_inner: Any
) -> tuple[list[Task], list[str], Mapping[str, Fact], list["Finding"]]:
    """Stop short of a plan: return its tasks, missing ones too, its outputs, facts and matches."""
    placer = _placer(target, policy, plan_inner)
    for name, fact in given.items():
        placer.define(name, fact)
    tasks, outputs = _with_sizes(placer, _add(placer, graph, list(given))[1])
    return (
        eliminate_common_subexpressions(_live(tasks, outputs), outputs, placer.facts),
        outputs,
        placer.facts,
        placer.findings() if hasattr(placer, "findings") else [],
    )


def _placer(target: Target, policy: Policy, plan_inner: Any = plan_subgraph) -> Placer:
    add = subgraphs.Planner(plan_inner).add
    if policy.origin != "graph" or not sought_ops(target):
        return Placer(target, policy, add)
    from opdock_graph._planning.patterns.replacing import MatchingPlacer

    return MatchingPlacer(target, policy, add)


def _add(placer: Placer, graph: Graph, inputs: list[str]) -> tuple[list[str], list[str]]:
    live = remove_dead_code(
        expand_gradients(graph, placer.target, placer.facts), placer.has_side_effects
    )
    return inputs, placer.add_graph(live, {name: name for name in inputs})


def _finish(placer: Placer, inputs: list[str], outputs: list[str]) -> Plan:
    tasks, outputs = _with_sizes(placer, outputs)
    tasks = _live(tasks, outputs)
    _refuse_missing(tasks, placer)
    tasks = eliminate_common_subexpressions(tasks, outputs, placer.facts)
    tasks = fold_strays(tasks, outputs, placer.facts)
    body = body_of(tasks, inputs, outputs, placer.facts) if placer.policy.lenient else None
    for task in tasks:
        task.whole = None  # It holds weights.
    tasks = compile_regions(tasks, outputs, placer)
    tasks = merge_shape_steps(tasks, outputs, placer.facts, placer.target)
    is_model, fallback = placer.policy.origin == "graph", placer.policy.fallback
    plan = Plan(placer.target, tasks, inputs, outputs, placer.facts, is_model, fallback)
    plan.body = body
    return plan


def _with_sizes(placer: Placer, outputs: list[str]) -> tuple[list[Task], list[str]]:
    """Add tasks for the distinct results of arithmetic on shapes that something reads.

    One task gives all that come of the inputs' shapes, since each layer's build on the last's.
    """
    tasks: list[Task] = []
    made: dict[Hashable, str] = {}
    early: dict[str, Fact] = {}
    inner = {name for task in placer.tasks for name in task.node.outputs}

    def computed(name: str) -> str:
        fact = placer.facts.get(name)
        if fact is None or fact.symbolic is None:
            return name
        key = fact.dtype, fact.shape, *fact.symbolic.flat
        if key not in made:
            made[key] = name
            if inner.isdisjoint(placer.sources[s][0] for s in symbols_in(fact.symbolic.flat)):
                early[name] = fact
            else:
                tasks.append(compute_sizes({name: fact}, placer.sources))
        return made[key]

    for task in placer.tasks:
        if (inputs := tuple(map(computed, task.node.inputs))) != task.node.inputs:
            task.node = attrs.evolve(task.node, inputs=inputs)
        tasks.append(task)
    outputs = list(map(computed, outputs))
    return [compute_sizes(early, placer.sources), *tasks] if early else tasks, outputs


def _live(tasks: list[Task], outputs: list[str]) -> list[Task]:
    needed, kept = set(outputs), []
    for task in reversed(tasks):
        if task.side_effects or not needed.isdisjoint(task.node.outputs):
            kept.append(task)
            needed.update(filter(None, task.node.inputs))
    return kept[::-1]


def _refuse_missing(tasks: list[Task], placer: Placer) -> None:
    missing = [(task.node.op, *task.missing, task.node.label) for task in tasks if task.missing]
    if not missing:
        return
    target = placer.target
    example = {row[:3]: row[3] for row in reversed(missing)}
    named = "" if target.engines == ("DEFAULT",) else f" with engine {','.join(target.engines)}"
    lines = []
    for (op, dtype, reason), count in Counter(row[:3] for row in missing).items():
        nodes = "1 node," if count == 1 else f"{count} nodes, such as"
        where = f"{nodes} {example[op, dtype, reason]!r}"
        lines.append(f"  {op}{f' on {dtype}' if dtype else ''} ({where}): {reason}")
    remedies = {"plugin": "Install a plugin that has them, or register them."}
    if named:
        remedies["engine"] = f'Or pass engine="{",".join(target.engines)},DEFAULT".'
    if target.device.device_type != CPU and not placer.policy.fallback:
        remedies["fallback"] = "Or pass fallback=True to a Session, to run them on the CPU."
    raise NoKernelError(f"These operators cannot run on {target.device}{named}:").having(
        reasons=lines,
        remedies=remedies,
        plugin_failures=target.snapshot.plugin_failures(),
    )
