"""Give a graph other inputs and outputs, and drop what those do not need.

Needs sorted nodes, and names that the graph defines. Leaves the inputs that were named, in order,
then the old inputs that are still read; and every node with side effects, with all that it reads.
"""

from collections.abc import Callable, Sequence

import attrs

from opdock_graph._ir.graph import Graph, Node, Value, needed_names
from opdock_graph._passes.dead_subgraph_code import remove_all_dead_code
from opdock_graph._passes.shadowing import all_names, unused_name


def cut(
    graph: Graph,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    has_side_effects: Callable[[str], bool],
) -> Graph:
    given = {value.name for value in inputs}
    taken = all_names(graph) if given else set()

    def unplugged(node: Node) -> Node:
        """Rename those of a node's outputs that become inputs of the cut graph.

        The node may have to stay for another output, so it writes under another name.
        """
        if given.isdisjoint(node.outputs):
            return node
        names = [unused_name(name, taken) if name in given else name for name in node.outputs]
        return attrs.evolve(node, outputs=names)

    constants = {name: array for name, array in graph.constants.items() if name not in given}
    nodes = map(unplugged, graph.nodes)
    whole = attrs.evolve(graph, nodes=nodes, outputs=outputs, constants=constants)
    live = remove_all_dead_code(whole, has_side_effects)
    needed = needed_names(live) - given
    written = {name for node in live.nodes for name in node.outputs}
    return attrs.evolve(
        live,
        inputs=[*inputs, *(value for value in graph.inputs if value.name in needed)],
        value_info=[value for value in graph.value_info if value.name in written],
    )
