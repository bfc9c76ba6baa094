"""opdock's own gradients of activations.

They read no dtype, so that they can be saved where it is unknown.
"""

from opdock_core import Functional
from opdock_graph._bodies.standard._table import Family, Value

BODIES = Family()


@BODIES.add("ReluGradient")
def relu_gradient(y: Value, dy: Value) -> Value:
    return Functional.Where(Functional.Greater(y, 0), dy, 0)


@BODIES.add("EluGradient")
def elu_gradient(y: Value, dy: Value, *, alpha: float) -> Value:
    below = Functional.Mul(dy, Functional.Add(y, alpha))
    return Functional.Where(Functional.Greater(y, 0), dy, below)


@BODIES.add("SigmoidGradient")
def sigmoid_gradient(y: Value, dy: Value) -> Value:
    return Functional.Mul(Functional.Mul(dy, y), Functional.Sub(1, y))


@BODIES.add("TanhGradient")
def tanh_gradient(y: Value, dy: Value) -> Value:
    """Factor 1 - y * y, which in a narrow float would lose its digits as y nears 1."""
    return Functional.Mul(dy, Functional.Mul(Functional.Sub(1, y), Functional.Add(1, y)))
