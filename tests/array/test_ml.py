from statistics import NormalDist

import numpy as np
import pytest

import opdock
from one_node import assert_agrees, assert_same, normal, run, run_everywhere, strings
from opdock import OpdockError

ML = "ai.onnx.ml."
NAN = float("nan")
f32 = np.float32


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("ArrayFeatureExtractor", (normal(4), np.int64([[3], [0]])), {}),
        ("ArrayFeatureExtractor", (normal(2, 3, 4), np.int64([1])), {}),
        ("Binarizer", (f32([-1, 0.5, 0.75]),), {"threshold": 0.5}),
        ("FeatureVectorizer", (normal(2, 3), normal(2, 1)), {"inputdimensions": [2, 3]}),
        ("FeatureVectorizer", (np.int64([1, 2]),), {"inputdimensions": [2]}),
        (
            "Imputer",
            (f32([[NAN, 0], [1, NAN]]),),
            {"imputed_value_floats": [5.0, 6.0], "replaced_value_float": NAN},
        ),
        ("Imputer", (np.int64([[0, 2**62 + 1]]),), {"imputed_value_int64s": [2**62 + 3]}),
        *(
            ("Normalizer", (x,), {"norm": norm})
            for norm in ("MAX", "L1", "L2")
            for x in (f32([[0, 0], [-4, 3], [-1, -2]]), np.int32([3, -4]))
        ),
        ("Scaler", (np.int64([[1, 2], [3, 4]]),), {"offset": [0.5, 1.0], "scale": [2.0, 0.25]}),
        ("Scaler", (np.float64([1e9 + 1]),), {"offset": [1e9], "scale": [2.0]}),
        (
            "LinearRegressor",
            (normal(3, 2),),
            {"coefficients": [1.0, 2.0, 3.0, 4.0], "intercepts": [1.0, -1.0], "targets": 2},
        ),
        (
            "SVMRegressor",
            (normal(5, 2),),
            {"coefficients": [1.0, 2.0], "rho": [0.5], "one_class": 1, "kernel_params": [0.0] * 3},
        ),
    ],
)
def test_numeric_operators_agree_with_onnx_runtime(op, inputs, attributes):
    assert_agrees(ML + op, *inputs, tolerance=1e-6, **attributes)


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
def test_a_linear_classifier_agrees_with_onnx_runtime(transform):
    assert_agrees(
        ML + "LinearClassifier",
        f32([[1, 0], [-2, 3], [50, -900]]),
        runner=run,
        num_outputs=2,
        tolerance=1e-6,
        classlabels_strings=["a", "b", "c"],
        coefficients=[1.0, 0.0, 0.0, 1.0, -1.0, -1.0],
        intercepts=[0.0, 0.0, 0.5],
        post_transform=transform,
    )


def test_one_row_of_weights_scores_the_second_of_two_classes():
    attributes = {"classlabels_ints": [7, 9], "coefficients": [1.0], "post_transform": "LOGISTIC"}
    labels, scores = run(ML + "LinearClassifier", np.log(f32([[3], [0.25]])), **attributes)
    assert_same(labels, np.int64([9, 7]))
    assert_same(scores, f32([[0.25, 0.75], [0.8, 0.2]]), 1e-6)


def test_probit_is_the_normal_quantile():
    p = f32([0.001, 0.1, 0.5, 0.6, 0.975])
    y = run_everywhere(
        ML + "LinearRegressor",
        f32([*p, 0, 1])[:, None],
        coefficients=[1.0],
        post_transform="PROBIT",
    )
    assert_same(y[:, 0], f32([*map(NormalDist().inv_cdf, p.tolist()), -np.inf, np.inf]), 1e-4)


def test_labels_match_nan_and_the_last_of_equal_keys():
    attributes = {"keys_floats": [0.1, NAN, 0.1, 0.0], "values_strings": ["a", "b", "c", "d"]}
    y = run(ML + "LabelEncoder", f32([[0.1, NAN], [-0.0, 9]]), **attributes)
    assert_same(y, strings([["c", "b"], ["d", "_Unused"]]))


def test_labels_keep_large_integers_apart_and_take_the_dtype_of_their_values():
    attributes = {"keys_int64s": [2**60, 2**60 + 1], "values_tensor": np.int16([1, 2])}
    assert_same(run(ML + "LabelEncoder", np.int64(2**60 + 1), **attributes), np.int16(2))
    assert_same(run(ML + "LabelEncoder", np.int64([]), **attributes), np.int16([]))


