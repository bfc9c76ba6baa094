"""Make a failing call as small as it can be while it fails in the same way."""

import contextlib
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from opdock.testing._judging import Skipped, Subject, judge
from opdock.testing._report import Fault
from opdock.testing._trial import Trial

_MAX_ATTEMPTS = 200


def shrink(subject: Subject, trial: Trial, fault: Fault) -> tuple[Trial, Fault]:
    candidates = _simpler(trial)
    for _ in range(_MAX_ATTEMPTS):
        if (candidate := next(candidates, None)) is None:
            break
        try:
            with contextlib.suppress(Skipped):
                judge(subject, candidate)
        except Fault as found:
            if found.name == fault.name:
                trial, fault, candidates = candidate, found, _simpler(candidate)
    return trial, fault


def _simpler(trial: Trial) -> Iterator[Trial]:
    trial = attrs.evolve(trial, promised=False)
    if trial.layout is not None:
        yield attrs.evolve(trial, layout=None)
    for name in trial.attributes:
        yield attrs.evolve(
            trial, attributes={k: v for k, v in trial.attributes.items() if k != name}
        )
    data = {i: x for i, x in enumerate(trial.inputs) if trial.is_data(i)}

    def changed(arrays: dict[int, Any]) -> Trial:
        return attrs.evolve(
            trial, inputs=tuple(arrays.get(i, x) for i, x in enumerate(trial.inputs))
        )

    # Axes of one size are often tied, so they are cut together, and then each alone.
    axes = [(i, axis) for i, x in data.items() for axis in range(-x.ndim, 0) if x.shape[axis] > 1]
    groups: dict[Any, list[tuple[int, int]]] = {}
    for i, axis in axes:
        size = data[i].shape[axis]
        for key in ((size,), (size, axis), (size, axis, i)):
            groups.setdefault(key, []).append((i, axis))
    for group in dict.fromkeys(map(tuple, groups.values())):
        size = data[group[0][0]].shape[group[0][1]]
        for kept in dict.fromkeys([range(size // 2), range(size // 2, size), range(size - 1)]):
            cut = dict(data)
            for i, axis in group:
                cut[i] = cut[i].take(kept, axis)
            yield changed(cut)
    lower = {i: np.asarray(x[0]) for i, x in data.items() if x.ndim > 1 and len(x) == 1}
    if lower:
        yield changed(lower)
