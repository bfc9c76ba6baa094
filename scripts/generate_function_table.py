"""Write the table of which operators each of ONNX's function bodies needs from a device.

A body can depend on its call, so each is built for every call of it in ONNX's own test cases.

Usage: python scripts/generate_function_table.py
"""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from onnx import defs
from onnx.backend.test.loader import load_model_tests

from opdock_core import Registry, Spec
from opdock_graph import Graph, load
from opdock_graph._bodies.flex_attention import OP as FLEX_ATTENTION
from opdock_graph._bodies.onnx_functions import TABLE, function_of
from opdock_graph._planning.placement import _ARITHMETIC
from opdock_graph._runtime.subgraph_runners import RUNNERS

CONSTANT, SIZES = "constant", "sizes"


def device_work(graph: Graph, on_host: dict[str, str]) -> Iterator[str]:
    """Yield the operators that are left once constants are folded and shapes are worked out."""
    on_host = on_host | dict.fromkeys(graph.constants, CONSTANT)
    for node in graph.nodes:
        read = node.inputs[:1] if node.op == "CastLike" else node.reads()
        kinds = {on_host.get(name) for name in read}
        if node.op in ("Shape", "Size") or (
            node.op in _ARITHMETIC and kinds - {CONSTANT} == {SIZES}
        ):
            on_host |= dict.fromkeys(node.outputs, SIZES)
        elif node.op == "Constant" or kinds == {CONSTANT}:
            on_host |= dict.fromkeys(node.outputs, CONSTANT)
        else:
            yield node.op
        for inner in node.subgraphs():
            yield from device_work(inner, on_host)


def table_text(cases: Iterable[Any]) -> str:
    registry = Registry()
    with_bodies = {
        f"{schema.domain}.{schema.name}".lstrip(".")
        for schema in defs.get_all_schemas()
        if schema.has_function or schema.has_context_dependent_function
    }
    # Control flow runs on every device, and the other two have bodies of ours.
    with_bodies -= {*RUNNERS, "Bernoulli", FLEX_ATTENTION}
    uses = defaultdict(set)
    for case in cases:
        if case.model is None or len(case.model.graph.node) != 1:
            continue
        graph = load(case.model)
        for node in (node for node in graph.nodes if node.op in with_bodies):
            schema = registry.schema(node.op)
            if registry.schema(node.op, node.opset) is not schema:
                continue
            specs = {value.name: Spec(value.dtype, value.shape) for value in graph.inputs}
            inputs = schema.pad_inputs([specs.get(name) for name in node.inputs])
            bound = schema.bind_attributes(node.attributes)
            given = {name: value for name, value in bound.items() if value is not None}
            function = function_of(schema, inputs, given, list(map(bool, node.outputs)))
            uses[node.op].update(device_work(function.graph, {}))
    if unseen := with_bodies - set(uses):
        raise SystemExit(f"ONNX's cases never call the newest version of {sorted(unseen)}.")
    return "".join(json.dumps([op, sorted(uses[op])]) + "\n" for op in sorted(uses))


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        TABLE.write_text(table_text(load_model_tests(kind="node")))
