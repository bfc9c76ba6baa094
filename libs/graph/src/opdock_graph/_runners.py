"""The functions behind the tasks that no compiler takes."""

import math
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import attrs
import numpy as np

from opdock_core import CPU, Call, DeviceOption, NoKernelError, Schema
from opdock_core.planning import Operation, Target
from opdock_graph._facts import Fact
from opdock_graph._graph import Node
from opdock_graph._sizes import Symbol, evaluator, symbols_in
from opdock_graph._tasks import Task

_HOST = DeviceOption(CPU)


def dispatching(
    task: Task, call: Call, targets: Sequence[Target], expanding: Set[Schema]
) -> Callable[[list[Any]], Sequence[Any]]:
    """Run a node on the first of `targets` that accepts its shapes, and report the engine."""
    schema, label = call.schema, task.node.label
    main, *spare = (
        Operation(target, schema, call.attributes, call.wanted, node=label, expanding=expanding)
        for target in targets
    )
    last = None

    def run(inputs: list[Any]) -> Sequence[Any]:
        nonlocal last
        operation = main
        try:
            runner = main.runner(inputs)
        except NoKernelError:
            if not spare:
                raise
            operation, inputs = spare[0], [main.target.place(x, host=True) for x in inputs]
            runner = operation.runner(inputs)
        if runner is not last and task.step is not None:
            last, kernel = runner, getattr(runner, "kernel", None)
            winner: dict[str, Any] = {
                "engine": kernel and kernel.engine,
                "plugin": kernel and kernel.plugin,
            }
            task.step = attrs.evolve(task.step, device=operation.target.device, **winner)
        results = runner(inputs, None)
        return results if operation is main else [main.target.place(x) for x in results]

    return run


def measure(node: Node, attributes: Mapping[str, Any]) -> Task:
    """Shape or Size of a value whose rank only a run tells. Its data stays where it is."""

    def run(inputs: list[Any]) -> Sequence[Any]:
        shape = tuple(inputs[0].shape)
        if node.op == "Size":
            return [np.array(math.prod(shape), np.int64)]
        return [np.array(shape[attributes["start"] : attributes["end"]], np.int64)]

    return Task(node, [None], _HOST, run)


def compute_sizes(name: str, fact: Fact, sources: Mapping[Symbol, tuple[str, int]]) -> Task:
    """Compute a value that is arithmetic on shapes, straight from the shapes that it comes of."""
    sizes = list(fact.symbolic.flat)
    symbols = symbols_in(sizes)
    evaluate, dtype, shape = evaluator(symbols, sizes), fact.dtype, fact.symbolic.shape
    axes = [sources[symbol][1] for symbol in symbols]

    def run(inputs: list[Any]) -> Sequence[Any]:
        values = evaluate(*[x.shape[axis] for x, axis in zip(inputs, axes, strict=True)])
        return [np.array(values, dtype).reshape(shape)]

    node = Node("Shape", [sources[symbol][0] for symbol in symbols], [name])
    return Task(node, [None] * len(symbols), _HOST, run)
