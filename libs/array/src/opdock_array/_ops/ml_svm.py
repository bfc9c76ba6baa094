"""The support vector machines of ai.onnx.ml."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from opdock_array._ops.ml_linear import affine, classify_linearly, matrix
from opdock_array._scores import as_rows, class_labels, transform
from opdock_array._special import sigmoid
from opdock_array._table import Array, Namespace, Prepared, kernel


def kernel_parameters(kernel_type: str, kernel_params: list[float] | None) -> list[float]:
    """Return gamma, coef0 and degree."""
    if kernel_type not in ("LINEAR", "POLY", "RBF", "SIGMOID"):
        raise ValueError(f"kernel_type is {kernel_type!r}: use LINEAR, POLY, RBF or SIGMOID")
    if len(kernel_params or ()) not in (0, 3):
        raise ValueError(f"kernel_params is {kernel_params}: give gamma, coef0 and degree")
    return kernel_params or [0.0, 0.0, 0.0]


def _similarities(
    xp: Namespace,
    support_vectors: list[float] | None,
    count: int,
    kernel_type: str,
    kernel_params: list[float] | None,
) -> Callable[[Array], Array]:
    """Return the kernel function, of each sample with each support vector."""
    gamma, offset, degree = kernel_parameters(kernel_type, kernel_params)

    @functools.cache
    def vectors(features: int) -> Array:
        rows = matrix("support_vectors", support_vectors, count, features)
        return xp.asarray(rows.astype(np.float64) if kernel_type == "RBF" else rows).T

    def radial(x: Array) -> Array:
        # Expanding |x - v|^2 makes it a matrix product, but cancels too badly for float32.
        wide, columns = x.astype(np.float64), vectors(x.shape[1])
        squares = (wide * wide).sum(axis=1, keepdims=True) + (columns * columns).sum(axis=0)
        return xp.exp((-gamma * (squares - 2 * (wide @ columns))).astype(x.dtype))

    def of_products(x: Array) -> Array:
        products = x @ vectors(x.shape[1])
        if kernel_type == "POLY":
            return (gamma * products + offset) ** degree
        return xp.tanh(gamma * products + offset) if kernel_type == "SIGMOID" else products

    return radial if kernel_type == "RBF" else of_products


@kernel("ai.onnx.ml.SVMRegressor", prepares=True)
def svm_regressor(
    xp: Namespace,
    *,
    coefficients: list[float] | None,
    kernel_params: list[float] | None,
    kernel_type: str,
    n_supports: int,
    one_class: int,
    post_transform: str,
    rho: list[float] | None,
    support_vectors: list[float] | None,
) -> Prepared:
    scores_of, similarities = affine(xp, coefficients, rho, 1), None
    if n_supports:
        similarities = _similarities(xp, support_vectors, n_supports, kernel_type, kernel_params)

    def run(x: Array) -> Array:
        scores = scores_of(similarities(as_rows(x)) if similarities else as_rows(x))
        if one_class:
            scores = 2 * (scores > 0).astype(np.float32) - 1
        return transform(xp, scores, post_transform)

    return run


def _couple(wins: Array) -> Array:
    """Class probabilities from `wins[:, i, j]`, the probability that class i beats class j.

    This is the second method of Wu, Lin and Weng (2004). It stops each sample where LIBSVM does,
    for the exact solution differs from scikit-learn's answer in the third digit.
    """
    samples, classes, _ = wins.shape
    q = -wins * wins.swapaxes(1, 2)
    q[:, range(classes), range(classes)] = (wins * wins).sum(axis=1)
    result = np.full((samples, classes), 1 / classes, wins.dtype)
    active = np.arange(samples)

    def products(p: Array) -> tuple[Array, Array]:
        qp = (q @ p[:, :, None])[:, :, 0]
        return qp, (p * qp).sum(axis=1, keepdims=True)

    for _ in range(max(100, classes)):
        qp, pqp = products(result[active])
        unsettled = np.abs(qp - pqp).max(axis=1) >= 0.005 / classes
        active, q = active[unsettled], q[unsettled]
        if not active.size:
            break
        p = result[active]
        for index in range(classes):
            qp, pqp = products(p)
            p[:, index] += (pqp[:, 0] - qp[:, index]) / q[:, index, index]
            p /= p.sum(axis=1, keepdims=True)
        result[active] = p
    return result


def class_edges(vectors_per_class: list[int] | None, classes: int) -> list[int]:
    """Return where each class's support vectors start, and where the last one's end."""
    edges = [0, *itertools.accumulate(vectors_per_class or ())]
    if edges[-1] and (len(edges) <= classes or edges != sorted(edges)):
        raise ValueError(
            f"vectors_per_class is {vectors_per_class}: give a count for each of {classes} classes"
        )
    return edges


@kernel("ai.onnx.ml.SVMClassifier", host_only=True, prepares=True)
def svm_classifier(
    xp: Namespace,
    *,
    classlabels_ints: list[int] | None,
    classlabels_strings: list[str] | None,
    coefficients: list[float] | None,
    kernel_params: list[float] | None,
    kernel_type: str,
    post_transform: str,
    prob_a: list[float] | None,
    prob_b: list[float] | None,
    rho: list[float] | None,
    support_vectors: list[float] | None,
    vectors_per_class: list[int] | None,
) -> Prepared:
    """Classify by the votes of each pair of classes, as LIBSVM does.

    Without `prob_a`, the scores are the pairs'.
    """
    labels = class_labels(classlabels_ints, classlabels_strings)
    classes, edges = len(labels), class_edges(vectors_per_class, len(labels))
    if not edges[-1]:
        return classify_linearly(labels, coefficients, rho, post_transform)
    similarities = _similarities(xp, support_vectors, edges[-1], kernel_type, kernel_params)
    weights = matrix("coefficients", coefficients, classes - 1, edges[-1])
    spans = list(itertools.starmap(slice, itertools.pairwise(edges)))
    first, second = np.triu_indices(classes, 1)
    biases = matrix("rho", rho, 1, len(first))
    if prob_a:
        slope = matrix("prob_a", prob_a, 1, len(first))
        shift = matrix("prob_b", prob_b, 1, len(first))

    def table(of_first: Array, dtype: np.dtype[np.generic]) -> Array:
        wins = np.zeros((len(of_first), classes, classes), dtype)
        wins[:, first, second], wins[:, second, first] = of_first, 1 - of_first
        return wins

    def run(x: Array) -> tuple[Array, Array]:
        similar = similarities(x := as_rows(x))
        # shares[:, i, k] is what class i's vectors add to its contest with the k-th other class.
        shares = np.stack([similar[:, span] @ weights[:, span].T for span in spans], axis=1)
        scores = shares[:, first, second - 1] + shares[:, second, first] + biases
        winners = table(scores > 0, x.dtype).sum(axis=2).argmax(axis=1)
        if prob_a:
            chances = sigmoid(xp, -(scores * slope + shift)).clip(1e-7, 1 - 1e-7)
            scores = _couple(table(chances, x.dtype))
        elif classes == 2:
            scores = np.concatenate([-scores, scores], axis=1)
        return labels[winners], transform(xp, scores, post_transform)

    return run
