"""Gradients through If, Loop and Scan.

A loop runs again, and saves what each iteration was given. A Scan then goes back over those.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

from opdock_core import Call
from opdock_core import Functional as F
from opdock_graph._gradients.rules import filled
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._tracing.builder import Traced, padded
from opdock_graph._tracing.trace import Recorder

#: The function `backward`, which calls these.
_Backward: TypeAlias = Callable[..., dict[str, Any]]
_Parts: TypeAlias = list[tuple[str, Any]]


def _is_float(x: Traced) -> bool:
    return "float" in str(x.dtype)


def _replayed(recorder: Any, graph: Graph, inputs: Sequence[Traced]) -> list[str]:
    names = {name: name for name in graph.captures()}
    names |= {value.name: x.name for value, x in zip(graph.inputs, inputs, strict=True)}
    return list(recorder.add_graph(graph, names))


def _gradients(
    backward: _Backward,
    recorder: Any,
    graph: Graph,
    inputs: Sequence[Traced],
    given: Sequence[Any],
    sources: Sequence[str],
) -> list[Any]:
    """Run a subgraph, and return the gradient of each source, be it zero."""
    start = len(recorder.nodes)
    seeds = list(zip(_replayed(recorder, graph, inputs), given, strict=False))
    found = backward(recorder, recorder.nodes[start:], seeds, sources)
    return [found[x] if x in found else filled(Traced(recorder, x), 0) for x in sources]


def _captured(step: Node, varying: Collection[str]) -> list[str]:
    names = (name for graph in step.subgraphs() for name in graph.captures())
    return [name for name in dict.fromkeys(names) if name in varying]


def _if(
    backward: _Backward,
    recorder: Recorder,
    step: Node,
    call: Call,
    given: Sequence[Any],
    varying: Collection[str],
) -> _Parts:
    condition, captured = Traced(recorder, step.inputs[0]), _captured(step, varying)

    def branch(graph: Graph) -> Callable[[], list[Any]]:
        return lambda: _gradients(backward, F.Not(condition).builder, graph, [], given, captured)

    branches: Any = {key: branch(graph) for key, graph in call.attributes.items()}
    return list(zip(captured, F.If(condition, **branches), strict=True))


def _loop(
    backward: _Backward,
    recorder: Recorder,
    step: Node,
    call: Call,
    given: Sequence[Any],
    varying: Collection[str],
) -> _Parts:
    attributes, body, names = call.attributes, call.attributes["body"], padded(step.inputs, call)
    inputs: list[Any] = [Traced(recorder, name) if name else None for name in names]
    #: The body's inputs and outputs that come before those that it carries.
    counters, flags = (2, 1) if call.op == "Loop" else (0, 0)
    scanned = attributes.get("num_scan_inputs", 0)
    carried, captured = len(names) - counters - scanned, _captured(step, varying)
    given = [*given, *[None] * carried]
    axes, directions = (
        attributes.get(f"scan_input_{x}") or [0] * scanned for x in ("axes", "directions")
    )

    def saving(*values: Traced) -> list[Any]:
        inner = values[0].builder
        results = _replayed(inner, body, values)[: flags + carried]
        return [*(Traced(inner, name) for name in results), *values]

    forwards = {key: x for key, x in attributes.items() if "input" in key}
    again = F[call.op](*inputs, body=saving, **forwards)
    finals, saved = again[:carried], again[carried:]
    states = [at for at in range(carried) if _is_float(finals[at])]
    rows = [at for at in range(scanned) if names[carried + at] in varying]
    stacks = [at for at, g in enumerate(given[carried:]) if g is not None]

    def going_back(*values: Traced) -> list[Any]:
        rest = iter(values)
        own: list[Any] = [None] * len(body.outputs)
        for at in states:
            own[flags + at] = next(rest)
        totals, arguments = [next(rest) for _ in captured], [next(rest) for _ in saved]
        for at in stacks:
            own[flags + carried + at] = next(rest)
        sources = [arguments[counters + at].name for at in states] + captured
        sources += [arguments[carried + at].name for at in rows]
        parts = _gradients(backward, values[0].builder, body, arguments, own, sources)
        for at, total in enumerate(totals, len(states)):
            parts[at] = parts[at] + total
        return parts

    out_axes, out_directions = (attributes.get(f"scan_output_{x}") for x in ("axes", "directions"))
    results = F.Scan(
        *(filled(finals[at], 0) if given[at] is None else given[at] for at in states),
        *(filled(Traced(recorder, name), 0) for name in captured),
        *saved,
        *(given[carried + at] for at in stacks),
        body=going_back,
        num_scan_inputs=len(saved) + len(stacks),
        scan_input_axes=[0] * len(saved) + [out_axes[at] if out_axes else 0 for at in stacks],
        scan_input_directions=[1] * len(saved)
        + [1 - out_directions[at] if out_directions else 1 for at in stacks],
        scan_output_axes=[axes[at] for at in rows] or None,
        scan_output_directions=[1 - directions[at] for at in rows] or None,
    )
    owners = [names[counters + at] for at in states] + captured
    return list(zip(owners + [names[carried + at] for at in rows], results, strict=True))


CONTROL_FLOW: dict[str, Callable[..., _Parts]] = {"If": _if, "Loop": _loop, "Scan": _loop}
