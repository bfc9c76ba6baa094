"""The least that repeats a run on the CPU, where the feeds are NumPy arrays that need no change."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opdock_graph._ir.graph import Value
from opdock_graph._runtime.plan import Plan, picker
from opdock_graph._session.plan_variants import Variant

#: From the feeds to the results, or to None if the feeds need the full checks.
Shortcut: TypeAlias = Callable[[dict[str, Any]], list[Any] | None]


def is_plain(value: Value) -> bool:
    """Whether an input is a tensor of numbers, of a known dtype and rank."""
    is_typed = value.dtype is not None and not value.dtype.hasobject
    return is_typed and value.shape is not None and value.container is None


def _new_maps(plan: Plan) -> set[str]:
    """Return the lists of maps that each run makes anew, and that no node reads."""
    tasks = [x for x in plan.tasks if x.step and x.step.plugin == "opdock-cpu"]
    made = {x.node.outputs[0] for x in tasks if x.node.op == "ai.onnx.ml.ZipMap"}
    return made.difference(*(x.node.inputs for x in plan.tasks))


def shortcut(variant: Variant, names: Sequence[str]) -> Shortcut:
    """Return a function that gives the named values. Every input must be plain."""
    plan, count, ndarray = variant.plan, len(variant.inputs), np.ndarray
    target, choose = plan.target, picker([variant.positions[name] for name in names])
    maps = _new_maps(plan)
    shared = picker([i for i, name in enumerate(names) if name not in maps or name in names[:i]])
    checks = []
    for value in variant.inputs:
        declared = value.shape or ()
        fixed = picker([axis for axis, size in enumerate(declared) if isinstance(size, int)])
        checks.append((value.name, value.dtype, len(declared), fixed, fixed(tuple(declared))))

    def run(feeds: dict[str, Any]) -> list[Any] | None:
        if len(feeds) != count:
            return None
        inputs, owners = [], set()
        for name, dtype, rank, fixed, sizes in checks:
            x = feeds.get(name)
            if type(x) is not ndarray or x.dtype != dtype or x.ndim != rank:
                return None
            if fixed(x.shape) != sizes or not x.flags.aligned:
                return None
            inputs.append(x)
            while (base := getattr(x, "base", None)) is not None:
                x = base
            owners.add(id(x))
        results = [*choose(plan(inputs))]
        for y in shared(results):
            flags = type(y) is ndarray and y.flags
            if not (flags and flags.owndata and flags.carray) or id(y) in owners:
                return target.detach(target.place(results), [*inputs, *variant.weights])
            owners.add(id(y))
        return results

    return run