def test_the_first_label_encoder_goes_both_ways_by_position():
    encode = opdock.Functional.opset(1)[ML + "LabelEncoder"]
    attributes = {"classes_strings": ["a", "b"], "default_string": "?", "engine": "NUMPY"}
    assert_same(encode(strings(["b", "z"]), **attributes), np.int64([1, -1]))
    assert_same(encode(np.int64([1, -1, 2, -2]), **attributes), strings(["b", "?", "?", "?"]))


@pytest.mark.parametrize(
    ("op", "x", "attributes"),
    [
        (
            "CategoryMapper",
            strings(["b", "z"]),
            {"cats_strings": ["a", "b"], "cats_int64s": [5, 3]},
        ),
        ("CategoryMapper", np.int64([[3, 4]]), {"cats_strings": ["a", "b"], "cats_int64s": [5, 3]}),
        ("OneHotEncoder", f32([[2.9], [-1], [7]]), {"cats_int64s": [2, -1, 0]}),
        ("OneHotEncoder", strings(["b", "z"]), {"cats_strings": ["b", "a"]}),
    ],
)
def test_categories_agree_with_onnx_runtime(op, x, attributes):
    assert_agrees(ML + op, x, runner=run, **attributes)


def test_maps_become_rows():
    y = run(ML + "DictVectorizer", {"a": 4, "c": 8.0, "?": 1.0}, string_vocabulary=list("acbz"))
    assert_same(y, f32([[4, 8, 0, 0]]))
    y = run(ML + "DictVectorizer", {3: "x"}, int64_vocabulary=[1, 3])
    assert_same(y, strings([["", "x"]]))
    assert_same(run(ML + "CastMap", {3: "1.5", 1: "2"}), f32([[2, 1.5]]))
    y = run(ML + "CastMap", {3: 1.5, 1: 2.0}, cast_to="TO_INT64", map_form="SPARSE", max_map=5)
    assert_same(y, np.int64([[0, 2, 0, 1, 0]]))


@pytest.mark.parametrize("keys", [{"keys_int64s": [2**32]}, {"keys_tensor": np.int64([2**32])}])
def test_a_key_does_not_wrap_around_to_match_a_narrower_input(keys):
    assert_same(run(ML + "LabelEncoder", np.int32([0]), values_int64s=[5], **keys), np.int64([-1]))


def test_rows_become_maps():
    assert run(ML + "ZipMap", f32([0.25, 0.75]), classlabels_int64s=[9, 4]) == [{9: 0.25, 4: 0.75}]
    assert run(ML + "ZipMap", np.zeros((0, 1), f32), classlabels_strings=["a"]) == []


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("ArrayFeatureExtractor", (normal(2, 3), [3]), {}, "index 3 is out of range"),
        ("FeatureVectorizer", (normal(2, 3),), {"inputdimensions": [-1]}, "0 or more"),
        (
            "LinearRegressor",
            (normal(2, 1),),
            {"coefficients": [1.0], "intercepts": [1.0, 2.0]},
            "each of 1 scores",
        ),
        (
            "SVMClassifier",
            (normal(2, 1),),
            {"classlabels_ints": [0, 1], "vectors_per_class": [2]},
            "each of 2 classes",
        ),
        (
            "SVMRegressor",
            (normal(2, 1),),
            {"n_supports": 1, "support_vectors": [1.0], "kernel_params": [1.0]},
            "gamma, coef0 and degree",
        ),
        ("CastMap", ({5: 1.0},), {"map_form": "SPARSE", "max_map": 5}, "max_map is 5"),
        ("LabelEncoder", ([1],), {"keys_strings": ["a"], "values_int64s": [1]}, "input is int64"),
        ("LabelEncoder", ([1],), {"keys_int64s": [1, 2], "values_int64s": [1]}, "2 keys but 1"),
        ("LinearRegressor", (normal(2, 3),), {"coefficients": [1.0] * 6}, "number of features"),
        ("OneHotEncoder", ([1, 8],), {"cats_int64s": [1], "zeros": 0}, "8 is not among"),
        ("Scaler", (normal(2, 3),), {"offset": [1.0, 2.0]}, "each of the 3 features"),
        ("ZipMap", (normal(2, 3),), {"classlabels_int64s": [1, 2]}, "rows of 2"),
    ],
)
def test_mistakes_are_named(op, inputs, attributes, message):
    with pytest.raises(OpdockError, match=message):
        run(ML + op, *inputs, **attributes)
