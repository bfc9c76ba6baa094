"""Support vector machines: the kernel function of every pair, and then each sample's votes."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from opdock_array._native import Empty
from opdock_array._native.scores import best_of, label_numbers
from opdock_array._ops.ml_linear import matrix
from opdock_array._ops.ml_svm import class_edges, kernel_parameters
from opdock_array._scores import as_rows, class_labels, transform
from opdock_array._table import Array, Namespace
from opdock_kernel import jit, parallel

#: The samples that share each load of a support vector, and the partial sums of a long sum.
_ROWS, _PARTS = 4, 8


@functools.cache
def _similarity_kernel(kernel_type: str, whole_degree: int | None) -> Any:
    @jit
    def of_total(total: Any, parameters: Array) -> Any:
        if kernel_type == "LINEAR":
            return total
        if kernel_type == "RBF":
            return np.exp(-parameters[0] * total)
        base = parameters[0] * total + parameters[1]
        if kernel_type == "SIGMOID":
            return np.tanh(base)
        if whole_degree is None:
            return base ** parameters[2]
        power = base
        for _ in range(whole_degree - 1):
            power *= base
        return power

    @jit
    def similarities(x: Array, columns: Array, parameters: Array, y: Array) -> None:
        for part, vector in parallel((len(x) + _ROWS - 1) // _ROWS, columns.shape[1]):
            totals = np.zeros(_ROWS, x.dtype)
            for feature in range(x.shape[1]):
                theirs = columns[feature, vector]
                for k in range(_ROWS):
                    ours = x[min(part * _ROWS + k, len(x) - 1), feature]
                    gap = ours - theirs
                    totals[k] += gap * gap if kernel_type == "RBF" else ours * theirs
            for k in range(_ROWS):
                if part * _ROWS + k < len(x):
                    y[part * _ROWS + k, vector] = of_total(totals[k], parameters)

    return similarities


def _similarities(
    xp: Namespace,
    empty: Empty,
    count: int,
    *,
    kernel_type: str,
    kernel_params: list[float] | None,
    support_vectors: list[float] | None,
    **others: Any,
) -> Callable[[Array], Array]:
    parameters = kernel_parameters(kernel_type, kernel_params)
    degree = parameters[2] if kernel_type == "POLY" else 0
    kernel = _similarity_kernel(kernel_type, int(degree) if degree in range(1, 9) else None)

    @functools.cache
    def tables(features: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
        columns = matrix("support_vectors", support_vectors, count, features).T
        return xp.asarray(columns.astype(dtype, order="C")), xp.asarray(np.array(parameters, dtype))

    def run(x: Array) -> Array:
        x = as_rows(x)
        kernel(x, *tables(x.shape[1], x.dtype), y := empty((len(x), count), x.dtype))
        return y

    return run


@jit
def _dot(a: Array, b: Array, start: int, stop: int) -> Any:
    parts, whole = np.zeros(_PARTS, a.dtype), stop - (stop - start) % _PARTS
    for at in range(start, whole, _PARTS):
        for k in range(_PARTS):
            parts[k] += a[at + k] * b[at + k]
    total = a.dtype.type(0)
    for at in range(whole, stop):
        total += a[at] * b[at]
    for k in range(_PARTS):
        total += parts[k]
    return total


@jit
def _regress(similar: Array, weights: Array, bias: Any, one_class: bool, y: Array) -> None:
    for (row,) in parallel(len(y)):
        score = _dot(similar[row], weights, 0, len(weights)) + bias
        y[row, 0] = (1 if score > 0 else -1) if one_class else score


def regressor(xp: Namespace, empty: Empty, **given: Any) -> Callable[[Array], Array]:
    count, rho = given["n_supports"], given["rho"]
    similarities = _similarities(xp, empty, count, **given)
    weights = xp.asarray(matrix("coefficients", given["coefficients"], 1, count)[0])
    bias = matrix("rho", rho or [0], 1, 1)[0, 0]

    def run(x: Array) -> Array:
        similar = similarities(x)
        y = empty((len(similar), 1), similar.dtype)
        _regress(similar, weights, bias, bool(given["one_class"]), y)
        return transform(xp, y, given["post_transform"])

    return run


@jit
def _measure(similar: Array, weights: Array, spans: Array, biases: Array, margins: Array) -> None:
    """For each pair of classes, `spans` has two runs of vectors: a row of weights, and the ends."""
    for row, pair in parallel(len(similar), len(spans)):
        margin = margins.dtype.type(0)
        for side in range(spans.shape[1]):
            span = spans[pair, side]
            margin += _dot(similar[row], weights[span[0]], span[1], span[2])
        margins[row, pair] = margin + biases[pair]


@functools.cache
def _voting_kernel(room: int) -> Any:
    """Return the kernel for up to `room` classes. LLVM would unroll loops of a known length."""

    @jit
    def couple(wins: Array, classes: int, p: Array) -> None:
        """Find class probabilities by the second method of Wu, Lin and Weng (2004)."""
        q, qp = np.zeros((room, room), p.dtype), np.zeros(room, p.dtype)
        for i in range(classes):
            p[i] = 1 / classes
            for j in range(classes):
                if j != i:
                    q[i, i] += wins[j, i] * wins[j, i]
                    q[i, j] = -wins[j, i] * wins[i, j]
        for _ in range(100):
            pqp, worst = p.dtype.type(0), p.dtype.type(0)
            for i in range(classes):
                qp[i] = 0
                for j in range(classes):
                    qp[i] += q[i, j] * p[j]
                pqp += p[i] * qp[i]
            for i in range(classes):
                worst = np.maximum(worst, abs(qp[i] - pqp))
            if not worst >= 0.005 / classes:
                break
            for i in range(classes):
                step = (pqp - qp[i]) / q[i, i]
                p[i], scale = p[i] + step, 1 / (1 + step)
                pqp = (pqp + step * (step * q[i, i] + 2 * qp[i])) * scale * scale
                for j in range(classes):
                    qp[j], p[j] = (qp[j] + step * q[i, j]) * scale, p[j] * scale

    @jit
    def vote(margins: Array, sigmoids: Array, names: Array, labels: Array, scores: Array) -> None:
        """`sigmoids` is None, or has a row of slopes and one of shifts for probabilities."""
        classes = len(names)
        for (row,) in parallel(len(margins)):
            votes, pair = np.zeros(room, np.int32), 0
            if sigmoids is not None:
                wins, p = np.zeros((room, room), margins.dtype), np.zeros(room, margins.dtype)
            for i in range(classes):
                for j in range(i + 1, classes):
                    margin = margins[row, pair]
                    votes[i] += margin > 0
                    votes[j] += not margin > 0
                    if sigmoids is not None:
                        chance = 1 / (1 + np.exp(margin * sigmoids[0, pair] + sigmoids[1, pair]))
                        wins[i, j] = np.minimum(np.maximum(chance, 1e-7), 1 - 1e-7)
                        wins[j, i] = 1 - wins[i, j]
                    pair += 1
            labels[row] = names[best_of(votes)]
            if sigmoids is not None:
                couple(wins, classes, p)
                for i in range(classes):
                    scores[row, i] = p[i]
            elif scores is not None:
                scores[row, 0], scores[row, 1] = -margins[row, 0], margins[row, 0]

    return vote


def classifier(xp: Namespace, empty: Empty, **given: Any) -> Callable[[Array], Any]:
    names = class_labels(given["classlabels_ints"], given["classlabels_strings"])
    classes, edges = len(names), class_edges(given["vectors_per_class"], len(names))
    similarities, count = _similarities(xp, empty, edges[-1], **given), classes * (classes - 1) // 2
    weights = matrix("coefficients", given["coefficients"], classes - 1, edges[-1])
    listed = ("rho", "prob_a", "prob_b") if given["prob_a"] else ("rho",)
    pairs = xp.asarray(np.concatenate([matrix(name, given[name], 1, count) for name in listed]))
    spans = [
        [(j - 1, edges[i], edges[i + 1]), (i, edges[j], edges[j + 1])]
        for i, j in itertools.combinations(range(classes), 2)
    ]
    tables = xp.asarray(weights), xp.asarray(np.array(spans, np.int64).reshape(-1, 2, 3)), pairs[0]
    sigmoids, numbers = pairs[1:] if given["prob_a"] else None, xp.asarray(label_numbers(names))
    has_own_scores, vote = bool(given["prob_a"]) or classes == 2, _voting_kernel(classes)

    def run(x: Array) -> tuple[Array, Array]:
        similar = similarities(x)
        rows, dtype = len(similar), similar.dtype
        _measure(similar, *tables, margins := empty((rows, count), dtype))
        scores = empty((rows, classes), dtype) if has_own_scores else None
        vote(margins, sigmoids, numbers, labels := empty((rows,), np.dtype(np.int64)), scores)
        scores = transform(xp, margins if scores is None else scores, given["post_transform"])
        return names[labels] if names.dtype == object else labels, scores

    return run
