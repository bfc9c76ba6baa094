"""Run a node of constants while planning, where that gives the same result for less work."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opdock_core import Call, KernelError, NoKernelError
from opdock_core.planning import Operation, newest_opset
from opdock_graph._builder import padded
from opdock_graph._facts import Fact
from opdock_graph._graph import Node

if TYPE_CHECKING:
    from opdock_graph._lowering import Lowering

RANDOM = {
    *("Bernoulli", "Dropout", "Multinomial"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
}
# Folding may make up to this many elements, or as many as unpacking 2-bit weights makes of bytes.
_MOST_FOLDED, _MOST_GROWTH = 1 << 20, 4


def fold(lowering: "Lowering", node: Node, call: Call, facts: Sequence[Fact]) -> list[Fact] | None:
    """Return the outputs as constants, or None if the node must wait for a run."""
    inputs = [lowering.facts[name].constant if name else None for name in padded(node.inputs, call)]
    if any(name and x is None for name, x in zip(node.inputs, inputs, strict=False)):
        return None
    schema, bodies = call.schema, lowering.target.snapshot.bodies
    # A third party's body may hide a random operator. Its own nodes are folded in their turn.
    opaque = newest_opset(schema.domain) is None and (call.op, schema.version) in bodies
    if node.op in RANDOM or schema.side_effects or opaque:
        return None
    given = sum(x.size for x in inputs if x is not None)
    if sum(fact.count or 0 for fact in facts) > max(_MOST_FOLDED, _MOST_GROWTH * given):
        return None
    operation = Operation(
        lowering.host,
        schema,
        call.attributes,
        call.wanted,
        node=node.label,
        expanding=lowering.expanding,
    )
    try:
        results = operation(inputs)
    except NoKernelError:
        return None
    except KernelError:
        if lowering.policy.lenient:
            return None
        raise
    if not all(isinstance(x, np.ndarray) for x, w in zip(results, call.wanted, strict=True) if w):
        return None
    return [Fact() if x is None else Fact.of(_read_only(x)) for x in results]


def _read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view
