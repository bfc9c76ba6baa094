"""The least that repeats a run on the CPU, where the feeds are NumPy arrays that need no change."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opdock_graph._ir.graph import Value
from opdock_graph._runtime.plan import picker
from opdock_graph._session.plan_variants import Variant

#: From the feeds to the results, or to None if the feeds need the full checks.
Shortcut: TypeAlias = Callable[[dict[str, Any]], list[Any] | None]


def is_plain(value: Value) -> bool:
    """Whether an input is a tensor of numbers, of a known dtype and rank."""
    is_typed = value.dtype is not None and not value.dtype.hasobject
    return is_typed and value.shape is not None and value.container is None


def shortcut(variant: Variant, names: Sequence[str]) -> Shortcut:
    """Return a function that gives the named values. Every input must be plain."""
    plan, count, ndarray = variant.plan, len(variant.inputs), np.ndarray
    target, choose = plan.target, picker([variant.positions[name] for name in names])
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
        for y in results:
            flags = type(y) is ndarray and y.flags
            if not (flags and flags.owndata and flags.carray) or id(y) in owners:
                return target.detach(target.place(results), [*inputs, *variant.weights])
            owners.add(id(y))
        return results

    return run
