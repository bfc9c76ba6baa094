"""Softmax, LogSoftmax and BatchNormalization."""

import math
from collections.abc import Sequence
from typing import Any

from opdock_core import Context
from opdock_gpu._dnn.operator import Attributes, Operator, UnsupportedError
from opdock_gpu._dnn.problems import BatchNorm, Shape, Softmax


def _around(shape: Shape, axis: int) -> Shape:
    """Return four axes, of which the second is `axis`."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]), 1


class SoftmaxOperator(Operator[Softmax]):
    problem_type = Softmax
    ops = ("Softmax", "LogSoftmax")

    def describe(self, inputs: Sequence[Any], attributes: Attributes) -> Softmax:
        (x,), axis = inputs, attributes["axis"]
        rank = len(x.shape)
        if not -rank <= axis < rank:
            raise UnsupportedError("needs an axis that the input has")
        return Softmax(x.dtype.name, _around(x.shape, axis % rank), log=self.op == "LogSoftmax")


class BatchNormOperator(Operator[BatchNorm]):
    problem_type = BatchNorm
    ops = ("BatchNormalization",)

    def describe(self, inputs: Sequence[Any], attributes: Attributes) -> BatchNorm:
        x, *parameters = inputs
        if attributes["training_mode"]:
            raise UnsupportedError("does not train")
        if len(x.shape) < 2 or any(each.shape != x.shape[1:2] for each in parameters):
            raise UnsupportedError("needs a channel axis, and parameters with a value a channel")
        if not attributes["epsilon"] > 0:
            raise UnsupportedError("needs an epsilon above 0")
        wide = "float64" if x.dtype.name == "float64" else "float32"
        return BatchNorm(x.dtype.name, _around(x.shape, 1), wide, attributes["epsilon"])

    def compute(self, ctx: Context, problem: BatchNorm, inputs: Sequence[Any], y: Any) -> None:
        parameters = [each.astype(problem.parameter_dtype, copy=False) for each in inputs[1:]]
        self.runtime.run(ctx, problem, [inputs[0], *parameters, y])
