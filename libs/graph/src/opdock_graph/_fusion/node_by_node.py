"""A compiler whose regions run node by node."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from opdock_core import Call, Registry
from opdock_graph._fusion.prepared_nodes import Operator, prepared_nodes
from opdock_graph._ir.graph import Graph
from opdock_graph._planning.compilers import CompileOptions, add_compiler

#: The fewest elements in an input for which a lone call repays compiling.
_MIN_ELEMENTS = 1 << 15


def add_node_compiler(
    registry: Registry,
    device_type: str,
    namespace: Any,
    operators: Mapping[str, Operator],
    *,
    engine: str,
    priority: int,
    obstacle: Callable[[], str | None] = lambda: None,
) -> None:
    """Offer operators that are written in the kernel language, such as `opdock_array`'s.

    `obstacle` says why no generated code can run. It is asked only for a call that would be taken.
    """

    def accepts(call: Call) -> str | None:
        operator = operators[call.op]
        can_leave = operator.has_alternative(namespace)
        return operator.declines(call, namespace) or (can_leave and _too_small(call)) or obstacle()

    def compile(region: Graph, options: CompileOptions) -> Callable[..., Any]:
        return prepared_nodes(region, options._target, namespace, operators)

    add_compiler(
        registry,
        device_type,
        compile,
        engine=engine,
        ops=operators,
        accepts=accepts,
        priority=priority,
    )


def _too_small(call: Call) -> str | None:
    shapes = [spec.shape or () for spec in call.inputs if spec]
    is_small = all(None not in shape and math.prod(shape) < _MIN_ELEMENTS for shape in shapes)
    if is_small and not call.by_name and call.origin != "graph":
        return (
            f"leaves calls of fewer than {_MIN_ELEMENTS:,} elements, unless it is asked for by name"
        )
    return None
