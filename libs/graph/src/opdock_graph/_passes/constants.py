"""Turn Constant nodes into the graph's constants.

Needs nothing. Leaves the Constant nodes that are not valid, or that refer to an attribute.
"""

from typing import Any

import attrs
import numpy as np

from opdock_graph._ir.graph import AttributeReference, Graph, Node

_DTYPES = {"float": np.float32, "int": np.int64, "string": object}


def lift_constants(graph: Graph) -> Graph:
    nodes, constants = [], dict(graph.constants)
    for node in graph.nodes:
        if (value := _value_of(node)) is None:
            nodes.append(node)
        else:
            value.flags.writeable = False
            constants[node.outputs[0]] = value
    return attrs.evolve(graph, nodes=nodes, constants=constants)


def _value_of(node: Node) -> Any:
    if node.op != "Constant" or len(node.attributes) != 1 or len(node.outputs) != 1:
        return None
    ((name, value),) = node.attributes.items()
    if name in ("value", "sparse_value"):
        return value.view() if isinstance(value, np.ndarray) else None
    dtype = _DTYPES.get(name.removeprefix("value_").removesuffix("s"))
    return (
        None if dtype is None or isinstance(value, AttributeReference) else np.array(value, dtype)
    )
