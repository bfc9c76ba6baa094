"""Activation functions, and the gradients of four of them."""

import functools
import math
from typing import Any

import numpy as np

from opdock_array._arguments import normalize_axis
from opdock_array._numeric import first_extreme, largest_finite, widen, widening
from opdock_array._special import blockwise, erf, log_softmax, sigmoid, softmax
from opdock_array._table import Array, Namespace, kernel

kernel("LogSoftmax")(log_softmax)
kernel("Sigmoid")(sigmoid)


@kernel("Relu")
@widening
def relu(xp: Namespace, x: Array) -> Array:
    return xp.maximum(x, 0)


@kernel("LeakyRelu")
@blockwise
@widening
def leaky_relu(xp: Namespace, x: Array, *, alpha: float) -> Array:
    if 0 < alpha <= 1:  # maximum is vectorised, and several times faster than where.
        return xp.maximum(x, x * alpha)
    return xp.where(x < 0, x * alpha, x)


@kernel("PRelu")
@widening
def parametric_relu(xp: Namespace, x: Array, slope: Array) -> Array:
    scaled = x * slope
    if scaled.shape != x.shape:
        raise ValueError(f"the slope has shape {slope.shape}: it must broadcast to {x.shape}")
    return xp.where(x < 0, scaled, x)


@kernel("ThresholdedRelu")
@widening
def thresholded_relu(xp: Namespace, x: Array, *, alpha: float) -> Array:
    return xp.where(x > alpha, x, 0)


@kernel("Elu")
@blockwise
@widening
def elu(xp: Namespace, x: Array, *, alpha: float) -> Array:
    return xp.where(x < 0, xp.expm1(x) * alpha, x)


@kernel("Selu")
@blockwise
@widening
def selu(xp: Namespace, x: Array, *, alpha: float, gamma: float) -> Array:
    return elu(xp, x, alpha=alpha) * gamma


@kernel("Celu")
@blockwise
@widening
def celu(xp: Namespace, x: Array, *, alpha: float) -> Array:
    return xp.where(x < 0, xp.expm1(x / alpha) * alpha, x)


@kernel("HardSigmoid")
@blockwise
@widening
def hard_sigmoid(xp: Namespace, x: Array, *, alpha: float, beta: float) -> Array:
    return xp.clip(x * alpha + beta, 0, 1)


@kernel("HardSwish")
@blockwise
@widening
def hard_swish(xp: Namespace, x: Array) -> Array:
    return x * hard_sigmoid(xp, x, alpha=1 / 6, beta=0.5)


@kernel("Softplus")
@blockwise
@widening
def softplus(xp: Namespace, x: Array) -> Array:
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))


@kernel("Softsign")
@blockwise
@widening
def softsign(xp: Namespace, x: Array) -> Array:
    return x / (xp.abs(x) + 1)


@kernel("Mish")
@blockwise
@widening
def mish(xp: Namespace, x: Array) -> Array:
    return x * xp.tanh(softplus(xp, x))


@kernel("Swish")
@blockwise
@widening
def swish(xp: Namespace, x: Array, *, alpha: float) -> Array:
    return x / (xp.exp(x * -alpha) + 1)


@kernel("Gelu")
@blockwise
@widening
def gelu(xp: Namespace, x: Array, *, approximate: str) -> Array:
    if approximate == "none":
        y = erf(xp, x * math.sqrt(0.5))
    elif approximate == "tanh":
        scale = math.sqrt(2 / math.pi)
        y = xp.tanh((x * x * (0.044715 * scale) + scale) * x)
    else:
        raise ValueError(f"approximate {approximate!r} is unknown: use 'none' or 'tanh'")
    y += 1
    y *= 0.5
    y *= x
    return y


def _gate(gate: Array, value: Array) -> Array:
    if gate.shape != value.shape:
        raise ValueError(f"A has shape {gate.shape} and B {value.shape}: they must be the same")
    gate *= value
    return gate


@kernel("GeGLU")
@widening
def geglu(xp: Namespace, a: Array, b: Array, *, approximate: str) -> Array:
    return _gate(gelu(xp, a, approximate=approximate), b)


@kernel("SwiGLU")
@widening
def swiglu(xp: Namespace, a: Array, b: Array, *, alpha: float) -> Array:
    return _gate(swish(xp, a, alpha=alpha), b)


@kernel("Shrink")
def shrink(xp: Namespace, x: Array, *, bias: float, lambd: float) -> Array:
    wide = widen(x)
    y = xp.where(wide < -lambd, wide + bias, xp.where(wide > lambd, wide - bias, 0))
    return y.astype(x.dtype, copy=False)


@functools.lru_cache(maxsize=32)
def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return -largest_finite(dtype), largest_finite(dtype)


@kernel("Clip")
def clip(xp: Namespace, x: Array, low: Array = None, high: Array = None) -> Array:
    for bound in (low, high):
        if bound is not None and bound.size != 1:
            raise ValueError(f"a bound has shape {bound.shape}: pass scalars, or use Min and Max")
    # The standard's default for a bound is the largest finite value, so infinities are clipped.
    lowest, highest = _limits(x.dtype)
    low = lowest if low is None else widen(low).reshape(())
    high = highest if high is None else widen(high).reshape(())
    if xp is not np:  # CuPy's clip loses a NaN where the bounds cross.
        return xp.minimum(xp.maximum(widen(x), low), high).astype(x.dtype, copy=False)
    return xp.clip(widen(x), low, high).astype(x.dtype, copy=False)


@kernel("Softmax")
def normalized_exponential(xp: Namespace, x: Array, *, axis: int) -> Array:
    return softmax(xp, x, axis)


@kernel("Hardmax")
@widening
def hardmax(xp: Namespace, x: Array, *, axis: int) -> Array:
    axis = normalize_axis(axis, x.ndim)
    if x.size == 0:
        return x
    positions = xp.arange(x.shape[axis]).reshape((-1,) + (1,) * (x.ndim - axis - 1))
    return (positions == first_extreme(xp, x, "argmax", axis=axis, keepdims=True)).astype(x.dtype)


@kernel("ReluGradient")
@widening
def relu_gradient(xp: Namespace, y: Array, dy: Array) -> Array:
    return xp.where(y > 0, dy, 0)


@kernel("EluGradient")
@widening
def elu_gradient(xp: Namespace, y: Array, dy: Array, *, alpha: float) -> Array:
    return xp.where(y > 0, dy, dy * (y + alpha))


@kernel("TanhGradient")
@widening
def tanh_gradient(xp: Namespace, y: Array, dy: Array) -> Array:
    return dy * (1 - y * y)


@kernel("SigmoidGradient")
@widening
def sigmoid_gradient(xp: Namespace, y: Array, dy: Array) -> Array:
    return dy * y * (1 - y)
