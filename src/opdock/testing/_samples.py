"""Calls that no schema suggests: those of a plugin's author, of ONNX's suite, and a few of ours."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from opdock.testing._guessing import is_standard
from opdock.testing._trial import Trial
from opdock_core import ArgumentError, Schema
from opdock_core.planning import Target, as_array
from opdock_graph.suite import node_cases

#: An operator's name, its inputs, and perhaps its attributes.
Sample: TypeAlias = tuple[str, Sequence[Any]] | tuple[str, Sequence[Any], Mapping[str, Any]]

_MATRIX = np.array([[1, -2], [3, 4]], np.float32)
_PARTS = [_MATRIX, -_MATRIX]
_REGION = np.array([[0, 0, 0, 1, 1]], np.float32)
_ML = "ai.onnx.ml."
_STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [2.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
_LEAVES = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [0.25, 0.75]}
_LEAVES_OF_CLASSES = {f"class_{key}": value for key, value in _LEAVES.items()}
_LABELS = {"classlabels_ints": [0, 1], "num_outputs": 2}
_SVM = {"coefficients": [2.0, -1.0], "rho": [1.0]}
_RBF = {**_SVM, "kernel_type": "RBF", "kernel_params": [0.5, 0.0, 1.0]}
_RBF["support_vectors"] = [1.0, 2.0, -1.0, 0.5]
_GATES = np.arange(-8, 8, dtype=np.int8).reshape(1, 2, 8)
_CODING = np.array([0.1], np.float32), np.zeros(1, np.int8)
#: For the operators, and old forms, that ONNX has no case of a single node for.
_OURS: dict[str, tuple[list[Any], dict[str, Any]]] = {
    "Cast": ([_MATRIX], {"to": "INT32"}),
    "ConcatFromSequence": ([_PARTS], {"axis": 0}),
    "Constant": ([], {"value": _MATRIX}),
    "MaxRoiPool": ([_MATRIX[None, None], _REGION], {"pooled_shape": [1, 2]}),
    "RandomNormal": ([], {"shape": [2]}),
    "RandomUniform": ([], {"shape": [2]}),
    "SequenceAt": ([_PARTS, np.array(-1)], {}),
    "SequenceErase": ([_PARTS, np.array(0)], {}),
    "SequenceLength": ([_PARTS], {}),
    _ML + "CastMap": ([{1: 0.5, 0: 2.0}], {}),
    _ML + "CategoryMapper": ([np.array([1, 7])], {"cats_int64s": [1], "cats_strings": ["a"]}),
    _ML + "DictVectorizer": ([{"a": 0.5}], {"string_vocabulary": ["b", "a"]}),
    _ML + "FeatureVectorizer": (_PARTS, {"inputdimensions": [1, 3]}),
    _ML + "Imputer": ([_MATRIX], {"imputed_value_floats": [0.0], "replaced_value_float": 3.0}),
    _ML + "LabelEncoder": ([np.array([1, 7])], {"classes_strings": ["a", "b"]}),
    _ML + "LinearClassifier": ([_MATRIX], {"coefficients": [1.0, 2.0, -1.0, 0.5], **_LABELS}),
    _ML + "LinearRegressor": ([_MATRIX], {"coefficients": [1.0, 2.0], "intercepts": [3.0]}),
    _ML + "OneHotEncoder": ([np.array([1, 7])], {"cats_int64s": [7, 1]}),
    _ML + "SVMClassifier": ([_MATRIX], {**_SVM, "coefficients": [1.0, 2.0, -1.0, 0.5], **_LABELS}),
    _ML + "SVMRegressor": ([_MATRIX], _SVM),
    _ML + "Scaler": ([_MATRIX], {"offset": [1.0, 2.0], "scale": [3.0, 4.0]}),
    _ML + "TreeEnsembleClassifier": (
        [_MATRIX],
        {**_STUMP, **_LEAVES_OF_CLASSES, "classlabels_int64s": [0, 1], "num_outputs": 2},
    ),
    _ML + "TreeEnsembleRegressor": (
        [_MATRIX],
        {**_STUMP, **{f"target_{key}": value for key, value in _LEAVES.items()}, "n_targets": 1},
    ),
    _ML + "ZipMap": ([_MATRIX], {"classlabels_int64s": [3, 5]}),
    "com.microsoft.DynamicQuantizeLSTM": (
        [_MATRIX[None], _GATES, _GATES, *[None] * 5, *_CODING, *_CODING],
        {"hidden_size": 2},
    ),
    "com.microsoft.Tokenizer": (
        [np.array(["a bc", "d"], object)],
        {"mark": 0, "mincharnum": 1, "pad_value": "#", "separators": [" "]},
    ),
}
#: A machine with support vectors has little code in common with a linear one.
_WITH_VECTORS = {
    _ML + "SVMClassifier": {**_RBF, **_LABELS, "vectors_per_class": [1, 1]},
    _ML + "SVMRegressor": {**_RBF, "n_supports": 2},
}


def authors_trials(samples: Iterable[Sample], host: Target) -> dict[str, list[Trial]]:
    """Check the samples against their schemas, and return them by operator."""
    found: dict[str, list[Trial]] = {}
    for sample in samples:
        match sample:
            case (str(op), [*inputs]):
                keywords: Mapping[str, Any] = {}
            case (str(op), [*inputs], {**given}):
                keywords = given
            case _:
                raise ArgumentError(
                    "A sample is (operator, [inputs]) or (operator, [inputs], {attributes}), "
                    f"not {sample!r:.200}."
                )
        values = [_on_host(x, host) for x in inputs]
        trial = _trial(host.snapshot.schema(op), values, keywords, promised=True)
        trial.call(host.device)
        found.setdefault(op, []).append(trial)
    return found


def _on_host(x: Any, host: Target) -> Any:
    is_sequence = isinstance(x, list) and x and all(isinstance(item, np.ndarray) for item in x)
    if x is None or isinstance(x, dict) or is_sequence:
        return x
    return host.place(as_array(x, host), host=True)


def _trial(schema: Schema, inputs: list[Any], keywords: Mapping[str, Any], promised: bool) -> Trial:
    required = [i + 1 for i, formal in enumerate(schema.outputs) if not formal.optional]
    count = keywords.get("num_outputs") or max(required, default=1)
    attributes = {k: v for k, v in keywords.items() if k != "num_outputs" or k in schema.attributes}
    return Trial(schema, tuple(inputs), attributes, count, promised=promised)


def known_trials(schema: Schema, host: Target) -> Iterator[Trial]:
    """Yield the known calls of an operator, whichever version each was written for."""
    if schema.name in _OURS:
        yield _trial(schema, *_OURS[schema.name], promised=False)
    if schema.name in _WITH_VECTORS:
        yield _trial(schema, [_MATRIX], _WITH_VECTORS[schema.name], promised=False)
    for case in node_cases() if is_standard(schema) else ():
        if case.ops == (schema.name,) and case.graph.nodes:
            (node,), values = case.graph.nodes, {**case.graph.constants, **case.feeds}
            with contextlib.suppress(ArgumentError):
                inputs = tuple(_on_host(values.get(name), host) for name in node.inputs)
                yield Trial(schema, inputs, node.attributes, len(node.outputs))
