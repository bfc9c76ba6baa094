"""The functions behind the tasks of If, Loop, Scan and SequenceMap."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opdock_core import OpdockError
from opdock_core.planning import Target, kernel_error, signal_error
from opdock_graph._errors import UnfusibleError
from opdock_graph._runtime.plan import Plan, picker
from opdock_graph._runtime.tasks import Run, Step, Task


def control_runner(
    target: Target,
    op: str,
    attributes: Mapping[str, Any],
    count: int,
    label: str,
    plans: Mapping[str, tuple[Plan, Sequence[int]]],
    arity: int,
) -> Run:
    """Return a function to `count` outputs, from `arity` inputs and then the captured values."""

    def run(values: Sequence[Any]) -> Sequence[Any]:
        from opdock_graph._runtime.subgraph_runners import RUNNERS, Subgraph

        bodies = {
            key: Subgraph(attributes[key], plan, [values[arity + i] for i in positions])
            for key, (plan, positions) in plans.items()
        }
        try:
            return RUNNERS[op](target, *values[:arity], **{**attributes, **bodies})[:count]
        except OpdockError:
            raise
        except (ValueError, IndexError, MemoryError) as error:
            raise kernel_error(f"{op} in node {label!r}", error) from error

    if op != "If":
        return run
    branches: list[tuple[Plan, Callable[..., Sequence[Any]]]] = [
        (plan, picker([arity + position for position in positions]))
        for plan, positions in (plans["else_branch"], plans["then_branch"])
    ]

    def branch(values: Sequence[Any]) -> Sequence[Any]:
        """With a sound condition, go straight on."""
        flag = values[0]
        if type(flag) is not np.ndarray or flag.size != 1 or flag.dtype.kind != "b":
            return run(values)
        plan, captured = branches[bool(flag)]
        return plan(captured(values))[:count]

    return branch


class FusedLoop(NamedTuple):
    """How a Loop or a Scan is run as one region."""

    #: The positions of the region's inputs among the task's.
    fed: Sequence[int]
    #: Those of the carried sequences that only gain an item.
    appended: Sequence[int]
    #: If its last result counts the iterations, the number of those that are no scan outputs.
    carried: int | None
    may_overrun: bool
    #: What is reported after a run of either kind.
    fused: Step
    apart: Step | None


def fused_or_stepwise(
    task: Task, target: Target, form: FusedLoop, region: Run, stepwise: Run
) -> Run:
    """Run a task as one region whenever its shapes allow, and report which way it ran."""
    pick, count = picker(form.fed), len(task.node.outputs)
    fused, apart, report = (form.fused, ()), (form.apart, task.inner), _reporter(task)

    def run_whole(values: Sequence[Any]) -> list[Any] | None:
        sequences = [values[2 + position] for position in form.appended]
        if any(type(x) is not list for x in sequences):
            return None
        try:
            results = list(region([*map(target.place, pick(values))]))
        except (UnfusibleError, IndexError) as error:
            if isinstance(error, UnfusibleError) or (form.may_overrun and not signal_error()):
                return None
            raise
        if form.carried is not None:
            done = results.pop()
            results[form.carried :] = [x[:done].copy() for x in results[form.carried :]]
        return _with_sequences(results, form.appended, sequences)

    def run(values: Sequence[Any]) -> Sequence[Any]:
        results = run_whole(values)
        report(*(apart if results is None else fused))
        return stepwise(values) if results is None else results[:count]

    return run


def _with_sequences(
    results: list[Any], positions: Sequence[int], sequences: Sequence[list[Any]]
) -> list[Any] | None:
    """Append the last scan outputs to the carried sequences. None if their dtypes do not fit."""
    split = len(results) - len(positions)
    outputs = results[:split]
    for position, before, stack in zip(positions, sequences, results[split:], strict=True):
        if before and before[0].dtype != stack.dtype:
            return None
        items = stack if stack.ndim > 1 else map(np.asarray, stack)
        outputs.insert(position, [*before, *items])
    return outputs


def _reporter(task: Task) -> Callable[..., None]:
    """Return a function that sets what a task reports, and does not keep the task alive."""
    held = weakref.ref(task)

    def report(step: Step, inner: Sequence[Any]) -> None:
        if (alive := held()) is not None:
            alive.step, alive.inner = step, inner

    return report
