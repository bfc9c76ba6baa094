"""At least one call of each portable operator, in dtypes that a GPU has."""

import collections
import functools
import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from kernel_checks import f32, i64
from opdock_simulator._strict_namespace import DTYPES

MATRIX = f32([[1, -2], [3, 4]])
PARTS = [MATRIX, -MATRIX]
GATES = np.arange(-8, 8, dtype=np.int8).reshape(1, 2, 8)
LABELS = {"classlabels_ints": [0, 1], "num_outputs": 2}
STUMP = {
    "n_targets": 1,
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [2.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [5.0, 7.0],
}
#: Inputs and attributes for the operators that ONNX has no case of a single node for.
OUR_CASES = {
    "ConcatFromSequence": ([PARTS], {"axis": 0}),
    "EluGradient": (PARTS, {}),
    "MaxRoiPool": ([MATRIX[None, None], f32([[0, 0, 0, 1, 1]])], {"pooled_shape": [1, 2]}),
    "Multinomial": ([MATRIX], {"seed": 1.0}),
    "Optional": ([MATRIX], {}),
    "RandomNormal": ([], {"shape": [2], "seed": 1.0}),
    "RandomNormalLike": ([MATRIX], {"seed": 1.0}),
    "RandomUniform": ([], {"shape": [2], "seed": 1.0}),
    "RandomUniformLike": ([MATRIX], {"seed": 1.0}),
    "ReluGradient": (PARTS, {}),
    "SequenceAt": ([PARTS, i64(-1)], {}),
    "SequenceConstruct": (PARTS, {}),
    "SequenceEmpty": ([], {}),
    "SequenceErase": ([PARTS, i64(0)], {}),
    "SequenceLength": ([PARTS], {}),
    "SigmoidGradient": (PARTS, {}),
    "TanhGradient": (PARTS, {}),
    "ai.onnx.ml.FeatureVectorizer": (PARTS, {"inputdimensions": [1, 3]}),
    "ai.onnx.ml.Imputer": ([MATRIX], {"imputed_value_floats": [0.0], "replaced_value_float": 3.0}),
    "ai.onnx.ml.LabelEncoder": ([i64([3, 4, 1])], {"keys_int64s": [1, 3], "values_int64s": [7, 8]}),
    "ai.onnx.ml.LinearClassifier": ([MATRIX], {"coefficients": [1.0, 2.0, -1.0, 0.5], **LABELS}),
    "ai.onnx.ml.OneHotEncoder": ([i64([1, 7])], {"cats_int64s": [7, 1]}),
    "ai.onnx.ml.LinearRegressor": ([MATRIX], {"coefficients": [1.0, 2.0], "intercepts": [3.0]}),
    "ai.onnx.ml.Normalizer": ([MATRIX], {"norm": "L2"}),
    "ai.onnx.ml.SVMClassifier": (
        [MATRIX],
        {
            **LABELS,
            "coefficients": [2.0, -1.0],
            "rho": [1.0],
            "support_vectors": [1.0, 2.0, -1.0, 0.5],
            "vectors_per_class": [1, 1],
        },
    ),
    "ai.onnx.ml.TreeEnsembleClassifier": (
        [MATRIX],
        {
            **{
                key.replace("target_", "class_"): x
                for key, x in STUMP.items()
                if key != "n_targets"
            },
            "classlabels_int64s": [0, 1],
            "num_outputs": 2,
        },
    ),
    "ai.onnx.ml.SVMRegressor": (
        [MATRIX],
        {
            "coefficients": [2.0],
            "kernel_params": [0.5, 0.0, 1.0],
            "kernel_type": "RBF",
            "n_supports": 1,
            "rho": [1.0],
            "support_vectors": [1.0, -1.0],
        },
    ),
    "ai.onnx.ml.Scaler": ([MATRIX], {"offset": [1.0, 2.0], "scale": [3.0, 4.0]}),
    "ai.onnx.ml.TreeEnsembleRegressor": ([MATRIX], STUMP),
    "com.microsoft.DynamicQuantizeLSTM": (
        [MATRIX[None], GATES, GATES, *[None] * 5, *[f32([0.1]), np.int8([0])] * 2],
        {"hidden_size": 2},
    ),
}


def _value(value):
    if isinstance(value, list):
        return [_value(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _fits_a_gpu(value):
    if isinstance(value, list):
        return all(map(_fits_a_gpu, value))
    return value is None or getattr(value, "dtype", None) in DTYPES


def _node_case(test, values):
    (node,) = test.model.graph.node
    feeds = {tensor.name: _value(tensor) for tensor in test.model.graph.initializer}
    feeds.update(zip((formal.name for formal in test.model.graph.input), values, strict=False))
    opset = next(entry.version for entry in test.model.opset_import if entry.domain == node.domain)
    keywords = {a.name: _value(onnx.helper.get_attribute_value(a)) for a in node.attribute}
    keywords["num_outputs"] = len(node.output)
    return test.name, opset, [feeds.get(name) for name in node.input], keywords


@functools.cache
def cases():
    """For each operator, the name, opset, inputs and keywords of each case."""
    found = collections.defaultdict(list)
    for op, (inputs, attributes) in OUR_CASES.items():
        found[op].append((op, None, inputs, attributes))
    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    for test in tests:
        node, *others = test.model.graph.node
        inputs, outputs = (_value(list(values)) for values in test.data_sets[0])
        if not others and _fits_a_gpu([inputs, outputs]):
            found[f"{node.domain}.{node.op_type}".lstrip(".")].append(_node_case(test, inputs))
    return found
