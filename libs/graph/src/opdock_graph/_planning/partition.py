"""Group the nodes that one compiler won into regions, without making a cycle."""

from collections import defaultdict
from collections.abc import Sequence

import attrs

from opdock_core import DeviceOption
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._planning.compilers import region_runner
from opdock_graph._runtime.plan import Plan
from opdock_graph._runtime.tasks import Task
from opdock_graph._tracing.builder import Builder


def compile_regions(tasks: Sequence[Task], outputs: Sequence[str], builder: Builder) -> list[Task]:
    """Return the tasks in a new order, with one in place of each region's nodes."""
    groups = group_tasks(tasks)
    group_of = {name: i for i, group in enumerate(groups) for t in group for name in t.node.outputs}
    visible = set(outputs)
    for key, group in enumerate(groups):
        visible.update(name for t in group for name in t.node.inputs if group_of.get(name) != key)
    return [g[0] if g[0].compiler is None else _region_task(g, visible, builder) for g in groups]


def group_tasks(tasks: Sequence[Task]) -> list[list[Task]]:
    """Return the tasks of each region, and each other task alone, in an order that can run."""
    depths = _depths(tasks)
    groups: dict[tuple[int, object, object], list[Task]] = defaultdict(list)
    for task in tasks:
        groups[depths[task], task.compiler, task.compiler and task.output_device].append(task)
    ordered = []
    for (_, compiler, _), group in sorted(groups.items(), key=lambda item: -item[0][0]):
        ordered += [[task] for task in group] if compiler is None else [group]
    return _merge_last(ordered)


def _merge_last(groups: list[list[Task]]) -> list[list[Task]]:
    """Join the last region to an earlier one of its compiler, if it needs nothing from between.

    What only leads to an output has no reader to stay beside, as a classifier's labels have not.
    """
    regions = [at for at, group in enumerate(groups) if group[0].compiler is not None]
    if not regions:
        return groups
    last = groups[regions[-1]]
    earlier = [at for at in regions[:-1] if _adjoins(groups[at][0], last[0], last[0].output_device)]
    if not earlier or any(task.side_effects for task in last):
        return groups
    first, between = groups[earlier[-1]], groups[earlier[-1] + 1 : regions[-1]]
    inside = {name for task in first for name in task.node.outputs}
    late = {name for group in between for task in group for name in task.node.outputs if name}
    for task in last:
        on_host = (task.node.inputs[position] for position in task.host_inputs)
        if not late.isdisjoint(task.node.inputs) or not inside.isdisjoint(on_host):
            return groups
    return [[*first, *last] if group is first else group for group in groups if group is not last]


def _depths(tasks: Sequence[Task]) -> dict[Task, int]:
    """Count the changes of engine between each task and the end of the graph.

    A task is one deeper than any reader in another group, so no path leaves a group and comes
    back. Counting from the end puts each node as late as it can be, beside its readers.
    """
    readers: dict[str, list[tuple[Task, DeviceOption | None]]] = defaultdict(list)
    depths: dict[Task, int] = {}
    next_to_act = None
    for task in reversed(tasks):
        later = [reader for name in task.node.outputs if name for reader in readers[name]]
        if task.side_effects:
            later += [(next_to_act, task.output_device)] if next_to_act else []
            next_to_act = task
        depths[task] = max(
            (depths[reader] + (not _adjoins(task, reader, place)) for reader, place in later),
            default=0,
        )
        for position, name in enumerate(task.node.inputs):
            # The host inputs of a node have to be known when its region starts.
            on_host = position in task.host_inputs
            readers[name].append((task, None if on_host else task.input_devices[position]))
    return depths


def _adjoins(task: Task, reader: Task, place: DeviceOption | None) -> bool:
    if task.compiler is None or reader.compiler is None:
        return task.compiler is reader.compiler
    return task.compiler is reader.compiler and place == task.output_device == reader.output_device


def _listed_ops(group: Sequence[Task]) -> tuple[str, ...]:
    return tuple(op for task in group if task.step for op in task.step.ops)


def _region_task(group: list[Task], visible: set[str], builder: Builder) -> Task:
    first = group[0]
    written = [name for task in group for name in task.node.outputs if name]
    inner, constants = set(written), {}
    #: A value that is needed both on the device and on the host comes in twice, under two names.
    inputs: dict[tuple[str, DeviceOption | None], str] = {}
    spelled: set[str] = set()

    def local(name: str, place: DeviceOption | None) -> str:
        if name and builder.facts[name].constant is not None:
            constants[name] = builder.facts[name].constant
        elif name and name not in inner:
            if (name, place) not in inputs:
                inputs[name, place] = builder.new_name(name) if name in spelled else name
                spelled.add(name)
            return inputs[name, place]
        return name

    nodes = [attrs.evolve(t.node, inputs=map(local, t.node.inputs, t.input_devices)) for t in group]
    outputs = [name for name in written if name in visible]
    region = Graph(
        nodes,
        [attrs.evolve(builder.value(name), name=alias) for (name, _), alias in inputs.items()],
        map(builder.value, outputs),
        constants,
        name=first.node.label,
    )
    step = first.step and attrs.evolve(first.step, ops=_listed_ops(group))
    target = attrs.evolve(builder.target, device=first.output_device or builder.target.device)
    run, record = region_runner(first.compiler, region, target, step.plugin or "" if step else "")
    node = Node("region", [name for name, _ in inputs], outputs, name=region.name)
    side_effects = any(task.side_effects for task in group)
    if isinstance(run, Plan):
        step = step and attrs.evolve(step, ops=())
        return Task(
            node, [None] * len(inputs), None, run, step, side_effects=side_effects, inner=[run]
        )
    return Task(
        node,
        [place for _, place in inputs],
        first.output_device,
        run,
        step,
        side_effects=side_effects,
        record=record,
    )
