"""MaxPool and AveragePool, and their global forms."""

import math
from collections.abc import Sequence
from typing import Any

from opdock_core import Context
from opdock_gpu._cupy import cupy
from opdock_gpu._dnn.operator import Attributes, Operator, UnsupportedError, check_sizes
from opdock_gpu._dnn.problems import Pooling, Shape
from opdock_gpu._dnn.windows import spatial_axes, unlifted


class PoolingOperator(Operator[Pooling]):
    problem_type = Pooling
    ops = ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")

    def describe(self, inputs: Sequence[Any], attributes: Attributes) -> Pooling:
        (x,) = inputs
        axes = spatial_axes(x.shape, attributes.get("kernel_shape", x.shape[2:]), attributes)
        counts_padding = attributes.get("count_include_pad", 0)
        for axis in axes:
            if axis.extent != axis.taps:
                raise UnsupportedError("does not dilate a pooling window")
            # What ceil_mode adds past the pads never counts, but to a library it is padding.
            if not axis.pads_evenly or (counts_padding and axis.overhang > axis.after):
                raise UnsupportedError("pads both ends of an axis alike, and has no ceil_mode")
            if axis.before >= axis.taps:
                raise UnsupportedError("needs pads that are smaller than the window")
        average: Any = "average with padding" if counts_padding else "average"
        problem = Pooling(
            x.dtype.name,
            (*x.shape[:2], *(axis.size for axis in axes)),
            (*x.shape[:2], *(axis.steps for axis in axes)),
            "max" if "Max" in self.op else average,
            window=tuple(axis.taps for axis in axes),
            pads=tuple(axis.before for axis in axes),
            strides=tuple(axis.stride for axis in axes),
        )
        check_sizes(problem.y)
        return problem

    def output_shape(self, problem: Pooling, input_shape: Shape) -> Shape:
        return unlifted(problem.y, len(input_shape))

    def compute(self, ctx: Context, problem: Pooling, inputs: Sequence[Any], y: Any) -> None:
        super().compute(ctx, problem, inputs, y)
        if problem.mode == "max" and self.runtime.library.pools_finite_values:
            # A second pool finds the windows that hold a NaN (2), and those of only -inf (0).
            (x,) = inputs
            marks = cupy.where(cupy.isnan(x), 2, x > -math.inf).astype(x.dtype)
            found = cupy.empty_like(y)
            super().compute(ctx, problem, [marks], found)
            y[...] = cupy.where(found == 1, y, cupy.where(found == 0, -math.inf, math.nan))
