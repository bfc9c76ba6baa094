"""The experimental operators that ONNX withdrew at opset 10, and ONNX Runtime still runs."""

import numpy as np

from opdock_core import Functional
from opdock_graph._bodies.microsoft._table import FLOATS, Family, Value, scaled

OPERATORS = Family()


@OPERATORS.add("Affine", types=FLOATS)
def affine(X: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    """alpha * X + beta."""
    return Functional.Add(scaled(X, alpha), beta)


@OPERATORS.add("Scale", "output", types=FLOATS)
def scale_by(input: Value, *, scale: float = 1.0) -> Value:
    """scale * input."""
    return Functional.Mul(input, scale)


@OPERATORS.add("ImageScaler", "output", types=FLOATS)
def image_scaler(input: Value, *, bias: list[float] | None = None, scale: float = 1.0) -> Value:
    """scale * input, plus a bias for each channel of [N, C, H, W]."""
    y = Functional.Mul(input, scale)
    if not bias:
        return y
    if input.ndim != 4 or int(input.shape[1]) != len(bias):
        raise ValueError(f"bias has {len(bias)} values: give an input of [N, {len(bias)}, H, W]")
    return Functional.Add(y, np.reshape(bias, (-1, 1, 1)).tolist())


@OPERATORS.add("ParametricSoftplus", types=FLOATS)
def parametric_softplus(X: Value, *, alpha: float, beta: float) -> Value:
    """alpha * Softplus(beta * X)."""
    return scaled(Functional.Softplus(scaled(X, beta)), alpha)


@OPERATORS.add("ScaledTanh", "output", types=FLOATS)
def scaled_tanh(input: Value, *, alpha: float, beta: float) -> Value:
    """alpha * Tanh(beta * input)."""
    return scaled(Functional.Tanh(scaled(input, beta)), alpha)


@OPERATORS.add("ThresholdedRelu", types=FLOATS)
def thresholded_relu(X: Value, *, alpha: float = 1.0) -> Value:
    """ThresholdedRelu, in its form from before opset 10, which means the same."""
    return Functional.ThresholdedRelu(X, alpha=alpha)


@OPERATORS.add("MeanVarianceNormalization", "output", types=FLOATS)
def mean_variance_normalization(
    input: Value, *, across_channels: int = 0, normalize_variance: int = 1
) -> Value:
    """MeanVarianceNormalization.

    The form from before opset 9. Its statistics span the batch too, as in ONNX Runtime.
    """
    axes = [axis for axis in range(input.ndim) if across_channels or axis != 1]
    if normalize_variance:
        return Functional.MeanVarianceNormalization(input, axes=axes)
    return Functional.Sub(input, Functional.ReduceMean(input, axes))


@OPERATORS.add("Crop", "output", types=FLOATS)
def crop(input: Value, *, border: list[int], scale: list[int] | None = None) -> Value:
    """Cut `border` (left, top, right, bottom) off images. `scale` is a height and width to keep."""
    if input.ndim != 4 or len(border) != 4 or len(scale or ()) not in (0, 2):
        raise ValueError(
            "give an input of [N, C, H, W], 4 borders, and a scale of 2 values or none"
        )
    left, top, right, bottom = border
    height, width = int(input.shape[2]), int(input.shape[3])
    ends = [top + scale[0], left + scale[1]] if scale else [height - bottom, width - right]
    if not (0 <= top <= ends[0] <= height and 0 <= left <= ends[1] <= width):
        raise ValueError(f"border {border} and scale {scale} must lie within {height} x {width}")
    return Functional.Slice(input, [top, left], ends, [2, 3])


@OPERATORS.add("DynamicSlice", "output")
def dynamic_slice(data: Value, starts: Value, ends: Value, axes: Value = None) -> Value:
    """Slice, from before that took its bounds as inputs."""
    return Functional.Slice(data, starts, ends, axes)
