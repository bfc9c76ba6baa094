"""Layer and group normalisation, with the sums that come before them."""

from typing import Any

import numpy as np

from opdock_core import Functional, dtype_code
from opdock_graph._bodies.microsoft._table import (
    FLOATS,
    Family,
    Value,
    add_optional,
    in_layout,
    wants,
)

OPERATORS = Family()

_FLOAT32, _FLOAT64 = dtype_code("float32"), dtype_code("float64")
_SKIP_OUTPUTS = ("output", "mean?", "inv_std_var?", "input_skip_bias_sum?")


def _axes_from(axis: int, x: Value) -> list[int]:
    return list(range(axis, 0 if axis < 0 else x.ndim))


def _inverse_rms(x: Value, axis: int, epsilon: float, stash_type: int) -> Value:
    x = Functional.Cast(x, to=stash_type)
    mean_square = Functional.ReduceMean(Functional.Mul(x, x), _axes_from(axis, x))
    return Functional.Reciprocal(Functional.Sqrt(Functional.Add(mean_square, epsilon)))


def _stash(stash_type: int) -> int:
    """Return the code of the dtype in which statistics are computed.

    ONNX Runtime keeps statistics in float32 unless it is asked for float64.
    """
    return stash_type if stash_type == _FLOAT64 else _FLOAT32


@OPERATORS.add(
    "LayerNormalization",
    *("Y", "Mean?", "InvStdDev?"),
    types={"X": FLOATS, "Scale": FLOATS, "B": "Scale", "Y": "Scale"},
)
def layer_normalization(
    X: Value,
    Scale: Value,
    B: Value = None,
    *,
    ctx: Any,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Value, ...]:
    """LayerNormalization.

    ONNX Runtime's form from before opset 17. The result has the dtype of Scale, not of X.
    """
    inputs, is_mixed = [X, Scale, B], X.dtype != Scale.dtype
    if is_mixed:
        wide = _FLOAT64 if np.float64 in (X.dtype, Scale.dtype) else _FLOAT32
        inputs = [None if x is None else Functional.Cast(x, to=wide) for x in inputs]
    y = Functional.LayerNormalization(*inputs, axis=axis, epsilon=epsilon)
    y = Functional.CastLike(y, Scale) if is_mixed else y
    if not wants(ctx, 1, 2):
        return (y,)
    x = Functional.Cast(X, to=_stash(stash_type))
    mean = Functional.ReduceMean(x, _axes_from(axis, x))
    return y, mean, _inverse_rms(Functional.Sub(x, mean), axis, epsilon, _stash(stash_type))


# ONNX Runtime writes this one in the default domain.
@OPERATORS.add("SimplifiedLayerNormalization", "Y", "inv_std_var?")
@OPERATORS.add("com.microsoft.SimplifiedLayerNormalization", "Y", "inv_std_var?")
def simplified_layer_normalization(
    X: Value, scale: Value, *, ctx: Any, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Value, ...]:
    """RMSNormalization, under its name from before ONNX had it."""
    stash_type = _stash(stash_type)
    y = Functional.RMSNormalization(X, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return y, _inverse_rms(X, axis, epsilon, stash_type) if wants(ctx, 1) else None


@OPERATORS.add("com.microsoft.SkipLayerNormalization", *_SKIP_OUTPUTS)
def skip_layer_normalization(
    input: Value,
    skip: Value,
    gamma: Value,
    beta: Value = None,
    bias: Value = None,
    *,
    ctx: Any,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    """LayerNormalization of input + skip + bias."""
    total = add_optional(Functional.Add(input, skip), bias)
    if wants(ctx, 1, 2):
        results = Functional.LayerNormalization(total, gamma, beta, epsilon=epsilon, num_outputs=3)
        return (*results, total)
    return Functional.LayerNormalization(total, gamma, beta, epsilon=epsilon), None, None, total


@OPERATORS.add("com.microsoft.SkipSimplifiedLayerNormalization", *_SKIP_OUTPUTS)
def skip_simplified_layer_normalization(
    input: Value, skip: Value, gamma: Value, bias: Value = None, *, ctx: Any, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    """RMSNormalization of input + skip + bias. Nothing is subtracted, so `mean` is zero."""
    total = add_optional(Functional.Add(input, skip), bias)
    y = Functional.RMSNormalization(total, gamma, epsilon=epsilon)
    if not wants(ctx, 1, 2):
        return y, None, None, total
    inverse = _inverse_rms(total, -1, epsilon, _FLOAT32)
    return y, Functional.ConstantOfShape(Functional.Shape(inverse)), inverse, total


@OPERATORS.add("com.microsoft.GroupNorm")
def group_norm(
    X: Value,
    gamma: Value,
    beta: Value,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    """GroupNormalization, then SiLU if `activation` is 1. The weights may have another dtype."""
    if activation not in (0, 1):
        raise ValueError(f"activation is {activation}: use 0 for none, or 1 for SiLU")
    weights = [Functional.CastLike(weight, X) for weight in (gamma, beta)]

    def normalize(x: Value) -> Value:
        return Functional.GroupNormalization(x, *weights, epsilon=epsilon, num_groups=groups)

    y = in_layout(normalize, X, channels_last)
    return Functional.Mul(y, Functional.Sigmoid(y)) if activation else y


@OPERATORS.add("com.microsoft.SkipGroupNorm", "Y", "S?")
def skip_group_norm(
    X: Value,
    gamma: Value,
    beta: Value,
    skip: Value,
    bias: Value = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> tuple[Value, Value]:
    """GroupNorm of X + skip + bias, and that sum. `skip` may be [batch, channels]."""
    if skip.ndim == 2:
        skip = Functional.Unsqueeze(skip, [1, 2] if channels_last else [2, 3])
    if bias is not None and not channels_last:
        bias = Functional.Unsqueeze(bias, [1, 2])
    total = add_optional(Functional.Add(X, skip), bias)
    how: dict[str, Any] = {"channels_last": channels_last, "epsilon": epsilon}
    return group_norm(total, gamma, beta, activation=activation, groups=groups, **how), total
