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


ONES, COLUMN = np.ones_like(TENTHS), np.zeros((TERMS, 2), np.int64)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("CumSum", (TENTHS, np.int64(0)), {}),
        ("Einsum", (TENTHS,), {"equation": "ij->j"}),
        ("Einsum", (TENTHS,), {"equation": "...j->j"}),
        ("Einsum", (TENTHS, ONES), {"equation": "i...,i..."}),
        ("MatMul", (TENTHS[:, 0], ONES), {}),
        ("MatMul", (TENTHS.T[None], ONES[:, 0]), {}),
        ("Gemm", (TENTHS[:, :1], ONES), {"transA": 1}),
        ("Conv", (TENTHS[None], ONES[None, :, :1]), {}),
        ("ConvTranspose", (TENTHS[None], ONES[:, :1, None]), {}),
        ("LpPool", (TENTHS[None, None],), {"kernel_shape": [TERMS, 1], "p": 1}),
        ("ScatterElements", (0 * ONES[:1], COLUMN, TENTHS), {"reduction": "add"}),
        ("ScatterND", (0 * ONES[:1], COLUMN[:, :1] - 1, TENTHS), {"reduction": "add"}),
    ],
)
def test_products_and_running_totals_do_not_drift(op, inputs, attributes):
    y = run(op, *inputs, **attributes)
    assert y.dtype == np.float32
    np.testing.assert_allclose(y.flat[-1], TERMS / 10, rtol=5e-5)


@pytest.mark.slow
def test_log_softmax_counts_more_ties_than_float32_can():
    y = run("LogSoftmax", np.zeros((20_000_000, 2), np.float32), axis=0)
    np.testing.assert_allclose(y[0], -math.log(20_000_000), rtol=1e-6)
