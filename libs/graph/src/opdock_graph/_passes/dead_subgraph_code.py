"""Drop dead code inside If, Loop and Scan too, with their outputs that nothing reads.

Needs sorted nodes. Leaves the graph's own inputs and outputs, and every node with side effects.
"""

from collections.abc import Callable, Sequence, Set
from typing import Any, TypeAlias, TypeVar

import attrs

from opdock_graph._ir.graph import Graph, Node, needed_names
from opdock_graph._passes.dead_code import remove_dead_code

_Item = TypeVar("_Item")
_Clean: TypeAlias = Callable[[Graph], Graph]


def remove_all_dead_code(graph: Graph, has_side_effects: Callable[[str], bool]) -> Graph:
    def clean(graph: Graph) -> Graph:
        return remove_dead_code(graph, has_side_effects, trim)

    def trim(node: Node, needed: Set[str]) -> Node:
        graphs = {k: v for k, v in node.attributes.items() if isinstance(v, Graph)}
        if not graphs:
            return node
        # A node that stays for its side effects alone must still have an output.
        wanted = {i for i, name in enumerate(node.outputs) if name in needed} or {0}
        if all(len(g.outputs) == len(node.outputs) + (node.op == "Loop") for g in graphs.values()):
            if node.op == "If":
                branches = {key: clean(_returning(g, wanted)) for key, g in graphs.items()}
                return _changed(node, node.inputs, wanted, branches)
            # The first forms of Loop and Scan have other rules for their inputs.
            if node.op in _LOOPS and "body" in graphs and (node.opset or 11) >= 11:
                if len(graphs["body"].inputs) == len(node.inputs):
                    return _LOOPS[node.op](node, wanted, clean)
        cleaned = {key: clean(inner) for key, inner in graphs.items()}
        return attrs.evolve(node, attributes={**node.attributes, **cleaned})

    return clean(graph)


def _at(items: Sequence[_Item], positions: Set[int]) -> list[_Item]:
    return [item for position, item in enumerate(items) if position in positions]


def _returning(graph: Graph, positions: Set[int]) -> Graph:
    return attrs.evolve(graph, outputs=_at(graph.outputs, positions))


def _changed(node: Node, inputs: Sequence[str], kept: Set[int], changes: dict[str, Any]) -> Node:
    attributes = {**node.attributes, **changes}
    return attrs.evolve(node, inputs=inputs, outputs=_at(node.outputs, kept), attributes=attributes)


def _settled(
    body: Graph, outputs: set[int], carried: dict[int, int], clean: _Clean
) -> tuple[Graph, set[int], set[int]]:
    """Return the live body, with the positions of the inputs and the outputs that it keeps.

    `carried` maps an input to the output that feeds it in the next iteration. Both stay, or go.
    """
    while True:
        live = clean(_returning(body, outputs))
        read = needed_names(live)
        inputs = {i for i, value in enumerate(body.inputs) if value.name in read}
        fed = {carried[i] for i in inputs if i in carried}
        if fed <= outputs:
            return live, inputs | {i for i, j in carried.items() if j in outputs}, outputs
        outputs = outputs | fed


def _loop(node: Node, wanted: set[int], clean: _Clean) -> Node:
    body = node.attributes["body"]
    carried = {i: i - 1 for i in range(2, len(node.inputs))}
    live, inputs, outputs = _settled(body, {0, *(i + 1 for i in wanted)}, carried, clean)
    inputs |= {0, 1}
    changes = {"body": attrs.evolve(live, inputs=_at(body.inputs, inputs))}
    return _changed(node, _at(node.inputs, inputs), {i - 1 for i in outputs}, changes)


def _scan(node: Node, wanted: set[int], clean: _Clean) -> Node:
    body = node.attributes["body"]
    states = len(node.inputs) - node.attributes.get("num_scan_inputs", 0)
    live, inputs, outputs = _settled(body, wanted, {i: i for i in range(states)}, clean)
    if all(i < states for i in inputs):
        inputs.add(states)  # Its length is the number of iterations.
    changes: dict[str, Any] = {"body": attrs.evolve(live, inputs=_at(body.inputs, inputs))}
    changes["num_scan_inputs"] = sum(i >= states for i in inputs)
    for side, kept in (("input", inputs), ("output", outputs)):
        for key in node.attributes.keys() & {f"scan_{side}_axes", f"scan_{side}_directions"}:
            changes[key] = _at(node.attributes[key], {i - states for i in kept})
    changed = _changed(node, _at(node.inputs, inputs), outputs, changes)
    return attrs.evolve(
        changed, attributes={k: v for k, v in changed.attributes.items() if v != []}
    )


_LOOPS = {"Loop": _loop, "Scan": _scan}
