"""Describe the inner values of a graph as its inputs and outputs are described."""

from collections.abc import Mapping, Sequence

import attrs

from opdock_core.planning import Target
from opdock_graph._ir.graph import Graph, Value
from opdock_graph._ir.type_names import tensor_type_name
from opdock_graph._planning.planner import infer_outputs
from opdock_graph._shapes.facts import Fact
from opdock_graph._sizes import Dim, Symbol, evaluator, symbols_in


def infer_values(graph: Graph, names: Sequence[str], target: Target) -> dict[str, Value]:
    """Return the types of a graph's values.

    Our own inference comes first, since what files state is often left over from an export.
    """
    if not names:
        return {}
    if not graph.overridable:
        return _inferred(graph, names, target)
    # The default of a weight that can be overridden may tell a dtype and a rank, but no size.
    loose = {
        name: attrs.evolve(value, shape=value.shape and (None,) * len(value.shape))
        for name, value in _inferred(graph, names, target).items()
    }
    fed = {value.name for value in graph.overridable}
    constants = {name: array for name, array in graph.constants.items() if name not in fed}
    general = attrs.evolve(graph, inputs=[*graph.inputs, *graph.overridable], constants=constants)
    return {name: _merged(v, loose[name]) for name, v in _inferred(general, names, target).items()}


def _inferred(graph: Graph, names: Sequence[str], target: Target) -> dict[str, Value]:
    facts, sources = infer_outputs(attrs.evolve(graph, outputs=map(Value, names)), target)
    shapes = {value.name: value.shape for value in graph.inputs}
    labels = {
        symbol: (shapes.get(name) or ())[axis:][:1] for symbol, (name, axis) in sources.items()
    }
    stated = {value.name: value for value in (*graph.value_info, *graph.outputs, *graph.inputs)}
    optionals = {name for node in graph.nodes if node.op == "Optional" for name in node.outputs}
    values = {}
    for name, fact in zip(names, facts, strict=True):
        value = described(name, fact, labels)
        if name in optionals:
            inner = value.container or tensor_type_name(value.dtype)
            value = attrs.evolve(value, container=f"optional({inner})")
        values[name] = _merged(value, stated.get(name, value))
    return values


def described(name: str, fact: Fact, labels: Mapping[Symbol, tuple[object, ...]]) -> Value:
    """Turn a fact into a type. `labels` has, for a symbol, the input's size that it stands for."""
    if fact.kind == "sequence":
        dtype = fact.item.dtype if fact.item else None
        return Value(name, dtype, None, f"seq({tensor_type_name(dtype)})")
    if fact.shape is None:
        return Value(name, fact.dtype)
    return Value(name, fact.dtype, tuple(_named(size, labels) for size in fact.shape))


def _named(size: Dim, labels: Mapping[Symbol, tuple[object, ...]]) -> int | str | None:
    """Return a size as a file states it: a number, a name or nothing.

    A size takes a name if it equals the inputs' sizes of that name whenever those agree.
    """
    if isinstance(size, int):
        return size
    symbols = symbols_in([size])
    match list({labels.get(symbol) for symbol in symbols}):
        case [(str(name),)]:
            evaluate = evaluator(symbols, [size])
            if all(evaluate(*[n] * len(symbols)) == (n,) for n in (1, 2, 61, 64, 1_000_003)):
                return name
    return None


def _merged(inferred: Value, stated: Value) -> Value:
    if stated.container and "undefined" not in stated.container:
        return stated
    return attrs.evolve(
        inferred,
        dtype=stated.dtype if inferred.dtype is None else inferred.dtype,
        shape=stated.shape if inferred.shape is None else inferred.shape,
    )
