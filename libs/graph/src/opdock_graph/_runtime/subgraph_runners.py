"""What If, Loop, Scan and SequenceMap do, given their subgraphs as functions."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from opdock_core.planning import Target, check_bytes, spec_of
from opdock_graph._errors import NotStoredError
from opdock_graph._ir.graph import Graph
from opdock_graph._runtime.plan import Plan
from opdock_graph._runtime.rope import ARRAY_BYTES, Rope, as_list, as_rope
from opdock_graph._shapes.control_flow import counter_shape
from opdock_graph._sizes import Symbol, atom_of, substitute
from opdock_graph._sizes.reasoner import axis_of
from opdock_kernel.classes import frozen


@frozen
class Subgraph:
    """A planned subgraph, with the values that it captures in this run."""

    graph: Graph
    plan: Plan
    captured: list[Any]

    def __call__(self, *inputs: Any) -> list[Any]:
        return self.plan([*inputs, *self.captured])

    def _sizes(self, shapes: Sequence[Any]) -> dict[Symbol, int]:
        """Return the symbols' values in a turn whose own inputs have `shapes`."""
        given = [*shapes, *map(_shape_of, self.captured)]
        return {
            symbol: size
            for planned, shape in zip(self.plan.input_shapes, given, strict=True)
            for symbol, size in zip(map(atom_of, planned or ()), shape, strict=False)
            if isinstance(symbol, Symbol)
        }

    def stacked(
        self, target: Target, position: int, items: list[Any], first: Sequence[Any], axis: int = 0
    ) -> Any:
        """Stack, on the host, what one output gave in each iteration.

        With no iteration, the sizes are those of a first one on inputs of the shapes `first`.
        """
        declared, inferred = self.graph.outputs[position], self.plan.output_facts[position]
        if items:
            arrays = [target.place(item, host=True) for item in items]
            if not all(isinstance(x, np.ndarray) for x in arrays):
                raise ValueError("a scan output must be a tensor.")
            if odd := [x.shape for x in arrays if x.shape != arrays[0].shape]:
                raise ValueError(
                    f"the scan output {declared.name!r} must have the same shape in every "
                    f"iteration, but has {list(arrays[0].shape)} and {list(odd[0])}. "
                    "Collect it in a sequence."
                )
            return np.stack(arrays, axis_of(axis, arrays[0].ndim + 1))
        if self.plan.is_restored:
            raise NotStoredError
        sizes, known = self._sizes(first), declared.shape or ()
        if inferred.shape is not None:
            known = tuple[Any, ...](substitute(size, sizes) for size in inferred.shape)
        stated = declared.shape if len(declared.shape or ()) == len(known) else None
        pairs = zip(known, stated or known, strict=True)
        shape = [next((n for n in pair if isinstance(n, int) and n >= 0), 0) for pair in pairs]
        shape.insert(axis_of(axis, len(shape) + 1), 0)
        dtypes = (inferred.dtype, declared.dtype, np.dtype(np.float32))
        return np.empty(shape, next(dtype for dtype in dtypes if dtype is not None))


def _shape_of(value: Any) -> tuple[int, ...]:
    return tuple(getattr(value, "shape", ()))


def _scalar(target: Target, value: Any, what: str) -> Any:
    array = target.place(value, host=True)
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biu":
        raise ValueError(f"{what} must be a boolean or an integer, not {spec_of(as_list(array))}.")
    if array.size != 1:
        raise ValueError(f"{what} must have one element, but has the shape {list(array.shape)}.")
    return array.item()


def _with_iteration(held: int, results: Sequence[Any], iterations_left: int) -> int:
    """Add an iteration to the bytes that the scan outputs hold. The first foretells the rest."""
    more = sum([getattr(x, "nbytes", 0) + ARRAY_BYTES for x in results])
    if not held:
        check_bytes(more * iterations_left, "The scan outputs of a loop")
    elif held >> 20 != (held + more) >> 20:
        # Stacking them takes as much again.
        check_bytes(2 * (held + more), "The scan outputs of a loop", held)
    return held + more


