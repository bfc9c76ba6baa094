"""Normalisation of each channel."""

from opdock_core import Functional
from opdock_graph._bodies.standard._table import Family, Value, along, cast, uncovered, widened

BODIES = Family()


def _scaled(centred: Value, variance: Value, scale: Value, bias: Value, epsilon: float) -> Value:
    factor = Functional.Div(scale, Functional.Sqrt(Functional.Add(variance, epsilon)))
    return Functional.Add(Functional.Mul(centred, factor), bias)


def _per_channel(x: Value, *vectors: Value) -> list[Value]:
    return [along(cast(vector, x.dtype), 1, x.ndim) for vector in vectors]


@BODIES.add("BatchNormalization")
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> Value:
    if training_mode:
        uncovered("training")
    wide = widened(x)
    scale, bias, mean, variance = _per_channel(wide, scale, bias, mean, variance)
    return cast(_scaled(Functional.Sub(wide, mean), variance, scale, bias, epsilon), x.dtype)


@BODIES.add("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    wide = widened(x)
    scale, bias = _per_channel(wide, scale, bias)
    centred = Functional.Sub(wide, Functional.GlobalAveragePool(wide))
    variance = Functional.GlobalAveragePool(Functional.Mul(centred, centred))
    return cast(_scaled(centred, variance, scale, bias, epsilon), x.dtype)
