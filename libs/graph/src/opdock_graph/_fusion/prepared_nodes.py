"""Run a region node by node, each as a function that is prepared once."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import attrs
import numpy as np

from opdock_core import Call
from opdock_core.planning import Target, kernel_error
from opdock_graph._fusion.run_memory import array_maker
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._runtime.plan import picker

_MAX_SHAPES = 64


class Operator(Protocol):
    def has_alternative(self, xp: Any) -> bool: ...

    def declines(self, call: Call, xp: Any) -> str | None: ...

    def prepare(self, xp: Any, empty: Any, attributes: Mapping[str, Any]) -> Any: ...


def prepared_nodes(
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

    def to_store() -> Graph:
        """A node that has run may have its attributes in a form that is quicker to prepare from."""
        nodes = []
        for prepared, _, node in steps:
            digest = prepared.cache_info().currsize and getattr(prepared(), "digested", None)
            nodes.append(attrs.evolve(node, attributes=(digest and digest()) or node.attributes))
        return attrs.evolve(region, nodes=nodes)

    vars(run).update(_keeps_contract=True, _to_store=to_store)
    return run


def _reads(node: Node, target: Target) -> Sequence[tuple[str, bool]]:
    """Return each input's name, and whether it stays on the host."""
    schema = target.snapshot.schema(node.op, node.opset)
    return [(name, schema.input(position).host) for position, name in enumerate(node.inputs)]
