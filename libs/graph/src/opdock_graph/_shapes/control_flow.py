"""What is known of the values that go into, and come out of, the subgraphs of control flow."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import attrs
import numpy as np

from opdock_core import ArgumentError, Call
from opdock_graph._ir.graph import Graph, Value
from opdock_graph._shapes.facts import Fact
from opdock_graph._sizes import Dim
from opdock_graph._sizes.reasoner import Reasoner

#: Plans the subgraph in an attribute for some inputs, and returns what is known of its outputs.
#: The plan that counts is the last one made.
_Plan: TypeAlias = Callable[[str, Sequence[Fact]], Sequence[Fact]]
_unknown = Reasoner().unknown
#: How many loops are being settled, one inside another.
_SETTLING = ContextVar("settling", default=0)
_MAX_FIXED_POINT_ROUNDS = 4


def check_counts(call: Call, inputs: int) -> None:
    """Refuse a node whose subgraphs take or give other numbers of values than it does."""
    scanned = call.attributes.get("num_scan_inputs", 0)
    takes = 0 if call.op == "If" else inputs - ("directions" in call.attributes)
    if call.op == "Scan" and not 1 <= scanned <= takes:
        raise ArgumentError(f"num_scan_inputs is {scanned}, but must be from 1 to {takes}.")
    carried = {"Loop": takes - 2, "Scan": takes - scanned}.get(call.op, 0)
    gives = max(len(call.wanted), carried) + (call.op == "Loop")
    for key, graph in call.attributes.items():
        if isinstance(graph, Graph) and (len(graph.inputs) != takes or len(graph.outputs) < gives):
            raise ArgumentError(
                f"The {key} of this {call.op} must take {takes} input(s) and give {gives} "
                f"output(s), but takes {len(graph.inputs)} and gives {len(graph.outputs)}."
            )
    for name, value in call.attributes.items():
        if isinstance(value, list) and value:
            count = len(call.attributes["body"].outputs) - carried if "output" in name else scanned
            if len(value) != count:
                raise ArgumentError(f"{name} must have {count} entries, but is {value}.")


def without_content(fact: Fact) -> Fact:
    return attrs.evolve(fact, constant=None, symbolic=None)


def _either(a: Fact, b: Fact) -> Fact:
    """Return what is true of both."""
    if a.kind != b.kind:
        return Fact()
    dtype = None if a.dtype is None or b.dtype is None or a.dtype != b.dtype else a.dtype
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Fact(dtype, kind=a.kind)
    pairs = zip(a.shape, b.shape, strict=True)
    return Fact(dtype, tuple(m if m == n else _unknown() for m, n in pairs))


def _any_size(fact: Fact) -> Fact:
    shape = None if fact.shape is None else tuple(_unknown() for _ in fact.shape)
    return Fact(fact.dtype, shape, fact.kind)


def _fixed_point(
    plan: _Plan, before: list[Fact], initial: Sequence[Fact], after: list[Fact], skip: int
) -> tuple[list[Fact], Sequence[Fact]]:
    """Return what holds in every iteration of the carried values, and of the body's other outputs.

    Assume that each keeps its dtype and rank. Where the body does not bear that out, assume less.
    """

    def outline(facts: Sequence[Fact]) -> list[tuple[str, str, int | None]]:
        return [(str(fact.dtype), fact.kind, fact.spec.ndim) for fact in facts]

    # Each new attempt plans all the loops inside again, so the deepest assume nothing at once.
    depth = _SETTLING.get()
    carried = [_any_size(fact) if depth < _MAX_FIXED_POINT_ROUNDS else Fact() for fact in initial]
    while True:
        try:
            _SETTLING.set(depth + 1)
            results = plan("body", [*before, *carried, *after])[skip:]
        finally:
            _SETTLING.set(depth)
        wider = [_any_size(_either(*pair)) for pair in zip(carried, results, strict=False)]
        if outline(wider) == outline(carried):
            finals = [_either(*pair) for pair in zip(initial, results, strict=False)]
            return finals, results[len(carried) :]
        carried = wider


def _stacked(fact: Fact, axis: int = 0, length: "Dim | None" = None) -> Fact:
    if fact.shape is None or not -len(fact.shape) - 1 <= axis <= len(fact.shape):
        return Fact(fact.dtype)
    shape = list(fact.shape)
    shape.insert(axis % (len(shape) + 1), _unknown() if length is None else length)
    return Fact(fact.dtype, tuple(shape))


def _row(fact: Fact, axis: int = 0) -> Fact:
    if fact.shape is None or not -len(fact.shape) <= axis < len(fact.shape):
        return Fact(fact.dtype)
    axis %= len(fact.shape)
    return Fact(fact.dtype, fact.shape[:axis] + fact.shape[axis + 1 :])


def _if(call: Call, plan: _Plan, inputs: list[Fact]) -> list[Fact]:
    branches = plan("then_branch", []), plan("else_branch", [])
    return [_either(*pair) for pair in zip(*branches, strict=False)]


def _loop(call: Call, plan: _Plan, inputs: list[Fact]) -> list[Fact]:
    iteration, condition = map(counter_shape, call.attributes["body"].inputs[:2])
    counters = [Fact(np.dtype(np.int64), iteration), Fact(np.dtype(bool), condition)]
    finals, scans = _fixed_point(plan, counters, inputs[2:], [], skip=1)
    return [*finals, *map(_stacked, scans)]


def _scan(call: Call, plan: _Plan, inputs: list[Fact]) -> list[Fact]:
    given, count = call.attributes, call.attributes["num_scan_inputs"]
    batched = "directions" in given
    inputs = list(map(_row, inputs[1:])) if batched else inputs
    axes = given.get("scan_input_axes") or [0] * count
    rows = list(map(_row, inputs[-count:], axes))
    finals, scans = _fixed_point(plan, [], inputs[:-count], rows, skip=0)
    length = None if rows[-1].shape is None else inputs[-1].dims[axes[-1]]
    pairs = zip(scans, given.get("scan_output_axes") or [0] * len(scans), strict=True)
    results = [*finals, *(_stacked(fact, axis, length) for fact, axis in pairs)]
    return list(map(_stacked, results)) if batched else results


def _sequence_map(call: Call, plan: _Plan, inputs: list[Fact]) -> list[Fact]:
    items = [fact if fact.kind == "tensor" else fact.item or Fact() for fact in inputs]
    return [Fact(kind="sequence", item=fact) for fact in plan("body", items)]


CONTROL_FLOW_RULES: dict[str, Callable[[Call, _Plan, list[Fact]], list[Fact]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}


def settled(
    op: str, attributes: Mapping[str, Any], inputs: Sequence[Fact], run: _Plan
) -> list[Fact]:
    """Return the outputs of an If, a Loop or a Scan, keeping each size that no iteration changes.

    A plan keeps none, so that one compiled body serves all sizes. A trace needs them.
    """
    if op == "If":
        branches = run("then_branch", []), run("else_branch", [])
        return [_either(*pair) for pair in zip(*branches, strict=False)]
    inputs, count = list(map(without_content, inputs)), attributes.get("num_scan_inputs") or 0
    before, rows, length = [], [], None
    if op == "Loop":
        declared = getattr(attributes["body"], "inputs", [Value(""), Value("")])
        iteration, condition = map(counter_shape, declared[:2])
        before = [Fact(np.dtype(np.int64), iteration), Fact(np.dtype(bool), condition)]
    else:
        axes = attributes.get("scan_input_axes") or [0] * count
        rows = list(map(_row, inputs[-count:], axes))
        length = inputs[-1].dims[axes[-1]] if rows and rows[-1].shape is not None else None
    carried = initial = inputs[len(before) : len(inputs) - count]

    def outline(facts: Sequence[Fact]) -> list[tuple[Any, ...]]:
        return [
            (str(x.dtype), x.kind, x.spec.ndim, *map(operator.eq, x.shape or (), y.shape or ()))
            for x, y in zip(facts, initial, strict=False)
        ]

    while True:
        results = run("body", [*before, *carried, *rows])[op == "Loop" :]
        if len(results) < len(carried):
            raise ArgumentError(
                f"The body of this {op} must return {'its condition, then ' * (op == 'Loop')}"
                f"each of its {len(carried)} carried value(s)."
            )
        wider = [_either(*pair) for pair in zip(carried, results, strict=False)]
        if outline(wider) == outline(carried):
            scans = results[len(carried) :]
            axes = attributes.get("scan_output_axes") or [0] * len(scans)
            return [*wider, *(_stacked(x, n, length) for x, n in zip(scans, axes, strict=False))]
        carried = wider


def counter_shape(declared: Value) -> tuple[int, ...]:
    """Return the shape in which a Loop's body takes its counter or its condition.

    Some exporters declare a Loop's counter and condition as vectors of one, and use them so.
    """
    return (1,) if len(declared.shape or ()) == 1 else ()
