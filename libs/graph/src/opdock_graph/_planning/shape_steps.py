"""Merge the little steps of arithmetic on shapes into few, which remember their results."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from opdock_core.planning import Target
from opdock_graph._ir.graph import Node
from opdock_graph._planning.placement import HOST
from opdock_graph._runtime.node_runners import remembering
from opdock_graph._runtime.plan import Plan
from opdock_graph._runtime.tasks import Task
from opdock_graph._shapes.facts import Fact


def merge_shape_steps(
    tasks: Sequence[Task], outputs: Sequence[str], facts: Mapping[str, Fact], target: Target
) -> list[Task]:
    """Return the tasks with one for all the arithmetic on the shapes of the same tasks' results.

    It comes right after the last of those tasks.
    """
    #: For each value, the positions of the other tasks whose results it is or is measured on.
    origins: dict[str, frozenset[int]] = {}
    groups: dict[frozenset[int], list[Task]] = defaultdict(list)
    placed = []
    for position, task in enumerate(tasks):
        if task.step is None and not task.side_effects:
            own = frozenset[int]().union(*(origins.get(name, ()) for name in task.node.inputs))
            groups[own].append(task)
        else:
            own = frozenset([position])
            placed.append((position, 0, task))
        origins.update((name, own) for name in task.node.outputs if name)
    read = {*outputs, *(name for _, _, task in placed for name in task.node.inputs)}
    for own, group in groups.items():
        read.update(name for task in group for name in task.node.inputs if origins.get(name) != own)
    for own, group in groups.items():
        # A group reads only those whose origins are fewer.
        placed.append((max(own, default=-1), 1 + len(own), _merged(group, read, facts, target)))
    return [task for *_, task in sorted(placed, key=lambda row: row[:2])]


def _merged(group: list[Task], read: set[str], facts: Mapping[str, Fact], target: Target) -> Task:
    written = dict.fromkeys(name for task in group for name in task.node.outputs if name)
    #: Whether each input's elements are read, or only its shape.
    given: dict[str, bool] = {}
    for task in group:
        for name, place in zip(task.node.inputs, task.input_devices, strict=True):
            if name and name not in written and facts[name].constant is None:
                given[name] = given.get(name, False) or place is not None
    outputs = [name for name in written if name in read]
    plan = Plan(target, group, list(given), outputs, facts, False, False)
    by_content = [position for position, flag in enumerate(given.values()) if flag]
    places = [HOST if flag else None for flag in given.values()]
    node, record = Node("Shape", given, outputs), ("shapes", plan, by_content)
    return Task(node, places, HOST, remembering(plan, by_content), record=record)
