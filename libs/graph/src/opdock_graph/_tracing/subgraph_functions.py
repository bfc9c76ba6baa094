"""Python functions as the subgraphs of If, Loop and Scan. They may capture the values around."""

from collections.abc import Sequence
from typing import Any

from opdock_core import ArgumentError, Schema
from opdock_core.planning import as_array, spec_of
from opdock_graph._ir.graph import Graph, Value
from opdock_graph._passes.dead_code import remove_dead_code
from opdock_graph._shapes.control_flow import settled
from opdock_graph._shapes.facts import Fact
from opdock_graph._tracing.builder import Builder, Traced, fact_of
from opdock_graph._tracing.trace import Recorder

_SUBGRAPHS = {"If": ("then_branch", "else_branch"), "Loop": ("body",), "Scan": ("body",)}


def trace_functions(outer: Builder, schema: Schema, inputs: Sequence[Any], keywords: Any) -> None:
    """Put graphs in place of the functions among a call's keywords, and ask for all its outputs."""
    functions = {key: keywords.get(key) for key in _SUBGRAPHS.get(schema.name, ())}
    if not functions or not all(map(callable, functions.values())):
        return
    if "directions" in schema.attributes or (
        schema.name == "Scan" and not _scans(keywords, inputs)
    ):
        raise ArgumentError(
            f"Scan needs num_scan_inputs= from 1 to {len(inputs)}, from opset 9 on."
        )

    def run(key: str, own: Sequence[Fact]) -> list[Fact]:
        keywords[key], facts = _traced(outer, functions[key], own, key)
        return facts

    facts = [_fact(x) for x in inputs]
    count = len(settled(schema.name, {**keywords}, facts, run))
    if schema.name == "If" and len({len(keywords[key].outputs) for key in functions}) > 1:
        raise ArgumentError("Both branches of an If must return the same number of values.")
    keywords.setdefault("num_outputs", count)


def _scans(keywords: Any, inputs: Sequence[Any]) -> bool:
    return keywords.get("num_scan_inputs") in range(1, len(inputs) + 1)


def _fact(x: Any) -> Fact:
    if isinstance(x, Traced):
        return x.builder.facts[x.name]
    return Fact() if (spec := spec_of(x)) is None else fact_of(spec)


def _traced(
    outer: Builder, function: Any, own: Sequence[Fact], title: str
) -> tuple[Graph, list[Fact]]:
    inner = Recorder(outer.target)
    inner.nest_in(outer)
    inputs = [inner.define(inner.new_name("input"), fact) for fact in own]
    returned = inner.run(function, *(Traced(inner, name) for name in inputs))
    if returned is None:
        raise ArgumentError(f"The function that is given as {title}= returned None.")
    results = returned if isinstance(returned, tuple | list) else [returned]
    names = [inner.name_of(as_array(inner.adopt(x), inner.target)) for x in results]
    # Each output must be a value of the subgraph's own, and no two the same.
    outputs = [inner.add_call("Identity", [name]) for name in names]
    written = {name for node in inner.nodes for name in node.outputs}
    constants = {
        name: inner.facts[name].constant
        for node in inner.nodes
        for name in node.reads()
        if name not in written and name not in outer.facts and name not in inputs
    }
    taken, given = ([_value(inner, name) for name in side] for side in (inputs, outputs))
    graph = Graph(inner.nodes, taken, given, constants, name=title)
    return remove_dead_code(graph, inner.has_side_effects), [inner.facts[n] for n in names]


def _value(builder: Builder, name: str) -> Value:
    spec = builder.facts[name].spec
    return Value(name, spec.dtype, spec.shape, builder.value(name).container)
