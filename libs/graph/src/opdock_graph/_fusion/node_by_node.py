"""A compiler whose regions run node by node, each as a function that is prepared once."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from opdock_core import Call, Registry
from opdock_core.planning import Target, kernel_error
from opdock_graph._fusion.run_memory import array_maker
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._planning.compilers import CompileOptions, add_compiler
from opdock_graph._runtime.plan import picker

#: The fewest elements in an input for which a lone call repays compiling.
_MIN_ELEMENTS = 1 << 15
_MAX_SHAPES = 64


class Operator(Protocol):
    def has_alternative(self, xp: Any) -> bool: ...

    def declines(self, call: Call, xp: Any) -> str | None: ...

    def prepare(self, xp: Any, empty: Any, attributes: Mapping[str, Any]) -> Any: ...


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
        return _compile(region, options._target, namespace, operators)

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


def _compile(
    region: Graph, target: Target, namespace: Any, operators: Mapping[str, Operator]
) -> Callable[..., Any]:
    maker = functools.lru_cache(_MAX_SHAPES)(functools.partial(array_maker, target))

    def empty(shape: tuple[int, ...], dtype: Any) -> Any:
        return maker(shape, dtype)()

    # A run's values are a list: the inputs, then `fixed`, and then the results of each node.
    reads = [_reads(node, target) for node in region.nodes]
    weights = {read: None for row in reads for read in row if read[0] in region.constants}
    fixed = [
        target.place(np.asarray(region.constants[name], order="C"), host=on_host)
        for name, on_host in weights
    ] + [None]
    written = [name or None for node in region.nodes for name in node.outputs]
    keys = [*(value.name for value in region.inputs), *weights, "", *written]
    slots = {key: slot for slot, key in enumerate(keys)}
    steps = [
        (
            functools.cache(
                functools.partial(operators[x.op].prepare, namespace, empty, x.attributes)
            ),
            picker([slots[read if read in weights else read[0]] for read in row]),
            x,
        )
        for x, row in zip(region.nodes, reads, strict=True)
    ]
    outputs = picker([slots[value.name] for value in region.outputs])

    def run(*inputs: Any) -> list[Any]:
        values = [*inputs, *fixed]
        try:
            for prepared, arguments, node in steps:
                results = prepared()(*arguments(values))
                values += results[: len(node.outputs)] if type(results) is tuple else (results,)
        except Exception as error:
            if not node.name:  # It is a lone call, which core names.
                raise
            raise kernel_error(f"{node.op} in node {node.label!r}", error) from error
        return [*outputs(values)]

    vars(run)["_keeps_contract"] = True
    return run


def _reads(node: Node, target: Target) -> Sequence[tuple[str, bool]]:
    """Return each input's name, and whether it stays on the host."""
    schema = target.snapshot.schema(node.op, node.opset)
    return [(name, schema.input(position).host) for position, name in enumerate(node.inputs)]
