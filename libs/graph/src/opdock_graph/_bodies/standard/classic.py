"""The linear models of ai.onnx.ml and their pre-processing, so that a pipeline can be one region.

They cover what converters write for numbers. All else, mistakes too, is left to a kernel.
"""

import math
from typing import Any

import numpy as np

from opdock_core import Functional
from opdock_graph._bodies.standard._table import Family, Value, cast, is_float, reshaped, uncovered

BODIES = Family()
#: The widest range of keys that a table is made for, beyond a few entries for each key.
_MAX_SPAN = 1 << 12


def _real(x: Value) -> Value:
    return x if is_float(x) else cast(x, np.float32)


def _rows(x: Value) -> Value:
    if x.ndim not in (1, 2):
        uncovered(f"an input of rank {x.ndim}")
    return _real(x if x.ndim == 2 else reshaped(x, [1, x.shape[0]]))


def _is(size: Any, count: int) -> bool:
    return isinstance(size, int) and size == count


def _per_feature(values: list[Any] | None, x: Value) -> np.ndarray[Any, Any]:
    if not values or not (len(values) == 1 or (x.ndim and _is(x.shape[-1], len(values)))):
        uncovered("values that are not known to be one for each feature")
    return np.array(values[0] if len(values) == 1 else values).astype(x.dtype)


def _singles(values: list[float]) -> list[float]:
    """Round an attribute as a file does."""
    rounded: list[float] = np.array(values, np.float32).tolist()
    return rounded


@BODIES.add("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(x: Value, indices: Value) -> Value:
    if x.ndim == 0:
        uncovered("a scalar")
    rows = x if x.ndim > 1 else reshaped(x, [1, x.shape[0]])
    return Functional.Gather(rows, reshaped(indices, [math.prod(indices.shape)]), axis=-1)


@BODIES.add("ai.onnx.ml.Binarizer")
def binarizer(x: Value, *, threshold: float) -> Value:
    if not is_float(x):
        uncovered("integers")
    return cast(Functional.Greater(x, threshold), x.dtype)


@BODIES.add("ai.onnx.ml.Imputer")
def imputer(
    x: Value,
    *,
    imputed_value_floats: list[float] | None,
    imputed_value_int64s: list[int] | None,
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Value:
    if not is_float(x):
        uncovered("integers")
    is_nan = math.isnan(replaced_value_float)
    missing = Functional.IsNaN(x) if is_nan else Functional.Equal(x, replaced_value_float)
    return Functional.Where(missing, _per_feature(imputed_value_floats, x), x)


@BODIES.add("ai.onnx.ml.Normalizer")
def normalizer(x: Value, *, norm: str) -> Value:
    reductions = {"MAX": Functional.ReduceMax, "L1": Functional.ReduceL1, "L2": Functional.ReduceL2}
    if norm not in reductions or x.ndim == 0:
        uncovered(f"the norm {norm!r} of rank {x.ndim}")
    divisor = reductions[norm](x := _real(x), [-1])
    divisor = Functional.Where(Functional.Equal(divisor, 0.0), np.ones((), x.dtype), divisor)
    return cast(Functional.Div(x, divisor), np.float32)


@BODIES.add("ai.onnx.ml.Scaler")
def scaler(x: Value, *, offset: list[float] | None, scale: list[float] | None) -> Value:
    centred = Functional.Sub(x := _real(x), _per_feature(_singles(offset or [0]), x))
    return cast(Functional.Mul(centred, _per_feature(_singles(scale or [1]), x)), np.float32)


@BODIES.add("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(
    x: Value, *, cats_int64s: list[int] | None, cats_strings: list[str] | None, zeros: int
) -> Value:
    known = cats_int64s or []
    if x.dtype.kind != "i" or not zeros or not known or len(set(known)) != len(known):
        uncovered("more than distinct integers, with zeros=1")
    column = reshaped(cast(x, np.int64), [*x.shape, 1])
    return cast(Functional.Equal(column, np.array(known, np.int64)), np.float32)


@BODIES.add("ai.onnx.ml.LabelEncoder")
def label_encoder(x: Value, *, default_float: float, default_int64: int, **given: Any) -> Value:
    named = {name for name, value in given.items() if value is not None} - {"default_string"}
    if x.dtype != np.int64 or named - {"keys_int64s"} not in ({"values_floats"}, {"values_int64s"}):
        uncovered("more than lists of integers and their numbers")
    keys, floats = given["keys_int64s"] or [], given["values_floats"]
    values = given["values_int64s"] if floats is None else floats
    low, high = min(keys, default=0) - 1, max(keys, default=0) + 1
    if len(keys) != len(values) or max(-low, high) > _MAX_SPAN + 8 * len(keys):
        uncovered("keys that lie far apart, or have no value")
    default = np.int64(default_int64) if floats is None else np.float32(default_float)
    table = np.full(high - low + 1, default)
    table[np.array(keys, np.int64) - low] = values
    return Functional.Gather(table, Functional.Sub(Functional.Clip(x, low, high), low))


def _affine(
    x: Value, weights: list[float] | None, offsets: list[float] | None, count: int
) -> Value:
    features = x.shape[1]
    if not weights or count < 1 or len(weights) % count or len(offsets or ()) not in (0, 1, count):
        uncovered("weights that do not fit the number of scores")
    if isinstance(features, int) and features * count != len(weights):
        uncovered("weights that do not fit the number of features")
    columns = np.array(weights, np.float32).reshape(count, -1).T.astype(x.dtype, order="C")
    scores = Functional.MatMul(x, columns)
    return Functional.Add(scores, np.array(_singles(offsets), x.dtype)) if offsets else scores


def _transformed(scores: Value, name: str) -> Value:
    if name not in ("NONE", "LOGISTIC", "SOFTMAX"):
        uncovered(f"the post_transform {name!r}")
    if name != "NONE":
        scores = Functional.Softmax(scores) if name == "SOFTMAX" else Functional.Sigmoid(scores)
    return cast(scores, np.float32)


@BODIES.add("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Value,
    *,
    coefficients: list[float] | None,
    intercepts: list[float] | None,
    post_transform: str,
    targets: int,
) -> Value:
    return _transformed(_affine(_rows(x), coefficients, intercepts, targets), post_transform)


@BODIES.add("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    x: Value,
    *,
    classlabels_ints: list[int] | None,
    classlabels_strings: list[str] | None,
    coefficients: list[float],
    intercepts: list[float] | None,
    multi_class: int,
    post_transform: str,
) -> tuple[Value, Value]:
    if classlabels_strings or not classlabels_ints:
        uncovered("labels other than integers")
    rows, classes = _rows(x), len(classlabels_ints)
    if classes == 2 and len(intercepts or ()) <= 1:
        if not isinstance(rows.shape[1], int):
            uncovered("two classes of an unknown number of features")
        # They may share one row of weights, which scores the second.
        if rows.shape[1] == len(coefficients):
            coefficients = [*(-weight for weight in coefficients), *coefficients]
            intercepts = intercepts and [-intercepts[0], intercepts[0]]
    scores = _affine(rows, coefficients, intercepts, classes)
    best = Functional.ArgMax(scores, axis=1, keepdims=0)
    labels = Functional.Gather(np.array(classlabels_ints, np.int64), best)
    return labels, _transformed(scores, post_transform)
