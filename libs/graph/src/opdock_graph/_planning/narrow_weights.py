"""Leave the Cast or DequantizeLinear that widens a weight to a compiler that reads it narrow.

Constant folding passes over such a node if only matmuls and convolutions read its result. Should
one of those end up outside the node's region, it is folded after all.
"""

from collections.abc import MutableMapping, Sequence
from typing import Any

from opdock_core import dtype_code
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._planning.partition import group_tasks
from opdock_graph._runtime.tasks import Task
from opdock_graph._shapes.facts import Fact

#: The operators whose second input is a matrix of weights.
MULTIPLYING = ("Conv", "Gemm", "MatMul")
WIDENING = ("Cast", "DequantizeLinear")


def only_multiplied(graph: Graph) -> set[str]:
    """Return the values that are read as the weights of `MULTIPLYING`, and in no other way."""
    weights, others = set(), {value.name for value in graph.outputs}
    for node in graph.nodes:
        reads = node.reads()
        if node.op in MULTIPLYING and node.function is None and len(reads) > 1:
            weights.add(reads.pop(1))
        others.update(reads)
    return weights - others


def widens(node: Node, inputs: Sequence[Any]) -> bool:
    """Whether a node makes float32 of halves or 8-bit codes. `inputs` has None for no constant."""
    given = [x for name, x in zip(node.inputs, inputs, strict=False) if name]
    if node.op not in WIDENING or any(x is None for x in given):
        return False
    weights, *others = given
    if weights.ndim < 2 or not weights.size:
        return False
    if node.op == "Cast":
        is_half = weights.dtype.name in ("float16", "bfloat16")
        return is_half and node.attributes["to"] == dtype_code("float32")
    axis = node.attributes["axis"]
    shapes = [(), (1,), *[weights.shape[axis:][:1]] * (-weights.ndim <= axis < weights.ndim)]
    return weights.dtype.name in ("int8", "uint8") and all(x.shape in shapes for x in others)


def fold_strays(
    tasks: list[Task], outputs: Sequence[str], facts: MutableMapping[str, Fact]
) -> list[Task]:
    """Fold each task that was passed over, if its result would have to leave its region."""
    passed = {task.node.outputs[0]: task for task in tasks if task.fold}
    if not passed:
        return tasks
    leaving = set(outputs)
    for group in group_tasks(tasks):
        made = {task.node.outputs[0] for task in group if task.fold}
        leaving.update(name for task in group for name in task.node.inputs if name not in made)
    folded = set()
    for name, task in passed.items():
        if name in leaving and task.fold and (results := task.fold()):
            facts[name] = results[0]
            folded.add(task)
        # The function holds the whole plan in the making.
        task.fold = None
    return [task for task in tasks if task not in folded]
