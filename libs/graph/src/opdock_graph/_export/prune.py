"""`Graph.prune`: check what is asked for, and work out the types at the new boundary."""

from collections.abc import Collection, Iterable, Sequence

import opdock_core
from opdock_core import CPU, ArgumentError
from opdock_core.planning import did_you_mean
from opdock_graph._export.boundary_types import infer_values
from opdock_graph._gradients.expansion import expand_gradients
from opdock_graph._ir.graph import Graph, Value, defined_names
from opdock_graph._ir.type_names import is_typed
from opdock_graph._onnx.mapped_weights import check_weight_files
from opdock_graph._passes.cut import cut
from opdock_graph._passes.dead_code import side_effects_in
from opdock_graph._passes.sort import check_inputs_are_used, checked


def prune(
    graph: Graph,
    outputs: Sequence[str | Value] | None,
    inputs: Sequence[str | Value] | None,
    strict: bool,
) -> Graph:
    target = opdock_core.registry.target(CPU)
    graph = expand_gradients(checked(graph), target)
    check_weight_files(graph)
    known = dict.fromkeys(defined_names(graph))
    asked_outputs = list(graph.outputs) if outputs is None else _listed("outputs", outputs, known)
    asked_inputs = [] if inputs is None else _listed("inputs", inputs, known)
    names = [item if isinstance(item, str) else item.name for item in asked_inputs]
    if len(set(names)) < len(names):
        raise ArgumentError(f"inputs names {max(names, key=names.count)!r} twice. Name it once.")
    types = {value.name: value for value in (*graph.outputs, *graph.overridable, *graph.inputs)}
    open_ = [
        item
        for item in (*asked_inputs, *asked_outputs)
        if isinstance(item, str) and not (item in types and is_typed(types[item]))
    ]
    types |= infer_values(graph, open_, target)
    for item in asked_inputs:
        if isinstance(item, str) and types[item].dtype is None and not types[item].container:
            raise ArgumentError(
                f"The dtype of {item!r} cannot be inferred, so it cannot become an input. State "
                f"it: inputs=[opdock.Value({item!r}, np.dtype('float32'), ('batch', 8))]."
            )
    new_inputs, new_outputs = (
        [types[item] if isinstance(item, str) else item for item in side]
        for side in (asked_inputs, asked_outputs)
    )
    part = cut(graph, new_inputs, new_outputs, side_effects_in(target.snapshot))
    if strict:
        check_inputs_are_used(part)
    return part


def _listed(side: str, items: Sequence[str | Value], known: Collection[str]) -> list[str | Value]:
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise ArgumentError(f"{side} is a list of names. Pass {side}=[{items!r}].")
    listed = list(items)
    for item in listed:
        name = item.name if isinstance(item, Value) else item
        if not isinstance(name, str) or name not in known:
            raise ArgumentError(
                f"The graph has no value {name!r}.{did_you_mean(str(name), known)} Name an input, "
                "a weight, or the output of a node that is not inside a subgraph or a function."
            )
    return listed
