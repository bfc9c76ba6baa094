"""Put nodes in an order in which they can run.

Needs nothing. Leaves each value written once, and before it is read. Sorted nodes keep their order.
"""

import heapq
from collections import defaultdict

import attrs

from opdock_graph._errors import ModelError
from opdock_graph._ir.graph import Graph, Node, needed_names
from opdock_graph._ir.limits import check_extent


def sort_nodes(graph: Graph) -> Graph:
    nodes = graph.nodes
    writer = _writers(graph)
    waiting = [{writer[name] for name in node.reads() if name in writer} for node in nodes]
    readers = defaultdict(list)
    for index, needs in enumerate(waiting):
        for need in needs:
            readers[need].append(index)
    ready = [index for index, needs in enumerate(waiting) if not needs]
    order = []
    while ready:
        done = heapq.heappop(ready)
        order.append(nodes[done])
        for reader in readers[done]:
            waiting[reader].discard(done)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        raise ModelError(f"The graph has a cycle: {_cycle(nodes, waiting)}. Export it again.")
    return attrs.evolve(graph, nodes=order)


def check_closed(graph: Graph) -> None:
    """Refuse an outermost graph that reads a value which nothing gives it."""
    for name in graph.captures():
        reader = next((f"Node {n.label!r} reads" for n in graph.nodes if name in n.reads()), None)
        raise ModelError(
            f"{reader or 'The graph returns'} {name!r}, which is not an input, a weight or the "
            "output of a node. The model is damaged: export it again."
        )


def checked(graph: Graph) -> Graph:
    """Sort an outermost graph, and refuse it if it is not closed."""
    check_extent(graph)
    check_closed(graph := sort_nodes(graph))
    return graph


def check_inputs_are_used(graph: Graph) -> None:
    needed = needed_names(graph)
    if unused := [repr(value.name) for value in graph.inputs if value.name not in needed]:
        raise ModelError(
            f"Nothing reads the input {', '.join(unused)}, which strict mode refuses. "
            "Drop it with graph.prune(), or do without strict."
        )


def _writers(graph: Graph) -> dict[str, int]:
    given = {*graph.constants, *(value.name for value in graph.inputs)}
    writer: dict[str, int] = {}
    for index, node in enumerate(graph.nodes):
        for name in filter(None, node.outputs):
            if name in writer or name in given:
                raise ModelError(
                    f"Node {node.label!r} writes {name!r}, which already has a value. "
                    "Give each value a name of its own."
                )
            writer[name] = index
    return writer


def _cycle(nodes: tuple[Node, ...], waiting: list[set[int]]) -> str:
    index = next(index for index, needs in enumerate(waiting) if needs)
    path: dict[int, None] = {}
    while index not in path:
        path[index] = None
        index = min(waiting[index])
    loop = [*list(path)[list(path).index(index) :], index]
    return " -> ".join(repr(nodes[step].label) for step in reversed(loop))
