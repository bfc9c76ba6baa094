"""Regions that compute nothing, such as those that converters put behind a classifier."""

from collections.abc import Callable
from typing import Any

from opdock_core import dtype_code
from opdock_graph import CompileOptions, Graph

#: A larger copy takes its memory from the allocator.
_MAX_BYTES = 1 << 12


def as_copies(region: Graph, options: CompileOptions) -> Callable[..., Any] | None:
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

    def large(x: Any) -> Any:
        y = options.empty(x.shape, x.dtype)
        y[...] = x
        return y

    return lambda *inputs: [
        x.copy() if (x := inputs[at]).nbytes <= _MAX_BYTES else large(x) for at in positions
    ]
