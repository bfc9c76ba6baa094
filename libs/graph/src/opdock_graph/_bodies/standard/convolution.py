"""Convolution, as a matmul."""

import math

import numpy as np

from opdock_core import Functional
from opdock_graph._bodies.standard._table import Family, Value, along, reshaped
from opdock_graph._bodies.standard._windows import seen_by_taps, sweeps_of

BODIES = Family()


@BODIES.add("Conv")
def conv(
    x: Value,
    w: Value,
    bias: Value = None,
    *,
    auto_pad: str,
    dilations: list[int] | None,
    group: int,
    kernel_shape: list[int] | None,
    pads: list[int] | None,
    strides: list[int] | None,
) -> Value:
    sweeps = sweeps_of(x, kernel_shape or w.shape[2:], auto_pad, dilations, pads, strides)
    (batch, channels), filters = x.shape[:2], w.shape[0]
    steps, depth = [sweep.steps for sweep in sweeps], math.prod(w.shape[1:])
    # The new axis collects the taps. The last axis goes first, to match their order in `w`.
    columns = reshaped(x, [batch, channels, 1, *x.shape[2:]])
    for axis, sweep in reversed(list(enumerate(sweeps, 3))):
        taps = seen_by_taps(columns, axis, sweep, np.zeros((), x.dtype))
        columns = Functional.Concat(*taps, axis=2) if len(taps) > 1 else taps[0]
    matmul = Functional.MatMul(
        reshaped(w, [group, filters // group, depth]),
        reshaped(columns, [batch, group, depth, math.prod(steps)]),
    )
    y = reshaped(matmul, [batch, filters, *steps])
    return y if bias is None else Functional.Add(y, along(bias, 1, x.ndim))
