"""Pooling, one axis after another."""

import math
from typing import Any

import numpy as np

from opdock_core import Functional
from opdock_graph._bodies.standard._table import (
    Family,
    Value,
    along,
    cast,
    is_float,
    uncovered,
    widened,
)
from opdock_graph._bodies.standard._windows import padded, sweeps_of, taps_of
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
    for axis, sweep in enumerate(sweeps, 2):
        x = Functional.Max(*taps_of(padded(x, axis, sweep, lowest), axis, sweep))
    return x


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
    zero, one = np.zeros((), y.dtype), np.ones((), y.dtype)
    sweeps = sweeps_of(x, kernel_shape, auto_pad, dilations, pads, strides, ceil_mode)
    for axis, sweep in enumerate(sweeps, 2):
        counted = Functional.Expand(one, [x.shape[axis]])
        counted = bordered(
            counted, 0, sweep.before, sweep.after, one if count_include_pad else zero
        )
        counts = Functional.Sum(*taps_of(bordered(counted, 0, 0, sweep.overhang, zero), 0, sweep))
        sums = Functional.Sum(*taps_of(padded(y, axis, sweep, zero), axis, sweep))
        y = Functional.Div(sums, along(counts, axis, x.ndim))
    return cast(y, x.dtype)
