"""The operators of ai.onnx.ml, losses and optimisers."""

import math
from typing import Any

import numpy as np

from opdock_core import as_dtype
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._checks import require_rank, require_shape
from opdock_graph._shapes.rules._table import Several, Shape, dtype_rule, shape_rule
from opdock_graph._shapes.rules.sequences import common_shape
from opdock_graph._sizes import Dim
from opdock_graph._sizes.reasoner import Reasoner

_CLASSIFIERS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")
_LISTS = {"floats": "float32", "int64s": "int64", "strings": "string"}
_MAP_TARGETS = {"TO_FLOAT": "float32", "TO_INT64": "int64", "TO_STRING": "string"}


def _ml(*names: str) -> str:
    return " ".join(f"ai.onnx.ml.{name}" for name in names)


def _samples(r: Reasoner, x: Fact) -> Dim:
    """Return the number of samples in an input.

    A vector is one sample.
    """
    return r.unknown() if x.shape is None else x.shape[0] if len(x.shape) > 1 else 1


@shape_rule(_ml("Binarizer", "CategoryMapper", "Imputer", "LabelEncoder", "Normalizer", "Scaler"))
def _unchanged(r: Reasoner, x: Fact, **_: Any) -> Shape:
    return x.dims


@dtype_rule(_ml("LabelEncoder"))
def _encoded(r: Reasoner, x: Fact, *, values_tensor: Any, **given: Any) -> Any:
    listed = (as_dtype(name) for kind, name in _LISTS.items() if given[f"values_{kind}"])
    return next(listed, None if values_tensor is None else values_tensor.dtype)


@dtype_rule(_ml("CategoryMapper"))
def _mapped(r: Reasoner, x: Fact, **_: Any) -> Any:
    return None if x.dtype is None else as_dtype("int64" if x.dtype.hasobject else "string")


@shape_rule(_ml("OneHotEncoder"))
def _one_hot_encoder(r: Reasoner, x: Fact, *, cats_int64s: Any, cats_strings: Any, **_: Any) -> Any:
    if cats_int64s and cats_strings:
        return [*x.dims, r.unknown()]
    return [*x.dims, len(cats_int64s or cats_strings or ())]


@shape_rule(_ml("ArrayFeatureExtractor"))
def _extractor(r: Reasoner, x: Fact, indices: Fact, **_: Any) -> Shape:
    count = r.unknown() if indices.shape is None else math.prod(indices.shape)
    return [*(require_rank(x, 1, "X")[:-1] or [1]), count]


@shape_rule(_ml("FeatureVectorizer"))
def _feature_vectorizer(r: Reasoner, *inputs: Fact, inputdimensions: Any, **_: Any) -> Shape:
    return [_samples(r, inputs[0]), sum(inputdimensions) if inputdimensions else r.unknown()]


@shape_rule(_ml("DictVectorizer"))
def _dict_vectorizer(r: Reasoner, x: Fact, **given: Any) -> Shape:
    return [1, len(given["string_vocabulary"] or given["int64_vocabulary"] or ())]


@shape_rule(_ml("CastMap"))
def _cast_map(r: Reasoner, x: Fact, *, map_form: str, max_map: int, **_: Any) -> Shape:
    return [1, max_map if map_form == "SPARSE" else r.unknown()]


@dtype_rule(_ml("CastMap"))
def _cast_map_dtype(r: Reasoner, x: Fact, *, cast_to: str, **_: Any) -> Any:
    return as_dtype(_MAP_TARGETS[cast_to]) if cast_to in _MAP_TARGETS else None


@shape_rule(_ml(*_CLASSIFIERS))
def _classifier(r: Reasoner, x: Fact, **_: Any) -> Several:
    # With two classes, the number of scores depends on how the converter wrote the weights.
    return Several([[_samples(r, x)], [_samples(r, x), r.unknown()]])


@dtype_rule(_ml(*_CLASSIFIERS))
def _labels(r: Reasoner, x: Fact, *, classlabels_strings: Any, **_: Any) -> list[Any]:
    return [np.dtype(object if classlabels_strings else np.int64)]


@shape_rule(_ml("LinearRegressor", "SVMRegressor", "TreeEnsemble", "TreeEnsembleRegressor"))
def _regressor(r: Reasoner, x: Fact, **given: Any) -> Shape:
    return [_samples(r, x), given.get("targets", given.get("n_targets", 1)) or r.unknown()]


@shape_rule("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(r: Reasoner, x: Fact, target: Fact, weight: Any, *, reduction: str, **_: Any) -> Several:
    if x.shape is not None:
        batch, classes, *rest = require_rank(x, 2, "the input")
        require_shape(r, target, [batch, *rest], "the target")
        require_shape(r, weight, [classes], "the weight")
    return Several([target.shape if reduction == "none" else [], x.shape])


_OPTIMIZERS = " ".join(f"ai.onnx.preview.training.{n}" for n in ("Adagrad", "Adam", "Momentum"))


def _updated(inputs: tuple[Fact, ...], outputs: int) -> list[tuple[Fact, ...]]:
    """Return for each output the tensor that it belongs to, its gradient and its accumulators."""
    count = len(inputs) - outputs
    return [inputs[index % count :: count] for index in range(outputs)] if count > 0 else []


@shape_rule(_OPTIMIZERS)
def _optimizer(r: Reasoner, rate: Fact, step: Fact, *inputs: Fact, outputs: int, **_: Any) -> Any:
    return Several(common_shape(r, *group) for group in _updated(inputs, outputs))


@dtype_rule(_OPTIMIZERS)
def _optimized(r: Reasoner, rate: Fact, step: Fact, *inputs: Fact, outputs: int, **_: Any) -> Any:
    return [group[0].dtype for group in _updated(inputs, outputs)]
