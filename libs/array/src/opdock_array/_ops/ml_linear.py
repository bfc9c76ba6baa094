"""The linear models and support vector machines of ai.onnx.ml."""

import itertools

import numpy as np

from opdock_array._memo import memoized
from opdock_array._scores import as_rows, class_labels, transform
from opdock_array._special import sigmoid
from opdock_array._table import Array, Namespace, kernel


@memoized
def _floats(values: list[float]) -> np.ndarray:
    return np.array(values, np.float32)


def _matrix(xp: Namespace, name: str, values: list[float] | None, rows: int, columns: int) -> Array:
    if len(values or ()) != rows * columns:
        raise ValueError(
            f"{name} has {len(values or ())} values, but {rows} x {columns} are needed: "
            "check the number of features in the input"
        )
    return xp.asarray(_floats(values or []).reshape(rows, columns))


def _affine(
    xp: Namespace, x: Array, weights: list[float] | None, offsets: list[float] | None, count: int
) -> Array:
    if len(offsets or ()) not in (0, 1, count):
        raise ValueError(
            f"the intercepts are {offsets}: give one, or one for each of {count} scores"
        )
    scores = x @ _matrix(xp, "coefficients", weights, count, x.shape[1]).T
    return scores + xp.asarray(_floats(offsets)) if offsets else scores


@kernel("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    xp: Namespace,
    x: Array,
    *,
    coefficients: list[float] | None,
    intercepts: list[float] | None,
    post_transform: str,
    targets: int,
) -> Array:
    return transform(xp, _affine(xp, as_rows(x), coefficients, intercepts, targets), post_transform)


def _classify_linearly(
    x: Array, weights: list[float] | None, offsets: list[float] | None, classes: int
) -> Array:
    # Two classes may share one row of weights, which scores the second.
    if classes == 2 and len(weights or ()) == x.shape[1] and len(offsets or ()) <= 1:
        scores = _affine(np, x, weights, offsets, 1)
        return np.concatenate([-scores, scores], axis=1)
    return _affine(np, x, weights, offsets, classes)


@kernel("ai.onnx.ml.LinearClassifier", host_only=True)
def linear_classifier(
    xp: Namespace,
    x: Array,
    *,
    classlabels_ints: list[int] | None,
    classlabels_strings: list[str] | None,
    coefficients: list[float],
    intercepts: list[float] | None,
    multi_class: int,
    post_transform: str,
) -> tuple[Array, Array]:
    """Classify by linear scores.

    `multi_class` tells how the model was trained, and changes nothing here.
    """
    labels = class_labels(classlabels_ints, classlabels_strings)
    scores = _classify_linearly(as_rows(x), coefficients, intercepts, len(labels))
    return labels[scores.argmax(axis=1)], transform(xp, scores, post_transform)


def _similarities(
    xp: Namespace,
    x: Array,
    support_vectors: list[float] | None,
    count: int,
    kernel_type: str,
    kernel_params: list[float] | None,
) -> Array:
    """The kernel function of each sample and each support vector."""
    vectors = _matrix(xp, "support_vectors", support_vectors, count, x.shape[1])
    if len(kernel_params or ()) not in (0, 3):
        raise ValueError(f"kernel_params is {kernel_params}: give gamma, coef0 and degree")
    gamma, offset, degree = kernel_params or (0, 0, 0)
    if kernel_type == "RBF":
        # Expanding |x - v|^2 makes it a matrix product, but cancels too badly for float32.
        wide, vectors = x.astype(np.float64), vectors.astype(np.float64)
        squares = (wide * wide).sum(axis=1, keepdims=True) + (vectors * vectors).sum(axis=1)
        return xp.exp((-gamma * (squares - 2 * (wide @ vectors.T))).astype(x.dtype))
    products = x @ vectors.T
    if kernel_type == "POLY":
        return (gamma * products + offset) ** degree
    if kernel_type == "SIGMOID":
        return xp.tanh(gamma * products + offset)
    if kernel_type != "LINEAR":
        raise ValueError(f"kernel_type is {kernel_type!r}: use LINEAR, POLY, RBF or SIGMOID")
    return products


@kernel("ai.onnx.ml.SVMRegressor")
def svm_regressor(
    xp: Namespace,
    x: Array,
    *,
    coefficients: list[float] | None,
    kernel_params: list[float] | None,
    kernel_type: str,
    n_supports: int,
    one_class: int,
    post_transform: str,
    rho: list[float] | None,
    support_vectors: list[float] | None,
) -> Array:
    x = as_rows(x)
    if n_supports:
        x = _similarities(xp, x, support_vectors, n_supports, kernel_type, kernel_params)
    scores = _affine(xp, x, coefficients, rho, 1)
    if one_class:
        scores = 2 * (scores > 0).astype(np.float32) - 1
    return transform(xp, scores, post_transform)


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


@kernel("ai.onnx.ml.SVMClassifier", host_only=True)
def svm_classifier(
    xp: Namespace,
    x: Array,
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
) -> tuple[Array, Array]:
    """Classify by a support vector machine.

    Each pair of classes votes, as in LIBSVM. Without `prob_a`, the scores are the pairs'.
    """
    x, labels = as_rows(x), class_labels(classlabels_ints, classlabels_strings)
    classes, edges = len(labels), [0, *itertools.accumulate(vectors_per_class or ())]
    if not edges[-1]:
        scores = _classify_linearly(x, coefficients, rho, classes)
        return labels[scores.argmax(axis=1)], transform(xp, scores, post_transform)
    if len(edges) <= classes or edges != sorted(edges):
        raise ValueError(
            f"vectors_per_class is {vectors_per_class}: give a count for each of {classes} classes"
        )

    similar = _similarities(xp, x, support_vectors, edges[-1], kernel_type, kernel_params)
    weights = _matrix(xp, "coefficients", coefficients, classes - 1, edges[-1])
    # shares[:, i, k] is what the vectors of class i add to its contest with the k-th other class.
    spans = itertools.starmap(slice, itertools.pairwise(edges))
    shares = np.stack([similar[:, span] @ weights[:, span].T for span in spans], axis=1)
    first, second = np.triu_indices(classes, 1)
    scores = shares[:, first, second - 1] + shares[:, second, first]
    scores += _matrix(xp, "rho", rho, 1, len(first))

    def table(of_first: Array) -> Array:
        wins = np.zeros((len(x), classes, classes), x.dtype)
        wins[:, first, second], wins[:, second, first] = of_first, 1 - of_first
        return wins

    winners = table(scores > 0).sum(axis=2).argmax(axis=1)
    if prob_a:
        slope = _matrix(xp, "prob_a", prob_a, 1, len(first))
        odds = scores * slope + _matrix(xp, "prob_b", prob_b, 1, len(first))
        scores = _couple(table(sigmoid(xp, -odds).clip(1e-7, 1 - 1e-7)))
    elif classes == 2:
        scores = np.concatenate([-scores, scores], axis=1)
    return labels[winners], transform(xp, scores, post_transform)
