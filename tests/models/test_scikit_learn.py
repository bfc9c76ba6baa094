"""Models converted by skl2onnx give scikit-learn's answers."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import (
    DictionaryType,
    FloatTensorType,
    Int64TensorType,
    StringTensorType,
)
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.compose import ColumnTransformer
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

import opdock

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::FutureWarning"
    ),
]
SEEDED = {"random_state": 0}
FEW = {"n_estimators": 8, **SEEDED}
NAMES = np.array(["ant", "bee", "cat", "dog"])


def samples(classes=2):
    x, y = make_classification(240, 6, n_informative=4, n_classes=classes, **SEEDED)
    return x[:160].astype(np.float32), y[:160], x[160:].astype(np.float32)


def convert(model, x=None, **keywords):
    converted = to_onnx(model, x, target_opset={"": 18, "ai.onnx.ml": 3}, **keywords)
    return opdock.Session(converted.SerializeToString())


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def assert_classifies_alike(model, x):
    labels, maps = convert(model, x[:1]).run(None, {"X": x})
    assert labels.tolist() == model.predict(x).tolist()
    assert_close([[row[label] for label in model.classes_] for row in maps], model.predict_proba(x))


CLASSIFIERS = {
    "logistic": lambda: linear_model.LogisticRegression(),
    "tree": lambda: tree.DecisionTreeClassifier(**SEEDED),
    "forest": lambda: ensemble.RandomForestClassifier(min_samples_leaf=3, **FEW),
    "extra trees": lambda: ensemble.ExtraTreesClassifier(min_samples_leaf=3, **FEW),
    "boosted": lambda: ensemble.GradientBoostingClassifier(**FEW),
    "histogram boosted": lambda: ensemble.HistGradientBoostingClassifier(max_iter=8, **SEEDED),
    "adaboost": lambda: ensemble.AdaBoostClassifier(**FEW),
    "bayes": lambda: GaussianNB(),
    "network": lambda: MLPClassifier((8,), max_iter=20, **SEEDED),
    "rbf svm": lambda: svm.SVC(probability=True, **SEEDED),
    "polynomial svm": lambda: svm.SVC(kernel="poly", coef0=1, probability=True, **SEEDED),
    "linear svm": lambda: svm.SVC(kernel="linear", probability=True, **SEEDED),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("labels", [np.array([3, 7]), NAMES], ids=["two numbers", "four names"])
def test_classifiers(name, labels):
    x, y, unseen = samples(len(labels))
    assert_classifies_alike(CLASSIFIERS[name]().fit(x, labels[y]), unseen)


@pytest.mark.parametrize("make", [svm.SVC, svm.LinearSVC, linear_model.RidgeClassifier])
@pytest.mark.parametrize("classes", [2, 4])
def test_classifiers_that_give_margins(make, classes):
    x, y, unseen = samples(classes)
    model = make().fit(x, y)
    options = {"zipmap": False} if make is svm.SVC else None
    labels, margins = convert(model, x[:1], options=options).run(None, {"X": unseen})
    assert labels.tolist() == model.predict(unseen).tolist()
    if classes > 2 and make is not linear_model.RidgeClassifier:
        assert_close(margins, model.decision_function(unseen))


REGRESSORS = {
    "linear": lambda: linear_model.LinearRegression(),
    "forest": lambda: ensemble.RandomForestRegressor(**FEW),
    "boosted": lambda: ensemble.GradientBoostingRegressor(**FEW),
    "histogram boosted": lambda: ensemble.HistGradientBoostingRegressor(max_iter=8, **SEEDED),
    "rbf svm": lambda: svm.SVR(),
    "sigmoid svm": lambda: svm.NuSVR(kernel="sigmoid", gamma=0.02, coef0=0.1),
    "linear svm": lambda: svm.LinearSVR(**SEEDED),
}


@pytest.mark.parametrize(
    ("name", "targets"), [*((name, 1) for name in REGRESSORS), ("linear", 3), ("forest", 3)]
)
def test_regressors(name, targets):
    x, _, unseen = samples()
    model = REGRESSORS[name]().fit(x, np.sin(x[:, :targets]).squeeze() + 2)
    (y,) = convert(model, x[:1]).run(None, {"X": unseen})
    assert_close(y.squeeze(), model.predict(unseen))


@pytest.mark.parametrize(
    "model", [svm.OneClassSVM(), ensemble.IsolationForest(n_estimators=3, **SEEDED)]
)
def test_outlier_detectors(model):
    x, _, unseen = samples()
    labels, scores = convert(model.fit(x), x[:1]).run(None, {"X": unseen})
    assert labels.ravel().tolist() == model.predict(unseen).tolist()
    assert_close(scores.ravel(), model.decision_function(unseen))


def test_an_rbf_kernel_survives_features_far_from_zero():
    x, y, unseen = samples()
    model = svm.SVR(gamma=0.1).fit(x + 3000, y)
    (predicted,) = convert(model, x[:1]).run(None, {"X": unseen + 3000})
    assert_close(predicted.ravel(), model.predict(unseen + 3000))


def test_missing_values_pass_through_a_pipeline_and_through_boosted_trees():
    x, y, unseen = samples(3)
    x[::5, 1] = unseen[::3, 1] = unseen[::4, 2] = np.nan
    pipeline = make_pipeline(
        SimpleImputer(),
        preprocessing.StandardScaler(),
        PCA(4),
        preprocessing.Normalizer(),
        linear_model.LogisticRegression(),
    )
    assert_classifies_alike(pipeline.fit(x, y), unseen)
    assert_classifies_alike(CLASSIFIERS["histogram boosted"]().fit(x, y), unseen)


def test_columns_of_text_and_of_numbers():
    x, y, _ = samples()
    columns = {"size": x[:, :1], "kind": NAMES[y + (x[:, 1] > 0)][:, None], "legs": y[:, None] * 2}
    table = np.hstack([column.astype(object) for column in columns.values()])
    prepare = ColumnTransformer(
        [
            ("size", preprocessing.MinMaxScaler(), [0]),
            ("kind", preprocessing.OneHotEncoder(handle_unknown="ignore"), [1]),
            ("legs", preprocessing.OrdinalEncoder(), [2]),
        ]
    )
    model = make_pipeline(prepare, linear_model.Ridge()).fit(table, x[:, 2])
    table[0, 1] = columns["kind"][0, 0] = "elk"
    kinds = FloatTensorType, StringTensorType, Int64TensorType
    types = [(name, kind([None, 1])) for name, kind in zip(columns, kinds, strict=True)]
    (predicted,) = convert(model, initial_types=types).run(None, columns)
    assert_close(predicted.ravel(), model.predict(table))


def test_a_map_as_the_input():
    rows = [{"a": 1.0, "b": 2.0}, {"b": 1.0, "c": 5.0}, {"a": 3.0}]
    model = make_pipeline(DictVectorizer(sparse=False), linear_model.Ridge()).fit(rows, [1, 2, 4])
    types = [("X", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    (predicted,) = convert(model, initial_types=types).run(None, {"X": rows[1]})
    assert_close(predicted.ravel(), model.predict(rows[1:2]))
