"""Two ways in which exported loops change a shape in form only: windows, and lists of results."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opdock_graph._ir.graph import Node
from opdock_graph._runtime.tasks import Task
from opdock_graph._shapes.facts import Fact

_COPIES = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


class Linear(NamedTuple):
    """An integer that is another times a factor, plus an offset."""

    root: str
    factor: int = 1
    offset: int = 0


def _is_index(fact: Fact) -> bool:
    return fact.count == 1 and fact.dtype is not None and fact.dtype.name in ("int32", "int64")


def _number(fact: Fact) -> int | None:
    return int(fact.constant.item()) if _is_index(fact) and fact.constant is not None else None


def linear_forms(nodes: Sequence[Node], facts: Mapping[str, Fact]) -> dict[str, Linear]:
    """Return the single integers that are linear in an earlier one."""
    forms: dict[str, Linear] = {}
    for node in nodes:
        read = node.inputs[:1] if node.op in _COPIES else node.inputs
        if node.op not in (*_COPIES, "Add", "Mul", "Sub"):
            continue
        if not all(_is_index(facts[name]) for name in (*read, *node.outputs)):
            continue
        if node.op != "Sub" and _number(facts[read[0]]) is not None:
            read = read[::-1]
        root, factor, offset = form = forms.get(read[0], Linear(read[0]))
        if node.op in _COPIES:
            forms[node.outputs[0]] = form
        elif (n := _number(facts[read[1]])) is not None:
            moved = Linear(root, factor, offset + (n if node.op == "Add" else -n))
            forms[node.outputs[0]] = (
                Linear(root, factor * n, offset * n) if node.op == "Mul" else moved
            )
    return forms


def as_window(node: Node, forms: Mapping[str, Linear], facts: Mapping[str, Fact]) -> Node | None:
    """Return a Slice of one axis as a Window, if its end is a fixed way past its start."""
    if node.op != "Slice" or len(node.inputs) != 5 or not _is_index(facts[node.inputs[1]]):
        return None
    x, starts, ends, axes, steps = node.inputs
    first, last = (forms.get(name, Linear(name)) for name in (starts, ends))
    axis, step = (_number(facts[name]) if name else n for name, n in ((axes, 0), (steps, 1)))
    if first[:2] != last[:2] or last.offset <= first.offset or axis is None or step != 1:
        return None
    attributes = {"axis": axis, "length": last.offset - first.offset}
    return Node("Window", [x, starts], node.outputs, attributes, node.label)


def appends_in(
    tasks: Sequence[Task], inputs: Sequence[str], outputs: Sequence[str]
) -> tuple[dict[int, int], list[str], list[Task]]:
    """Take out each SequenceInsert that only appends to an input, and only gives an output.

    Return the positions of those inputs and outputs, the outputs with the item in place of each
    sequence, and the other tasks.
    """
    uses = Counter([*outputs, *(name for task in tasks for name in task.node.inputs)])
    appends, outputs, others = {}, list(outputs), []
    for task in tasks:
        node, step = task.node, task.step
        is_ours = node.op == "SequenceInsert" and step and step.plugin == "opdock-cpu"
        if is_ours and not any(node.inputs[2:]):
            before, after = node.inputs[0], node.outputs[0]
            if before in inputs and after in outputs and uses[before] == uses[after] == 1:
                appends[inputs.index(before)] = position = outputs.index(after)
                outputs[position] = node.inputs[1]
                continue
        others.append(task)
    return appends, outputs, others
