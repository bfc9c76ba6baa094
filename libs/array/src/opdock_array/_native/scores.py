"""What a kernel does with one sample's scores."""

import math
from typing import Any

import numpy as np

from opdock_array._table import Array
from opdock_kernel import jit

#: The transforms that `apply_transform` computes.
TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX")


def label_numbers(labels: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Return what a kernel writes for each class: its label, or the place of one that is text."""
    return np.arange(len(labels), dtype=np.int64) if labels.dtype == object else labels


@jit
def best_of(scores: Array) -> int:
    """Return the place of the first of the largest, or of the first NaN."""
    best, peak = 0, scores[0]
    for at in range(1, len(scores)):
        score = scores[at]
        beats = score > peak or (score != score and peak == peak)
        best, peak = (at if beats else best), (score if beats else peak)
    return best


@jit
def apply_transform(scores: Array, name: str) -> None:
    if name == "LOGISTIC":
        for at in range(len(scores)):
            scores[at] = 1 / (1 + np.exp(-scores[at]))
    elif name == "SOFTMAX":
        peak, total = scores.dtype.type(-math.inf), scores.dtype.type(0)
        for at in range(len(scores)):
            peak = np.maximum(peak, scores[at])
        for at in range(len(scores)):
            power = np.exp(scores[at] - peak)
            scores[at], total = power, total + power
        for at in range(len(scores)):
            scores[at] = scores[at] / total
