"""Run a node of constants while planning, where that gives the same result for less work."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock_core import Call, KernelError, NoKernelError, OutOfMemoryError
from opdock_core.planning import Operation, Target, newest_opset
from opdock_graph._ir.graph import Node
from opdock_graph._ir.limits import Budget
from opdock_graph._ir.op_names import RANDOM
from opdock_graph._runtime.size_check import check_result_size
from opdock_graph._shapes.facts import Fact
from opdock_graph._tracing.builder import Builder, padded

# Folding may make up to this many elements, or as many as unpacking 2-bit weights makes of bytes.
_MAX_FOLDED, _MAX_GROWTH = 1 << 20, 4


def fold(
    builder: Builder,
    node: Node,
    call: Call,
    facts: Sequence[Fact],
    *,
    host: Target,
    budget: Budget,
    lenient: bool,
) -> list[Fact] | None:
    """Return the outputs as constants, or None if the node must wait for a run."""
    inputs = [builder.facts[name].constant if name else None for name in padded(node.inputs, call)]
    if any(name and x is None for name, x in zip(node.inputs, inputs, strict=False)):
        return None
    schema, bodies = call.schema, builder.target.snapshot.bodies
    # A third party's body may hide a random operator. Its own nodes are folded in their turn.
    opaque = newest_opset(schema.domain) is None and (call.op, schema.version) in bodies
    if node.op in RANDOM or schema.side_effects or opaque:
        return None
    given = sum(x.size for x in inputs if x is not None)
    most = max(_MAX_FOLDED, _MAX_GROWTH * given)
    if sum(fact.count or 0 for fact in facts) > most or _is_long_range(node, inputs, most):
        return None
    nbytes = sum((f.count or 0) * f.dtype.itemsize for f in facts if f.dtype is not None)
    if max(nbytes, 1) > budget.foldable_bytes:
        return None
    operation = Operation(
        host,
        schema,
        call.attributes,
        call.wanted,
        node=node.label,
        expanding=builder.expanding,
    )
    try:
        check_result_size(host, call, node.label, inputs)
        results = operation(inputs)
    except (NoKernelError, OutOfMemoryError):
        return None
    except KernelError:
        if lenient:
            return None
        raise
    if not all(isinstance(x, np.ndarray) for x, w in zip(results, call.wanted, strict=True) if w):
        return None
    arrays = [None if x is None else _read_only(x) for x in results]
    made = [x for x in arrays if x is not None]
    for array in made:
        budget.add_folded(array)
    # Where data decides the size, it is known only now.
    if sum(x.size for x in made) > most:
        return None
    return [Fact() if x is None else Fact.of(x) for x in arrays]


def _is_long_range(node: Node, inputs: Sequence[Any], most: int) -> bool:
    """Whether a node is a Range of floats that is too long to fold.

    The shape rule counts only a range of integers.
    """
    if node.op != "Range" or any(x.size != 1 for x in inputs):
        return False
    start, stop, step = (float(x.item()) for x in inputs)
    return step != 0 and (stop - start) / step > most


def _read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view
