"""Pooling, one axis after another."""

import math
from typing import Any

import numpy as np

from opdock_core import Functional
from opdock_graph._bodies.standard._table import (
    Family,
    Length,
    Value,
    along,
    cast,
    is_float,
    uncovered,
    widened,
)
from opdock_graph._bodies.standard._windows import (
    Sweep,
    seen_by_taps,
    sweeps_of,
    taps_between,
    taps_of,
    windows_on_input,
)
from opdock_graph._bodies.standard.layout import bordered

BODIES = Family()


@BODIES.add("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return Functional.ReduceMean(x, list(range(2, x.ndim)), noop_with_empty_axes=1)


@BODIES.add("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return Functional.ReduceMax(x, list(range(2, x.ndim)), noop_with_empty_axes=1)


@BODIES.add("MaxPool")
def max_pool(
    x: Value,
    *,
    auto_pad: str,
    ceil_mode: int,
    dilations: list[int] | None,
    kernel_shape: list[int],
    pads: list[int] | None,
    storage_order: int,
    strides: list[int] | None,
    ctx: Any,
) -> Value:
    if any(ctx.wanted[1:]):
        uncovered("the output Indices")
    lowest = np.array(-math.inf if is_float(x) else np.iinfo(x.dtype).min, x.dtype)
    sweeps = sweeps_of(x, kernel_shape, auto_pad, dilations, pads, strides, ceil_mode)
    for axis, sweep in _passes(sweeps):
        if sweep.is_long:
            windows = windows_on_input(x, axis, sweep, lowest)
            x = Functional.ReduceMax(windows, [axis + 1], keepdims=0)
        else:
            x = Functional.Max(*seen_by_taps(x, axis, sweep, lowest))
    return x


def _passes(sweeps: list[Sweep]) -> list[tuple[int, Sweep]]:
    """Return the order in which the axes are reduced.

    Axes that grow come last, so that no step is larger than both the input and the result.
    """
    return sorted(enumerate(sweeps, 2), key=lambda pair: pair[1].grows)


def _counts(size: Length, sweep: Sweep, include_pad: int, dtype: Any) -> Value:
    """How many elements each window averages. What ceil_mode adds past the pads never counts."""
    if sweep.is_long:
        low, high = (-sweep.before, size + sweep.after) if include_pad else (0, size)
        return cast(taps_between(low, high, sweep), dtype)
    zero, one = np.zeros((), dtype), np.ones((), dtype)
    counted = Functional.Expand(one, [size])
    counted = bordered(counted, 0, sweep.before, sweep.after, one if include_pad else zero)
    return Functional.Sum(*taps_of(bordered(counted, 0, 0, sweep.overhang, zero), 0, sweep))


@BODIES.add("AveragePool")
def average_pool(
    x: Value,
    *,
    auto_pad: str,
    ceil_mode: int,
    count_include_pad: int,
    dilations: list[int] | None,
    kernel_shape: list[int],
    pads: list[int] | None,
    strides: list[int] | None,
) -> Value:
    y = widened(x)
    zero = np.zeros((), y.dtype)
    sweeps = sweeps_of(x, kernel_shape, auto_pad, dilations, pads, strides, ceil_mode)
    for axis, sweep in _passes(sweeps):
        if sweep.is_long:
            windows = windows_on_input(y, axis, sweep, zero)
            sums = Functional.ReduceSum(windows, [axis + 1], keepdims=0)
        else:
            sums = Functional.Sum(*seen_by_taps(y, axis, sweep, zero))
        # A window that holds only padding gives 0.
        counts = Functional.Max(_counts(x.shape[axis], sweep, count_include_pad, y.dtype), 1)
        y = Functional.Div(sums, along(counts, axis, x.ndim))
    return cast(y, x.dtype)
