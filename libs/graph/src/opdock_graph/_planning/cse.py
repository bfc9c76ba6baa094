"""Compute once what a graph computes several times, as exported graphs often do."""

from collections.abc import Hashable, Mapping, Sequence

import attrs

from opdock_core.planning import attributes_key, newest_opset
from opdock_graph._ir.op_names import RANDOM
from opdock_graph._runtime.tasks import Task
from opdock_graph._shapes.facts import MAX_ELEMENTS, Fact


def eliminate_common_subexpressions(
    tasks: Sequence[Task], outputs: Sequence[str], facts: Mapping[str, Fact]
) -> list[Task]:
    """Drop each task that repeats an earlier one, unless it gives an output of the graph."""
    first: dict[Hashable, Task] = {}
    renamed: dict[str, str] = {}
    kept, returned = [], set(outputs)

    def identity(name: str) -> Hashable:
        constant = facts[name].constant if name else None
        if constant is None or constant.size > MAX_ELEMENTS or constant.dtype.hasobject:
            return name
        return constant.dtype, constant.shape, constant.tobytes()

    for task in tasks:
        if not renamed.keys().isdisjoint(task.node.inputs):
            inputs = [renamed.get(name, name) for name in task.node.inputs]
            task.node = attrs.evolve(task.node, inputs=inputs)
        node, earlier = task.node, task
        if _is_pure(task) and returned.isdisjoint(node.outputs):
            wanted, attributes = tuple(map(bool, node.outputs)), attributes_key(node.attributes)
            key = (
                node.op,
                node.opset,
                task.output_device,
                wanted,
                attributes,
                *map(identity, node.inputs),
            )
            earlier = first.setdefault(key, task)
        if earlier is task:
            kept.append(task)
        else:
            renamed.update(zip(node.outputs, earlier.node.outputs, strict=True))
    return kept


def _is_pure(task: Task) -> bool:
    """Whether a node is a pure function of its inputs.

    Only of a standard operator is it known that the same inputs give the same outputs.
    """
    node = task.node
    is_standard = node.opset is not None and newest_opset(node.op.rpartition(".")[0]) is not None
    return is_standard and not (
        task.side_effects or node.op in RANDOM or task.inner or any(node.subgraphs())
    )
