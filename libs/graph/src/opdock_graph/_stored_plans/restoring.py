"""From the records of a stored plan to a plan that runs. This needs nothing of the planner."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from opdock_core import CPU, Call, NoKernelError, Registry
from opdock_core.planning import Target
from opdock_graph._fusion.programs import Guards, Program, StoredPrograms
from opdock_graph._runtime import node_runners
from opdock_graph._runtime.plan import Plan, picker
from opdock_graph._runtime.region_runners import checked_runner
from opdock_graph._runtime.tasks import Run, Task
from opdock_graph._shapes.facts import Fact
from opdock_graph._stored_plans.records import StoredRegion


@functools.lru_cache(256)
def _bare_target(back_end: Any, threads: int | None, op: str = "") -> Target:
    """Return a target with a little of one plugin's, which is registered under its name."""
    registry = Registry()
    with registry._store._running(back_end.PLUGIN, None, None):
        back_end.register(registry, op)
    return registry.target(CPU, threads=threads)


class Restorer:
    """`back_end` is the device's `plan_store`. Only `whole_target` loads the plugins."""

    def __init__(
        self, back_end: Any, threads: int | None, whole_target: Callable[[], Target]
    ) -> None:
        self._back_end, self._whole_target = back_end, whole_target
        self._target = _bare_target(back_end, threads)

    def plan(self, tasks: Any, inputs: list[str], outputs: list[str], constants: Any) -> Plan:
        unknown = Fact()
        facts = collections.defaultdict(
            lambda: unknown, {name: Fact.of(array) for name, array in constants.items()}
        )
        made = [self._task(*task) for task in tasks]
        plan = Plan(self._target, made, inputs, outputs, facts, is_model=False, fallback=False)
        plan.is_restored = True
        return plan

    def _task(self, node: Any, places: Any, place: Any, step: Any, record: Any) -> Task:
        task = Task(node, places, place, step=step)
        task.run = self._run(task, record)
        return task

    def _run(self, task: Task, record: Sequence[Any]) -> Run:
        match record:
            case "aliases", positions:
                return picker(positions)
            case "sizes", *details:
                return node_runners.computing_sizes(*details)
            case "measure", start, end:
                return node_runners.measuring(task.node, start, end)
            case "shapes", plan, by_content:
                return node_runners.remembering(self.plan(*plan), by_content)
            case "region", region, culprit, outputs:
                return checked_runner(self._region(region), culprit, outputs, self._target)
            case "nodes", graph, culprit, outputs:
                return checked_runner(self._nodes(graph), culprit, outputs, self._target)
            case "node", *details:
                return self._node(task, *details)
        return self._control_flow(task, record)

    def _region(self, region: StoredRegion) -> StoredPrograms:
        programs = [Program(x[0], Guards(*x[1]), *x[2:]) for x in region.programs]
        load = functools.partial(self._back_end.load_program, self._target)
        return StoredPrograms(
            programs, load, self._target, region.host_inputs, region.has_control_flow
        )

    def _nodes(self, graph: Any) -> Callable[..., Any]:
        from opdock_graph._fusion.prepared_nodes import prepared_nodes

        return prepared_nodes(graph, self._target, *self._back_end.native_operators())

    def _control_flow(self, task: Task, record: Sequence[Any]) -> Run:
        from opdock_graph._runtime.control_flow import FusedLoop, control_runner, fused_or_stepwise

        if record[0] == "fused loop":
            form, runs = FusedLoop(*record[1]), [self._run(task, each) for each in record[2:]]
            task.step = form.apart
            return fused_or_stepwise(task, self._target, form, *runs)
        _, op, attributes, count, label, stored, arity = record
        plans = {key: (self.plan(*plan), positions) for key, (plan, positions) in stored.items()}
        task.inner = [plan for plan, _ in plans.values()]
        return control_runner(self._target, op, attributes, count, label, plans, arity)

    def _node(
        self,
        task: Task,
        call: Any,
        expected: Any,
        engines: list[str],
        expanding: Any,
        constants: list[int],
        layouts: list[Any],
    ) -> Run:
        """Where engine NUMPY is known to win, a registry of its kernels alone will do."""
        (op, version), specs, attributes, wanted, (has_numpy, is_alone) = call
        back_end, whole_target, threads = self._back_end, self._whole_target, self._target.threads

        @functools.cache
        def runner(is_bare: bool) -> Run:
            target = _bare_target(back_end, threads, op) if is_bare else whole_target()
            schema = target.snapshot.schema
            made = Call(schema(op, version), tuple(specs), attributes, tuple(wanted), target.device)
            bodies = set() if is_bare else {schema(*each) for each in expanding}
            targets = [attrs.evolve(target, engines=engines)]
            return node_runners.dispatching(task, made, expected, targets, bodies, {*constants})

        def run(inputs: Sequence[Any]) -> Sequence[Any]:
            if has_numpy and (is_alone or node_runners.layout_of(inputs) in layouts):
                try:
                    return runner(True)(inputs)
                except NoKernelError:
                    pass  # The whole registry may have a body, or else a fuller message.
            return runner(False)(inputs)

        return run