def _if(target: Target, cond: Any, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    return then_branch() if _scalar(target, cond, "the condition") else else_branch()


def _loop(target: Target, limit: Any, cond: Any, *carried: Any, body: Subgraph) -> list[Any]:
    count = len(carried)
    scans: list[list[Any]] = [[] for _ in body.graph.outputs[1 + count :]]
    condition = np.array(cond is None or _scalar(target, cond, "the condition"))
    iteration_shape, condition_shape = map(counter_shape, body.graph.inputs[:2])
    iterations = (
        itertools.count() if limit is None else range(_scalar(target, limit, "the trip count"))
    )
    held, to_come = 0, iterations.stop if isinstance(iterations, range) and cond is None else 0
    for iteration in iterations:
        # With no condition given, the loop is a plain count and ignores the body's.
        flag = _scalar(target, condition, "the condition")
        if (cond is not None or limit is None) and not flag:
            break
        counter = np.array(iteration, np.int64, ndmin=len(iteration_shape))
        passed_on = np.array(flag, bool, ndmin=len(condition_shape))
        condition, *results = body(counter, passed_on, *map(as_rope, carried))
        carried = tuple(results[:count])
        for scan, result in zip(scans, results[count:], strict=True):
            scan.append(result)
        if scans:
            held = _with_iteration(held, results[count:], to_come - iteration)
    first = [iteration_shape, condition_shape, *map(_shape_of, carried)]
    return [*carried, *(body.stacked(target, i, s, first) for i, s in enumerate(scans, 1 + count))]


def _scan(
    target: Target, *inputs: Any, body: Subgraph, num_scan_inputs: int, **layout: list[int] | None
) -> list[Any]:
    if "directions" in layout:
        return _batched_scan(target, *inputs, body=body, count=num_scan_inputs, **layout)

    def listed(name: str, length: int) -> Sequence[int]:
        return layout.get(name) or [0] * length

    count = len(inputs) - num_scan_inputs
    state, scanned = inputs[:count], [target.place(x, host=True) for x in inputs[count:]]
    axes, ways = (listed(f"scan_input_{key}", len(scanned)) for key in ("axes", "directions"))
    rows = [
        np.moveaxis(x, axis_of(axis, x.ndim), 0)[:: -1 if backwards else 1]
        for x, axis, backwards in zip(scanned, axes, ways, strict=True)
    ]
    if len({len(x) for x in rows}) > 1:
        raise ValueError(f"the scanned inputs differ in length: {[len(x) for x in rows]}.")
    scans: list[list[Any]] = [[] for _ in body.graph.outputs[count:]]
    held = 0
    for iteration in range(len(rows[0])):
        results = body(*map(as_rope, state), *(x[iteration, ...] for x in rows))
        state = tuple(results[:count])
        for scan, result in zip(scans, results[count:], strict=True):
            scan.append(result)
        held = _with_iteration(held, results[count:], len(rows[0]) - iteration)
    axes, ways = (listed(f"scan_output_{key}", len(scans)) for key in ("axes", "directions"))
    first = [*map(_shape_of, state), *(x.shape[1:] for x in rows)]
    stacks = [
        body.stacked(target, count + index, scan[:: -1 if backwards else 1], first, axis)
        for index, (scan, axis, backwards) in enumerate(zip(scans, axes, ways, strict=True))
    ]
    return [*state, *stacks]


def _batched_scan(
    target: Target, lengths: Any, *inputs: Any, body: Subgraph, count: int, **layout: Any
) -> list[Any]:
    """Run the Scan of opset 8, one entry of the batch at a time.

    Opset 8 has a batch axis in front of every value, and a length for each of its entries.
    """
    arrays = [target.place(x, host=True) for x in inputs]
    states, (batch, longest) = len(arrays) - count, arrays[-1].shape[:2]
    lengths = [longest] * batch if lengths is None else target.place(lengths, host=True).tolist()
    if any(len(x) != batch for x in (*arrays, lengths)) or not all(
        0 <= n <= longest for n in lengths
    ):
        raise ValueError(f"each input needs a batch of {batch}, and a length up to {longest}.")
    if not batch:
        first = [x.shape[1 if i < states else 2 :] for i, x in enumerate(arrays)]
        empty = [body.stacked(target, i, [], first) for i in range(states, len(body.graph.outputs))]
        return [*arrays[:states], *(x.reshape(0, longest, *x.shape[1:]) for x in empty)]
    rows = []
    for entry, length in enumerate(lengths):
        own = [x[entry, ...] if i < states else x[entry, :length] for i, x in enumerate(arrays)]
        ways = layout["directions"]
        results = _scan(target, *own, body=body, num_scan_inputs=count, scan_input_directions=ways)
        row = [target.place(x, host=True) for x in results]
        for index, x in enumerate(row[states:], states):
            rest = np.full(
                (longest - length, *x.shape[1:]), "" if x.dtype.hasobject else 0, x.dtype
            )
            row[index] = np.concatenate([x, rest])
        rows.append(row)
    return [np.stack(column) for column in zip(*rows, strict=True)]


def _sequence_map(target: Target, *inputs: Any, body: Subgraph) -> list[Any]:
    sequence, *others = map(as_list, inputs)
    columns = [x if isinstance(x, list) else [x] * len(sequence) for x in (sequence, *others)]
    if any(len(column) != len(sequence) for column in columns):
        raise ValueError("its input sequences differ in length.")
    rows = [body(*items) for items in zip(*columns, strict=True)]
    if not all(hasattr(item, "shape") for row in rows for item in row):
        raise ValueError("its body must give tensors, since a sequence holds nothing else.")
    return [[row[index] for row in rows] for index in range(len(body.graph.outputs))]


def _with_ropes(runner: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """Have a body that runs many times see ropes. The outermost such node gives lists again."""

    def run(target: Target, *inputs: Any, body: Subgraph, **attributes: Any) -> list[Any]:
        is_nested = Rope in map(type, (*inputs, *body.captured))
        body = attrs.evolve(body, captured=list(map(as_rope, body.captured)))
        results = runner(target, *inputs, body=body, **attributes)
        return results if is_nested else list(map(as_list, results))

    return run


RUNNERS: dict[str, Callable[..., list[Any]]] = {
    "If": _if,
    "Loop": _with_ropes(_loop),
    "Scan": _with_ropes(_scan),
    "SequenceMap": _with_ropes(_sequence_map),
}
