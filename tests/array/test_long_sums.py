"""A sum along an axis that is not innermost in memory is as accurate as any other."""

import math

import numpy as np
import pytest

from one_node import run

TERMS = 2**16
# A running total of these in float32 is 6e-4 off.
TENTHS = np.full((TERMS, 2), 0.1, np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("ReduceSum", (TENTHS, [0]), {}, TERMS / 10),
        ("ReduceMean", (TENTHS, [0]), {}, 0.1),
        ("ReduceL1", (TENTHS, [0]), {}, TERMS / 10),
        ("ReduceL2", (TENTHS, [0]), {}, math.sqrt(TERMS) / 10),
        ("GlobalAveragePool", (TENTHS.T[None],), {}, 0.1),
        ("GlobalLpPool", (TENTHS.T[None],), {"p": 1}, TERMS / 10),
        ("LpNormalization", (TENTHS,), {"axis": 0, "p": 1}, 1 / TERMS),
        ("MeanVarianceNormalization", (TENTHS,), {"axes": [0]}, 0),
    ],
)
def test_equal_terms_add_up_to_their_product(op, inputs, attributes, expected):
    np.testing.assert_allclose(run(op, *inputs, **attributes), expected, rtol=1e-6)


def test_probabilities_add_up_to_one():
    logits = np.log(TENTHS)
    logits[0] = 0
    for y in (run("Softmax", logits, axis=0), np.exp(run("LogSoftmax", logits, axis=0))):
        np.testing.assert_allclose(y.sum(axis=0, dtype=np.float64), 1, rtol=1e-5)
