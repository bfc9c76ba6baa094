"""Regions that compute nothing, such as those that converters put behind a classifier."""

from opdock_core import dtype_code
from opdock_graph import Graph
from opdock_graph.fuser import Aliases


def as_aliases(region: Graph) -> Aliases | None:
    """Return the function of a region whose every value equals one of its inputs, or None."""
    origins = {value.name: position for position, value in enumerate(region.inputs)}
    for node in region.nodes:
        if not node.inputs or node.inputs[0] not in origins:
            return None
        source = region.inputs[origins[node.inputs[0]]]
        if node.op == "Cast" and source.dtype is not None:
            is_copy = node.attributes["to"] == dtype_code(source.dtype)
        elif node.op == "Mul" and (factor := region.constants.get(node.inputs[1])) is not None:
            fits = factor.ndim <= len(source.shape or ()) and factor.size == 1
            is_copy = fits and factor.item() == 1
        else:
            is_copy = node.op == "Identity"
        if not is_copy:
            return None
        origins[node.outputs[0]] = origins[node.inputs[0]]
    positions = [origins[value.name] for value in region.outputs]
    return Aliases(positions)
