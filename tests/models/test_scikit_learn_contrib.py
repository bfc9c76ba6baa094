"""The models for which skl2onnx writes operators of `com.microsoft`."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import Int64TensorType, StringTensorType
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor

import opdock
from one_node import assert_same, normal, session_of, strings

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:The conversion of")
TEXTS = strings(["The first text, of three.", "A second one: the second!", "", "Is this the last?"])


def convert(model, written, *example, **keywords):
    converted = to_onnx(model, *example, target_opset={"": 18, "ai.onnx.ml": 3}, **keywords)
    assert written in {node.op_type for node in converted.graph.node}
    return converted


def assert_runs_alike(converted, x):
    results = opdock.Session(converted).run(None, {"X": x})
    for pair in zip(results, session_of(converted).run(None, {"X": x}), strict=True):
        assert_same(*pair, 1e-4)


@pytest.mark.parametrize(
    ("vectorizer", "options"),
    [
        (TfidfVectorizer(ngram_range=(1, 2)), {}),
        (TfidfVectorizer(stop_words=["the"], token_pattern=r"\b[a-z]{3,}\b"), {}),
        (CountVectorizer(), {"separators": [" ", "[.,:!?]"]}),
        (CountVectorizer(), {"keep_empty_string": True}),
        (CountVectorizer(analyzer="char", ngram_range=(1, 2)), {}),
    ],
)
def test_text(vectorizer, options):
    how = {"initial_types": [("X", StringTensorType([None, 1]))]}
    options = {type(vectorizer): {"locale": "C.UTF-8", **options}}
    converted = convert(vectorizer.fit(TEXTS), "Tokenizer", options=options, **how)
    assert_runs_alike(converted, TEXTS[:, None])


@pytest.mark.parametrize(
    ("kind", "x"),
    [
        (StringTensorType, strings([["ant", "bee"], ["cat", "zèbre"]])),
        (Int64TensorType, np.int64([[3, 9], [-1, 3]])),
    ],
)
def test_hashed_features(kind, x):
    hasher = FeatureHasher(8, input_type="string", dtype=np.float32)
    converted = convert(hasher, "MurmurHash3", initial_types=[("X", kind([None, 2]))])
    assert_runs_alike(converted, x)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (KNeighborsClassifier(3), {"zipmap": False}),
        (LocalOutlierFactor(3, novelty=True), {}),
        (GaussianProcessRegressor(alpha=0.1), {}),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances(model, options, dtype):
    x, unseen = normal(30, 4).astype(dtype), normal(7, 4).astype(dtype)
    model.fit(x, np.int64(x[:, 0] > 0))
    assert_runs_alike(convert(model, "CDist", x[:1], options={"optim": "cdist", **options}), unseen)


def test_a_gaussian_process_classifier_which_onnx_runtime_cannot_run():
    x, unseen = normal(30, 4).astype(float), normal(7, 4).astype(float)
    model = GaussianProcessClassifier().fit(x, np.int64(x[:, 0] > 0))
    converted = convert(model, "Solve", x[:1], options={"zipmap": False})
    labels, shares = opdock.Session(converted).run(None, {"X": unseen})
    assert labels.ravel().tolist() == model.predict(unseen).tolist()
    np.testing.assert_allclose(shares, model.predict_proba(unseen), atol=1e-4)
