"""If, Loop, Scan and SequenceMap: nodes that run graphs, which may capture values around them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from opdock_core import Call, DeviceOption, NoKernelError
from opdock_core.planning import Target, decide, spec_of
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._passes.dead_code import remove_dead_code
from opdock_graph._planning.fused_loops import fuse
from opdock_graph._planning.loop_bodies import whole_of
from opdock_graph._planning.parallel_scan import add_at_once
from opdock_graph._planning.placement import HOST, Placer, Policy
from opdock_graph._runtime.control_flow import control_runner
from opdock_graph._runtime.plan import Plan
from opdock_graph._runtime.subgraph_runners import RUNNERS
from opdock_graph._runtime.tasks import Step, Task
from opdock_graph._shapes.control_flow import CONTROL_FLOW_RULES, check_counts, without_content
from opdock_graph._shapes.facts import Fact
from opdock_graph._tracing.builder import fact_of, padded
from opdock_kernel.classes import frozen

ENGINE = "GRAPH"
PlanSubgraph = Callable[[Graph, Target, Policy, Mapping[str, Fact]], Plan]


@frozen
class Planner:
    """Plans each subgraph once, with the node that holds it."""

    plan_subgraph: PlanSubgraph

    def add(self, placer: Placer, node: Node, call: Call) -> Sequence[str] | None:
        """Add a node of control flow; return None for any other."""
        if node.op not in RUNNERS:
            return None
        target, scope = placer.target, placer.scope
        winner = decide(attrs.evolve(target, engines=None), call, can_ask=lambda _: False).kernel
        if winner is not None and winner.engine != ENGINE:
            return None
        inputs = padded(node.inputs, call)
        facts = [placer.facts[name] if name else Fact() for name in inputs]
        check_counts(call, len(inputs))
        if node.op == "If" and facts[0].constant is not None and facts[0].count == 1:
            branch = call.attributes["then_branch" if facts[0].constant.item() else "else_branch"]
            live = remove_dead_code(branch, placer.has_side_effects)
            return placer.add_graph(live, dict(scope))
        if node.op == "Scan" and (results := add_at_once(placer, call, inputs)) is not None:
            return results
        captured = dict.fromkeys(name for g in node.subgraphs() for name in g.captures())
        around = {name: placer.facts[scope[name]] for name in captured}
        try:
            plans, outputs = self._plan_all(call, target, placer.policy, facts, around)
        except NoKernelError as error:
            reason = "\n".join([error.problem, *error.reasons]).replace("\n", "\n    ")
            return placer.add_missing(node, [Fact() for _ in node.outputs], reason)
        passed = [scope[name] for name, fact in around.items() if fact.constant is None]
        details = call.op, call.attributes, len(call.wanted), node.label, plans, len(inputs)
        input_devices = [HOST if call.schema.input(i).host else None for i in range(len(inputs))]
        task = Task(
            attrs.evolve(node, inputs=[*inputs, *passed], attributes={}),
            [*input_devices, *_places_of_captures(plans, len(passed))],
            None,
            control_runner(target, *details),
            Step((node.op,), target.device, ENGINE, "opdock-graph"),
            side_effects=placer.node_has_side_effects(node),
            inner=[plan for plan, _ in plans.values()],
            record=("control", *details),
        )
        _offer_whole(task, call, plans, placer)
        placer.tasks.append(task)
        return placer.define_outputs(node, outputs[: len(node.outputs)])

    def _plan_all(
        self,
        call: Call,
        target: Target,
        policy: Policy,
        facts: Sequence[Fact],
        around: Mapping[str, Fact],
    ) -> tuple[dict[str, tuple[Plan, list[int]]], list[Fact]]:
        """Return the plans, and what is known of the node's outputs.

        With each plan go the positions of what it captures, among those that are not constants.
        """
        plans, lenient = {}, attrs.evolve(policy, lenient=True)
        passed = [name for name, fact in around.items() if fact.constant is None]

        def plan(key: str, own: Sequence[Fact]) -> Sequence[Fact]:
            graph = call.attributes[key]
            captured = graph.captures()
            fixed = {name: around[name].constant for name in captured if name not in passed}
            given = dict(zip((value.name for value in graph.inputs), own, strict=True))
            given |= {name: without_content(around[name]) for name in captured if name in passed}
            closed = attrs.evolve(graph, constants={**fixed, **graph.constants})
            made = self.plan_subgraph(closed, target, lenient, given)
            plans[key] = made, [passed.index(name) for name in captured if name in passed]
            return made.output_facts

        return plans, CONTROL_FLOW_RULES[call.op](call, plan, list(map(without_content, facts)))

    def kernel(self, op: str, opset: int | None = None) -> Callable[..., Any]:
        """Return the kernel that serves eager calls, whose subgraphs can capture nothing."""

        def run(*inputs: Any, ctx: Any, **attributes: Any) -> tuple[Any, ...]:
            schema = ctx.target.snapshot.schema(op, opset)
            call = Call(schema, (), attributes, ctx.wanted, ctx.device)
            check_counts(call, len(inputs))
            for graph in attributes.values():
                if isinstance(graph, Graph) and graph.captures():
                    raise ValueError(
                        f"its subgraph reads {graph.captures()}, which it is not given."
                    )
            facts = [Fact() if x is None else fact_of(x) for x in map(spec_of, inputs)]
            plans, _ = self._plan_all(call, ctx.target, Policy(origin="body"), facts, {})
            run = control_runner(
                ctx.target, op, attributes, len(ctx.wanted), op, plans, len(inputs)
            )
            results = run(list(inputs))
            return tuple(ctx.target.place(result) for result in results)

        return run


def _offer_whole(
    task: Task, call: Call, plans: Mapping[str, tuple[Plan, list[int]]], placer: Placer
) -> None:
    """Let one compiler take a node with its subgraphs, where it won all their nodes."""
    bodies = {}
    for key, (plan, positions) in plans.items():
        if plan.body is not None:
            bodies[key], plan.body = (plan.body, [len(call.inputs) + n for n in positions]), None
    if len(bodies) == len(plans):
        facts = [placer.facts[name] if name else None for name in task.node.inputs]
        if whole := whole_of(task.node, call.attributes, facts, bodies):
            task.whole = whole
            fuse(task, whole, placer)


def _places_of_captures(
    plans: Mapping[str, tuple[Plan, list[int]]], count: int
) -> list[DeviceOption | None]:
    """Return the device that each captured value is wanted on.

    A value that the subgraphs read on one device goes there once, rather than in each iteration.
    """
    wanted: list[set[DeviceOption | None]] = [set() for _ in range(count)]
    for plan, positions in plans.values():
        for position, input_devices in zip(positions[::-1], plan.input_places[::-1], strict=False):
            wanted[position] |= input_devices
    return [input_devices.pop() if len(input_devices) == 1 else None for input_devices in wanted]
