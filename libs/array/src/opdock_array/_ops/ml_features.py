"""The ai.onnx.ml operators that prepare numeric features, which lie along the last axis."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._bounds import checked_indices
from opdock_array._table import Array, Namespace, Prepared, kernel


def _as_real(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype(np.float32)


def _per_feature(xp: Namespace, name: str, values: Any) -> Callable[[Array, Any], Array]:
    """Return the function that gives `values` as an array of a dtype, to go with an input."""

    @functools.cache
    def array(dtype: Any) -> Array:
        return xp.asarray(np.array(values[0] if len(values) == 1 else values, dtype))

    def beside(x: Array, dtype: Any) -> Array:
        features = x.shape[-1] if x.ndim else 1
        if len(values or ()) not in (1, features):
            raise ValueError(
                f"{name} has {len(values or ())} values: give one, or one for each of the "
                f"{features} features"
            )
        return array(dtype)

    return beside


@kernel("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(xp: Namespace, x: Array, indices: Array) -> Array:
    features = x.shape[-1] if x.ndim else 1
    columns = checked_indices(xp, indices.reshape(-1), features, "ArrayFeatureExtractor")
    # Converters rely on a vector giving a matrix of one row, as it does in ONNX Runtime.
    return xp.take(x[None] if x.ndim == 1 else x, columns, axis=-1)


@kernel("ai.onnx.ml.Binarizer")
def binarizer(xp: Namespace, x: Array, *, threshold: float) -> Array:
    return (x > threshold).astype(x.dtype)


@kernel("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(xp: Namespace, *xs: Array, inputdimensions: list[int] | None) -> Array:
    """Join the inputs into one row of features for each sample.

    Each input is cut, or padded with zeros, to its entry of `inputdimensions`.
    """
    tables = [
        x.reshape(len(x), math.prod(x.shape[1:])) if x.ndim > 1 else x.reshape(1, -1) for x in xs
    ]
    widths = inputdimensions or [table.shape[1] for table in tables]
    if len(widths) != len(xs) or min(widths) < 0:
        raise ValueError(
            f"inputdimensions is {widths}: give 0 or more for each of the {len(xs)} inputs"
        )
    columns = []
    for table, width in zip(tables, widths, strict=True):
        check_allocation(xp, [len(table), width], 4)
        padding = xp.zeros((len(table), max(width - table.shape[1], 0)), np.float32)
        columns += [table[:, :width].astype(np.float32), padding]
    return xp.concatenate(columns, axis=1)


@kernel("ai.onnx.ml.Imputer", prepares=True)
def imputer(
    xp: Namespace,
    *,
    imputed_value_floats: list[float] | None,
    imputed_value_int64s: list[int] | None,
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Prepared:
    floats = _per_feature(xp, "imputed_value_floats", imputed_value_floats)
    integers = _per_feature(xp, "imputed_value_int64s", imputed_value_int64s)

    def run(x: Array) -> Array:
        if x.dtype.kind != "f":
            return xp.where(x == replaced_value_int64, integers(x, x.dtype), x)
        missing = xp.isnan(x) if math.isnan(replaced_value_float) else x == replaced_value_float
        return xp.where(missing, floats(x, x.dtype), x)

    return run


@kernel("ai.onnx.ml.Normalizer")
def normalizer(xp: Namespace, x: Array, *, norm: str) -> Array:
    if norm not in ("MAX", "L1", "L2"):
        raise ValueError(f"norm is {norm!r}: use MAX, L1 or L2")
    x = _as_real(x)
    if not x.size:
        return x.astype(np.float32)
    if not x.ndim:
        return normalizer(xp, x[None], norm=norm).reshape(())
    if norm == "MAX":
        divisor = x.max(axis=-1, keepdims=True)
    elif norm == "L1":
        divisor = xp.abs(x).sum(axis=-1, keepdims=True)
    else:
        divisor = xp.sqrt((x * x).sum(axis=-1, keepdims=True))
    return (x / xp.where(divisor == 0, 1, divisor)).astype(np.float32, copy=False)


@kernel("ai.onnx.ml.Scaler", prepares=True)
def scaler(xp: Namespace, *, offset: list[float] | None, scale: list[float] | None) -> Prepared:
    offsets = _per_feature(xp, "offset", offset or [0])
    scales = _per_feature(xp, "scale", scale or [1])

    def run(x: Array) -> Array:
        scaled = (_as_real(x) - offsets(x, np.float32)) * scales(x, np.float32)
        return scaled.astype(np.float32, copy=False)

    return run
