"""The linear models of ai.onnx.ml."""

import functools
from collections.abc import Callable

import numpy as np

from opdock_array._scores import as_rows, class_labels, transform
from opdock_array._table import Array, Namespace, Prepared, kernel


def matrix(name: str, values: list[float] | None, rows: int, columns: int) -> np.ndarray:
    """Return an attribute as float32 of this shape."""
    if len(values or ()) != rows * columns:
        raise ValueError(
            f"{name} has {len(values or ())} values, but {rows} x {columns} are needed: "
            "check the number of features in the input"
        )
    return np.array(values or (), np.float32).reshape(rows, columns)


def affine(
    xp: Namespace, weights: list[float] | None, offsets: list[float] | None, count: int
) -> Callable[[Array], Array]:
    """Return the function from rows of features to `count` scores for each."""
    if len(offsets or ()) not in (0, 1, count):
        raise ValueError(
            f"the intercepts are {offsets}: give one, or one for each of {count} scores"
        )
    intercepts = xp.asarray(np.array(offsets, np.float32)) if offsets else None

    @functools.cache
    def coefficients(features: int) -> Array:
        return xp.asarray(matrix("coefficients", weights, count, features)).T

    def scores_of(x: Array) -> Array:
        scores = x @ coefficients(x.shape[1])
        return scores if intercepts is None else scores + intercepts

    return scores_of


@kernel("ai.onnx.ml.LinearRegressor", prepares=True)
def linear_regressor(
    xp: Namespace,
    *,
    coefficients: list[float] | None,
    intercepts: list[float] | None,
    post_transform: str,
    targets: int,
) -> Prepared:
    scores_of = affine(xp, coefficients, intercepts, targets)
    return lambda x: transform(xp, scores_of(as_rows(x)), post_transform)


def classify_linearly(
    labels: np.ndarray, weights: list[float] | None, offsets: list[float] | None, name: str
) -> Prepared:
    """Return the function from samples to labels, and scores with the post_transform `name`."""
    scorer = functools.cache(functools.partial(affine, np, weights, offsets))

    def run(x: Array) -> tuple[Array, Array]:
        x = as_rows(x)
        # Two classes may share one row of weights, which scores the second.
        if len(labels) == 2 and len(weights or ()) == x.shape[1] and len(offsets or ()) <= 1:
            scores = np.concatenate([-(second := scorer(1)(x)), second], axis=1)
        else:
            scores = scorer(len(labels))(x)
        return labels[scores.argmax(axis=1)], transform(np, scores, name)

    return run


@kernel("ai.onnx.ml.LinearClassifier", host_only=True, prepares=True)
def linear_classifier(
    xp: Namespace,
    *,
    classlabels_ints: list[int] | None,
    classlabels_strings: list[str] | None,
    coefficients: list[float],
    intercepts: list[float] | None,
    multi_class: int,
    post_transform: str,
) -> Prepared:
    """Classify by linear scores.

    `multi_class` tells how the model was trained, and changes nothing here.
    """
    labels = class_labels(classlabels_ints, classlabels_strings)
    return classify_linearly(labels, coefficients, intercepts, post_transform)
