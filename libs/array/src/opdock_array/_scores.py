"""What the classifiers and regressors of ai.onnx.ml do with their inputs and raw scores."""

import math
from collections.abc import Callable

import numpy as np

from opdock_array._special import erf, sigmoid, softmax
from opdock_array._table import Array, Namespace

#: Each reduces a target's votes, starting from a value that no vote loses to.
#: The order is that in which TreeEnsemble numbers them.
AGGREGATES = {
    "AVERAGE": ("add", 0),
    "SUM": ("add", 0),
    "MIN": ("minimum", np.inf),
    "MAX": ("maximum", -np.inf),
}


def as_rows(x: Array) -> Array:
    """[samples, features] in floating point; a vector is one sample."""
    if x.ndim not in (1, 2):
        raise ValueError(f"the input has shape {x.shape}: reshape it to [samples, features]")
    rows = x[None] if x.ndim == 1 else x
    return rows if rows.dtype.kind == "f" else rows.astype(np.float32)


def _softmax_of_nonzero(xp: Namespace, scores: Array) -> Array:
    zero = xp.abs(scores) <= 1e-7
    return xp.where(zero, 0, softmax(xp, xp.where(zero, -np.inf, scores), -1))


def _probit(xp: Namespace, p: Array) -> Array:
    """The normal quantile: Winitzki's approximation, then two steps of Newton's method."""
    target = 2 * p - 1
    log = xp.log(4 * p * (1 - p))
    middle = 2 / (math.pi * 0.147) + log / 2
    z = xp.sign(target) * xp.sqrt(xp.maximum(xp.sqrt(middle * middle - log / 0.147) - middle, 0))
    # In the far tails erf has run out of digits, and a step would only add noise.
    refinable = xp.abs(target) < 1 - 1000 * float(np.finfo(p.dtype).eps)
    for _ in range(2):
        step = (erf(xp, z) - target) * xp.exp(z * z) * (math.sqrt(math.pi) / 2)
        z = xp.where(refinable, z - step, z)
    return z * math.sqrt(2)


#: In the order in which TreeEnsemble numbers them.
TRANSFORMS: dict[str, Callable[[Namespace, Array], Array]] = {
    "NONE": lambda xp, scores: scores,
    "SOFTMAX": lambda xp, scores: softmax(xp, scores, -1),
    "LOGISTIC": sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}


def transform(xp: Namespace, scores: Array, name: str, dtype: object = np.float32) -> Array:
    if name not in TRANSFORMS:
        raise ValueError(f"post_transform is {name!r}: use one of {', '.join(TRANSFORMS)}")
    return TRANSFORMS[name](xp, scores).astype(dtype, copy=False)


def class_labels(numbers: list[int] | None, strings: list[str] | None) -> np.ndarray:
    if bool(numbers) == bool(strings):
        raise ValueError("set exactly one of the classlabels_* attributes")
    return np.array(strings, object) if strings else np.array(numbers, np.int64)
