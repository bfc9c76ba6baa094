"""The least that repeats a run on the CPU, where the feeds are NumPy arrays that need no change."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opdock_graph._ir.graph import Value
from opdock_graph._runtime.plan import WATCHER, Plan, picker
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
    """Return a function that gives the named values. Every input must be plain.

    It is generated, since loops over inputs, steps and outputs take longer than a small model does.
    Nothing of the model is in its text: names, dtypes and sizes are all in its scope.
    """
    plan, target, maps = variant.plan, variant.plan.target, _new_maps(variant.plan)
    scope: dict[str, Any] = {"ndarray": np.ndarray, "plan": plan, "watcher": WATCHER.get}
    scope["detach"] = lambda ys, xs: target.detach(target.place(ys), [*xs, *variant.weights])
    xs = [f"v{1 + position}" for position in range(len(variant.inputs))]
    ys = [f"y{variant.positions[name]}" for name in names]
    shared = [ys[i] for i, name in enumerate(names) if name not in maps or name in names[:i]]
    lines = [f"if len(feeds) != {len(xs)}: return None"]
    for x, value in zip(xs, variant.inputs, strict=True):
        lines += _reading(x, value, scope)
    lines += _running(plan, xs, scope)
    lines += [f"if {_are_own(shared, xs)}: return {_listed(ys)}"]
    lines += [f"return detach({_listed(ys)}, {_listed(xs)})"]
    exec("\n    ".join(["def run(feeds):", *lines]), scope)
    function: Shortcut = scope.pop(
        "run"
    )  # Left there, it would keep the weights until a collection.
    return function


def _listed(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def _reading(x: str, value: Value, scope: dict[str, Any]) -> list[str]:
    shape = value.shape or ()
    fixed = picker([axis for axis, size in enumerate(shape) if isinstance(size, int)])
    scope.update({f"{x}_name": value.name, f"{x}_dtype": value.dtype})
    scope.update({f"{x}_fixed": fixed, f"{x}_sizes": fixed(tuple(shape))})
    return [
        f"{x} = feeds.get({x}_name)",
        f"if type({x}) is not ndarray or {x}.ndim != {len(shape)}: return None",
        f"if {x}.dtype is not {x}_dtype and {x}.dtype != {x}_dtype: return None",
        f"if {x}_fixed({x}.shape) != {x}_sizes or not {x}.flags.aligned: return None",
    ]


def _running(plan: Plan, xs: list[str], scope: dict[str, Any]) -> list[str]:
    ys = _listed(f"y{position}" for position in range(len(plan.output_facts)))
    whole = f"{ys} = plan({_listed(xs)})"
    if (unrolled := plan.unrolled(scope)) is None:
        return [whole]
    steps, outputs = unrolled
    steps.append(f"{ys} = {_listed(outputs)}")
    return [f"if watcher(): {whole}", "else:", *(f"    {line}" for line in steps)]


def _are_own(ys: list[str], xs: list[str]) -> str:
    """Return the test that results are distinct arrays that share no memory with an input."""
    tests = [f"type({y}) is ndarray and (f := {y}.flags).owndata and f.carray" for y in ys]
    owners = "".join(f"id({x}), id({x}.base), " for x in xs)
    distinct = f"len(ids := {{{', '.join(f'id({y})' for y in ys)}}}) == {len(ys)}"
    return " and ".join([*tests, distinct, f"ids.isdisjoint(({owners}))"]) if ys else "True"
