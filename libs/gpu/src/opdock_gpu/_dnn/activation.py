"""Relu, Elu, Tanh and Sigmoid, and their gradients."""

import math
from collections.abc import Sequence
from typing import Any

from opdock_gpu._dnn.operator import Attributes, Operator, UnsupportedError
from opdock_gpu._dnn.problems import Activation

#: Each function, and the attribute that holds its coefficient. A library has a row for each, too.
_FUNCTIONS = {"Relu": None, "Elu": "alpha", "Tanh": None, "Sigmoid": None}


class ActivationOperator(Operator[Activation]):
    problem_type = Activation
    ops = tuple(function + suffix for function in _FUNCTIONS for suffix in ("", "Gradient"))

    def describe(self, inputs: Sequence[Any], attributes: Attributes) -> Activation:
        x, function = inputs[0], self.op.removesuffix("Gradient")
        if inputs[-1].shape != x.shape:
            raise UnsupportedError("takes Y and dY of the same shape")
        coefficient = _FUNCTIONS[function]
        return Activation(
            x.dtype.name,
            # Only the count matters, so one form serves every rank, 0 included.
            (1, 1, 1, math.prod(x.shape)),
            function,
            alpha=attributes[coefficient] if coefficient else 0.0,
            gradient=function != self.op,
        )
