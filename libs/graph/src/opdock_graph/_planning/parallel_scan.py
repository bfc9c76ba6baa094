"""A Scan whose iterations do not depend on each other, as its body's nodes on all rows at once.

Converters write the distances of nearest neighbours and of Gaussian processes so. On all rows, an
inner value could be far larger than the result. So this is done only for a chain of elementwise
nodes that ends in at most one reduction, and only if one compiler wins them and so can fuse them.
"""

import contextlib
from collections.abc import Sequence

import attrs
import numpy as np

from opdock_core import Call, OpdockError
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._planning.placement import Placer

_ELEMENTWISE = {"Abs", "Add", "Div", "Mul", "Neg", "Pow", "Sub"}
_REDUCTIONS = {f"Reduce{name}" for name in ("L1", "L2", "Max", "Mean", "Min", "Sum", "SumSquare")}
_LAYOUT = "scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions"


def add_at_once(placer: Placer, call: Call, inputs: Sequence[str]) -> list[str] | None:
    """Add such a Scan and return its results, or add nothing and return None."""
    given, body = call.attributes, call.attributes["body"]
    if "directions" in given or any(any(given[name] or ()) for name in _LAYOUT):
        return None
    if given["num_scan_inputs"] != 1 or not len(body.inputs) == len(body.outputs) == len(inputs):
        return None
    start = len(placer.tasks)
    with contextlib.suppress(OpdockError):
        results = _add_body(placer, body, inputs)
        compilers = {task.compiler for task in placer.tasks[start:] if task.step or task.missing}
        if results is not None and len(compilers) == 1 and None not in compilers:
            return results
    del placer.tasks[start:]
    return None


def _add_body(placer: Placer, body: Graph, inputs: Sequence[str]) -> list[str] | None:
    names = {**placer.scope, **{v.name: name for v, name in zip(body.inputs, inputs, strict=True)}}
    names |= {name: placer.name_of(array) for name, array in body.constants.items()}
    # The body's names for the newest value that has an axis of iterations, and for older ones.
    newest, older, is_reduced = {body.inputs[-1].name}, set[str](), False
    for node in body.nodes:
        reads = [name for name in node.inputs if name]
        if node.op == "Constant" and len(node.outputs) == 1:
            constant = attrs.evolve(node, outputs=[placer.new_name(node.outputs[0])])
            (names[node.outputs[0]],) = placer.add(constant)
            continue
        if node.function or len(node.outputs) != 1 or not reads or not older.isdisjoint(reads):
            return None
        if node.op == "Identity":
            names[node.outputs[0]] = names[reads[0]]
            newest |= set(node.outputs) if reads[0] in newest else set()
            continue
        if newest.isdisjoint(reads):
            return None
        operands, attributes = [names[name] for name in reads], dict(node.attributes)
        if node.op in _ELEMENTWISE:
            operands = _aligned(placer, operands, [name in newest for name in reads])
        elif node.op not in _REDUCTIONS or is_reduced or reads[0] not in newest:
            return None
        elif axes := _shifted_axes(placer, node, operands):
            is_reduced = True
            attributes |= {"axes": axes} if "axes" in attributes else {}
            operands[1:] = [placer.name_of(np.array(axes, np.int64))] * len(operands[1:])
        else:
            return None
        outputs = [placer.new_name(node.outputs[0])]
        moved = attrs.evolve(node, inputs=operands, outputs=outputs, attributes=attributes)
        (names[node.outputs[0]],) = placer.add(moved)
        newest, older = set(node.outputs), older | newest
    *states, scanned = (value.name for value in body.outputs)
    is_unchanged = [names[name] for name in states] == list(inputs[:-1])
    if not is_unchanged or scanned not in newest or not (newest | older).isdisjoint(states):
        return None
    return [*inputs[:-1], names[scanned]]


def _aligned(placer: Placer, operands: list[str], iterates: list[bool]) -> list[str]:
    """Keep the axis of iterations in front of all that broadcasting adds."""
    pairs = list(zip(operands, iterates, strict=True))
    ranks = [len(placer.facts[name].dims) - leads for name, leads in pairs]
    return [
        placer.add_call("Unsqueeze", [name, placer.name_of(1 + np.arange(max(ranks) - rank))])
        if leads and rank < max(ranks)
        else name
        for (name, leads), rank in zip(pairs, ranks, strict=True)
    ]


def _shifted_axes(placer: Placer, node: Node, operands: list[str]) -> list[int] | None:
    """Return a reduction's axes behind that of iterations, if they are constant and valid."""
    given = placer.facts[operands[1]].constant if operands[1:] else node.attributes.get("axes")
    axes = [] if given is None else np.ravel(given).tolist()
    rank = len(placer.facts[operands[0]].dims) - 1
    return [axis % rank + 1 for axis in axes] if all(-rank <= a < rank for a in axes) else None
