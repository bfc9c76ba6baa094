"""The shapes of the nodes that only a region of control flow has.

All values have names of their own, so a body reads what it captures by the outer name. A node lists
those after its own inputs, and has every output. Besides ONNX's attributes:

- Loop and Scan have `carried`, the number of values that pass from one iteration to the next.
- A Loop has a trip count. Its condition is true throughout if it `is_steady`, and ends the loop
  only if it `stops`. If it `counts_iterations`, that number is one more output, and its scan
  outputs have room for the whole trip count. `counter_shapes` are of the body's first two inputs.
- Window takes `length` elements along `axis`, from the index in its second input. It is an
  IndexError if they are not all there, or if that index is negative.
- Sizes gives `facts`, in whose elements each of `symbols` is one of the `axes` of an input.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from opdock_graph._ir.graph import Graph, Node
from opdock_graph._shapes.control_flow import without_content
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._checks import scalar
from opdock_graph._sizes import Dim, substitute
from opdock_graph._sizes.reasoner import Reasoner, axis_of

#: From a body and its own inputs to its outputs.
InferBody: TypeAlias = Callable[[Graph, Sequence[Fact]], list[Fact]]
#: The most elements that a scan output may have room for, if they may never be written.
_MAX_SPARE = 1 << 24
_INT64, _BOOL = np.dtype(np.int64), np.dtype(bool)


class UnsteadyShapesError(Exception):
    """A shape depends on the iteration or the branch, for all inputs that pass the guards."""


def _require_alike(r: Reasoner, before: Sequence[Fact], after: Sequence[Fact]) -> None:
    for a, b in zip(before, after, strict=True):
        if (a.dtype, len(a.dims)) != (b.dtype, len(b.dims)) or not all(
            map(r.equal, a.dims, b.dims)
        ):
            raise UnsteadyShapesError


def _require_one(r: Reasoner, fact: Fact | None, dtype: np.dtype[Any]) -> None:
    if fact and (fact.dtype != dtype or not all(r.equal(size, 1) for size in fact.dims)):
        raise UnsteadyShapesError


def _stacked(fact: Fact, count: Dim, axis: int = 0) -> Fact:
    axis = axis_of(axis, len(fact.dims) + 1)
    return Fact(fact.dtype, (*fact.dims[:axis], count, *fact.dims[axis:]))


def trip_count(r: Reasoner, limit: Any) -> Dim:
    return r.maximum(scalar(r, limit), 0)


def _loop(r: Reasoner, node: Node, inputs: Sequence[Any], infer: InferBody) -> list[Fact]:
    given, (limit, first, *rest) = node.attributes, inputs
    _require_one(r, limit, _INT64)
    _require_one(r, first, _BOOL)
    carried = list(map(without_content, rest[: given["carried"]]))
    counters = map(Fact, (_INT64, _BOOL), given["counter_shapes"])
    condition, *results = infer(given["body"], [*counters, *carried])
    _require_one(r, condition, _BOOL)
    _require_alike(r, carried, results[: len(carried)])
    scans = [_stacked(fact, trip_count(r, limit)) for fact in results[len(carried) :]]
    if not given["counts_iterations"]:
        return [*carried, *scans]
    if not all(r.at_least(_MAX_SPARE, math.prod(fact.dims)) for fact in scans):
        raise UnsteadyShapesError
    return [*carried, *scans, Fact(_INT64, ())]


def scan_layout(node: Node, side: str, count: int) -> list[tuple[int, int]]:
    """Return the axis and the direction of each scanned "input" or "output"."""
    lists = (node.attributes[f"scan_{side}_{key}"] or [0] * count for key in ("axes", "directions"))
    return list(zip(*lists, strict=True))


def _scan(r: Reasoner, node: Node, inputs: Sequence[Any], infer: InferBody) -> list[Fact]:
    count, scanned = node.attributes["carried"], node.attributes["num_scan_inputs"]
    carried, rows, lengths = list(map(without_content, inputs[:count])), [], []
    for fact, (axis, _) in zip(inputs[count:], scan_layout(node, "input", scanned), strict=False):
        shape = list(fact.dims)
        lengths.append(shape.pop(axis_of(axis, len(shape))))
        r.same(lengths[0], lengths[-1], "the lengths of the scanned inputs")
        rows.append(Fact(fact.dtype, tuple(shape)))
    results = infer(node.attributes["body"], [*carried, *rows])
    _require_alike(r, carried, results[:count])
    scans = zip(results[count:], scan_layout(node, "output", len(results) - count), strict=True)
    return [*carried, *(_stacked(fact, lengths[0], axis) for fact, (axis, _) in scans)]


def _if(r: Reasoner, node: Node, inputs: Sequence[Any], infer: InferBody) -> list[Fact]:
    _require_one(r, inputs[0], _BOOL)
    then, otherwise = (infer(node.attributes[key], []) for key in ("then_branch", "else_branch"))
    _require_alike(r, then, otherwise)
    return list(map(without_content, then))


def _sizes(r: Reasoner, node: Node, inputs: Sequence[Any], infer: InferBody) -> list[Fact]:
    rows = zip(node.attributes["symbols"], inputs, node.attributes["axes"], strict=True)
    values = {symbol: fact.dims[axis] for symbol, fact, axis in rows}
    results = []
    for fact in node.attributes["facts"]:
        content = np.array([substitute(size, values) for size in fact.symbolic.flat], object)
        results.append(attrs.evolve(fact, symbolic=content.reshape(fact.symbolic.shape)))
    return results


def _window(r: Reasoner, node: Node, inputs: Sequence[Any], infer: InferBody) -> list[Fact]:
    shape = list(inputs[0].dims)
    axis, length = axis_of(node.attributes["axis"], len(shape)), node.attributes["length"]
    if not r.at_least(shape[axis], length):
        raise UnsteadyShapesError
    shape[axis] = length
    return [Fact(inputs[0].dtype, tuple(shape))]


CONTROL_RULES = {"If": _if, "Loop": _loop, "Scan": _scan, "Sizes": _sizes, "Window": _window}
