"""The adapters. Each takes an old form's inputs and attributes, and calls the newest form."""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from opdock_core._default import Functional as F

_Function = TypeVar("_Function", bound=Callable[..., Any])

#: By operator, and then by the first version that no longer needs the adapter.
ADAPTERS: dict[str, dict[int, Callable[..., Any]]] = defaultdict(dict)


def adapts(op: str, *, before: int) -> Callable[[_Function], _Function]:
    def add(function: _Function) -> _Function:
        ADAPTERS[op][before] = function
        return function

    return add


def _integers(values: list[int] | None) -> Any:
    return None if values is None else np.array(values, np.int64)


def _axes_as_input(op: str, x: Any, *, axes: list[int] | None, **attributes: Any) -> Any:
    return F[op](x, _integers(axes), **attributes)


def _over_trailing_axes(op: str, x: Any, *, axis: int) -> Any:
    if axis in (-1, x.ndim - 1):
        return F[op](x, axis=-1)
    return F.Reshape(F[op](F.Flatten(x, axis=axis), axis=-1), F.Shape(x), allowzero=1)


for _op in ("Squeeze", "Unsqueeze", "ReduceSum"):
    adapts(_op, before=13)(functools.partial(_axes_as_input, _op))
for _kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare"):
    adapts(f"Reduce{_kind}", before=18)(functools.partial(_axes_as_input, f"Reduce{_kind}"))
for _op in ("Softmax", "LogSoftmax", "Hardmax"):
    adapts(_op, before=13)(functools.partial(_over_trailing_axes, _op))


@adapts("Split", before=18)
def _split(x: Any, sizes: Any = None, *, axis: int | None, ctx: Any, **old: Any) -> Any:
    sizes = _integers(old.get("split")) if sizes is None else sizes
    return F.Split(x, sizes, axis=axis or 0, num_outputs=len(ctx.wanted))
