"""If, Loop, Scan and SequenceMap: nodes that run graphs, which may capture values around them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from opdock_core import Call, KernelError, NoKernelError, OpdockError, as_dtype
from opdock_core.planning import Target, decide, kernel_error
from opdock_graph._builder import padded
from opdock_graph._facts import Fact
from opdock_graph._graph import Graph, Node
from opdock_graph._loops import RUNNERS, Subgraph
from opdock_graph._lowering import HOST, Lowering, Policy
from opdock_graph._passes.dead_code import remove_dead_code
from opdock_graph._plan import Plan
from opdock_graph._reasoning import Reasoner
from opdock_graph._tasks import Step, Task

ENGINE = "GRAPH"
PlanSubgraph = Callable[[Graph, Target, Policy, Mapping[str, Fact]], Plan]


@attrs.frozen
class Planner:
    """Plans each subgraph once, with the node that holds it."""

    plan_subgraph: PlanSubgraph

    def add(self, lowering: Lowering, node: Node, call: Call) -> Sequence[str] | None:
        """Add a node of control flow; return None for any other."""
        if node.op not in RUNNERS:
            return None
        target, scope = lowering.target, lowering.scope
        winner = decide(attrs.evolve(target, engines=None), call, can_ask=lambda _: False).kernel
        if winner is not None and winner.engine != ENGINE:
            return None
        inputs = padded(node.inputs, call)
        facts = [lowering.facts[name] if name else Fact() for name in inputs]
        if node.op == "If" and facts[0].constant is not None and facts[0].count == 1:
            branch = call.attributes["then_branch" if facts[0].constant.item() else "else_branch"]
            live = remove_dead_code(branch, lowering.has_side_effects)
            return lowering.add_graph(live, dict(scope))
        captured = list(dict.fromkeys(name for g in node.subgraphs() for name in g.captures()))
        around = {name: _unshared(lowering.facts[scope[name]]) for name in captured}
        try:
            plans = self._plan_all(call, target, lowering.policy, facts, around)
        except NoKernelError as error:
            reason = str(error).replace("\n", "\n    ")
            return lowering.add_missing(node, [Fact() for _ in node.outputs], reason)
        # A constant is part of each plan already.
        passed = ["" if around[name].constant is not None else scope[name] for name in captured]
        run = functools.partial(_run, call, node.label, target, plans, len(inputs))
        places = [HOST if call.schema.input(i).host else None for i in range(len(inputs))]
        task = Task(
            attrs.evolve(node, inputs=[*inputs, *passed], attributes={}),
            [*places, *[None] * len(passed)],
            None,
            run,
            Step((node.op,), target.device, ENGINE, "opdock-graph"),
            side_effects=lowering.acts(node),
            inner=[plan for plan, _ in plans.values()],
        )
        lowering.tasks.append(task)
        return lowering.define_outputs(node, _output_facts(call, task.inner, len(node.outputs)))

    def _plan_all(
        self,
        call: Call,
        target: Target,
        policy: Policy,
        facts: Sequence[Fact],
        around: Mapping[str, Fact],
    ) -> dict[str, tuple[Plan, list[int]]]:
        """Return for each subgraph its plan, and the positions in `around` of what it captures."""
        plans, lenient = {}, attrs.evolve(policy, lenient=True)
        for key, graph in call.attributes.items():
            if isinstance(graph, Graph):
                own = dict(
                    zip(
                        (v.name for v in graph.inputs),
                        _input_facts(call, graph, facts),
                        strict=True,
                    )
                )
                captured = graph.captures()
                plan = self.plan_subgraph(
                    graph, target, lenient, own | {n: around[n] for n in captured}
                )
                plans[key] = plan, [list(around).index(name) for name in captured]
        return plans

    def kernel(self, op: str) -> Callable[..., Any]:
        """Return the kernel that serves eager calls, whose subgraphs can capture nothing."""

        def run(*inputs: Any, ctx: Any, **attributes: Any) -> tuple[Any, ...]:
            schema = ctx.target.snapshot.schema(op)
            call = Call(schema, (), attributes, ctx.wanted, ctx.device)
            for graph in attributes.values():
                if isinstance(graph, Graph) and graph.captures():
                    raise ValueError(
                        f"its subgraph reads {graph.captures()}, which it is not given."
                    )
            facts = [Fact(getattr(x, "dtype", None)) for x in inputs]
            plans = self._plan_all(call, ctx.target, Policy(origin="body"), facts, {})
            results = _run(call, op, ctx.target, plans, len(inputs), list(inputs))
            return tuple(ctx.target.place(result) for result in results)

        return run


def _unshared(fact: Fact) -> Fact:
    """Symbols mean nothing in another graph, which gives sizes like these symbols of its own."""
    return attrs.evolve(fact, symbolic=None)


def _input_facts(call: Call, graph: Graph, outer: Sequence[Fact]) -> list[Fact]:
    """Only dtypes are trusted, since a value may change its shape from one turn to the next."""
    facts = [Fact() if value.container else Fact(value.dtype) for value in graph.inputs]
    if call.op == "Loop" and len(facts) >= 2:
        facts[0] = Fact(as_dtype("int64"), ())
    return facts


def _output_facts(call: Call, plans: Sequence[Plan], count: int) -> list[Fact]:
    if call.op == "SequenceMap":
        return [Fact(kind="sequence")] * count
    if call.op != "If":
        facts = plans[0].output_facts[call.op == "Loop" :]
        return [
            *(Fact(f.dtype) if f.kind == "tensor" else Fact() for f in facts),
            *[Fact()] * count,
        ][:count]
    merged = []
    for one, other in zip(*(plan.output_facts for plan in plans), strict=False):
        if (
            one.dtype is None
            or other.dtype is None
            or (one.dtype, one.kind) != (other.dtype, other.kind)
        ):
            merged.append(Fact())
        elif one.shape is None or other.shape is None or len(one.shape) != len(other.shape):
            merged.append(Fact(one.dtype, kind=one.kind))
        else:
            sizes = zip(one.shape, other.shape, strict=True)
            merged.append(
                Fact(one.dtype, tuple(a if a == b else Reasoner().unknown() for a, b in sizes))
            )
    return [*merged, *[Fact()] * count][:count]


def _run(
    call: Call,
    label: str,
    target: Target,
    plans: Mapping[str, tuple[Plan, list[int]]],
    arity: int,
    values: list[Any],
) -> Sequence[Any]:
    attributes = dict(call.attributes)
    for key, (plan, positions) in plans.items():
        attributes[key] = Subgraph(attributes[key], plan, [values[arity + i] for i in positions])
    try:
        results = RUNNERS[call.op](target, *values[:arity], **attributes)
    except OpdockError:
        raise
    except (ValueError, IndexError) as error:
        raise kernel_error(f"{call.op} in node {label!r}", error) from error
    if len(results) < len(call.wanted):
        raise KernelError(f"{call.op} in node {label!r} has more outputs than its subgraph gives.")
    return results[: len(call.wanted)]
