import math

import numpy as np
import pytest
from ml_dtypes import bfloat16

from kernel_checks import assert_same, f32, i64, run

INF, NAN = math.inf, math.nan


def logistic(x):
    return 1 / (1 + math.exp(-x))


FORMULAS = {
    "Celu": lambda x: max(0, x) + min(0, math.expm1(x)),
    "Elu": lambda x: x if x > 0 else math.expm1(x),
    "Gelu": lambda x: x * math.erfc(-x / math.sqrt(2)) / 2,
    "HardSigmoid": lambda x: max(0, min(1, 0.2 * x + 0.5)),
    "HardSwish": lambda x: x * max(0, min(1, x / 6 + 0.5)),
    "LeakyRelu": lambda x: x if x > 0 else 0.01 * x,
    "Mish": lambda x: x * math.tanh(math.log1p(math.exp(x))),
    "Relu": lambda x: max(x, 0),
    "Selu": lambda x: 1.050701 * (x if x > 0 else 1.6732632 * math.expm1(x)),
    "Sigmoid": logistic,
    "Softplus": lambda x: math.log1p(math.exp(x)),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Swish": lambda x: x * logistic(x),
    "ThresholdedRelu": lambda x: x if x > 1 else 0,
}
TOLERANCES = {np.float16: 1e-3, bfloat16: 8e-3, np.float32: 1e-5, np.float64: 1e-12}


@pytest.mark.parametrize("op", FORMULAS)
def test_activations_follow_their_formulas_in_every_dtype(op):
    values = [-2, -0.5, -(2**-12), 0, 1, 2.5, 200]
    for dtype, rtol in TOLERANCES.items():
        expected = np.array([FORMULAS[op](x) for x in values], dtype)
        assert_same(run(op, np.array(values, dtype)), expected, rtol=rtol)
        assert_same(run(op, np.array(values[0], dtype)), expected[0, ...], rtol=rtol)
        assert_same(run(op, np.empty((2, 0), dtype)), np.empty((2, 0), dtype))


@pytest.mark.parametrize("op", sorted(FORMULAS.keys() - {"ThresholdedRelu"}))
def test_activations_keep_nan_and_survive_huge_values(op):
    y = run(op, f32([NAN, -1e30, 1e30]))
    assert np.isnan(y[0])
    assert np.isfinite(y[1:]).all()


@pytest.mark.parametrize("op", FORMULAS)
def test_large_inputs_give_what_small_ones_give(op):
    x = np.linspace(-4, 4, 7, dtype=np.float32)
    assert_same(run(op, np.tile(x, (10001, 1))), np.tile(run(op, x), (10001, 1)), rtol=1e-6)


def test_relu_of_infinities_and_integers():
    assert_same(run("Relu", f32([-INF, INF])), f32([0, INF]))
    assert_same(run("Relu", np.int8([-128, 127])), np.int8([0, 127]))


def test_small_results_keep_their_relative_accuracy():
    for op in ("Sigmoid", "Softplus"):
        assert_same(run(op, f32([-50, -INF])), f32([math.exp(-50), 0]), rtol=1e-6)


@pytest.mark.parametrize("alpha", [-1.0, 0.0, 0.5, 1.0, 3.0])
def test_leaky_relu_takes_any_slope(alpha):
    assert_same(run("LeakyRelu", f32([-2, 2, INF]), alpha=alpha), f32([-2 * alpha, 2, INF]))


def test_prelu_broadcasts_its_slope_from_the_end():
    assert_same(run("PRelu", i64([[-1, -1], [1, -2]]), i64([2, 3])), i64([[-2, -3], [1, -6]]))


def test_gated_units_refuse_to_broadcast():
    for op in ("GeGLU", "SwiGLU"):
        with pytest.raises(ValueError, match="must be the same"):
            run(op, f32([1, 2]), f32([1]))


def test_gelu_refuses_an_unknown_approximation():
    with pytest.raises(ValueError, match="'none' or 'tanh'"):
        run("Gelu", f32([1]), approximate="fast")


def test_clip_edges():
    x = f32([-INF, 0, 5, NAN, INF])
    assert_same(run("Clip", x, f32(3), f32(1)), f32([1, 1, 1, NAN, 1]))
    assert_same(run("Clip", x, None, f32(1)), f32([np.finfo("f").min, 0, 1, NAN, 1]))
    assert_same(run("Clip", f32(7), f32([0]), f32([6])), f32(6))
    assert_same(run("Clip", i64([2**63 - 1, 0]), i64(2**62 + 1)), i64([2**63 - 1, 2**62 + 1]))
    assert_same(run("Clip", np.array([-1, 3], bfloat16), bfloat16(0)), np.array([0, 3], bfloat16))


def test_shrink_keeps_integers():
    assert_same(run("Shrink", np.int8([-5, 1, 5]), bias=1.0, lambd=1.5), np.int8([-4, 0, 4]))


def test_softmax_is_stable_and_honours_masks():
    x = f32([[1e4, 1e4, -INF], [-INF, -INF, -INF]])
    assert_same(run("Softmax", x), f32([[0.5, 0.5, 0], [NAN] * 3]))
    assert_same(run("LogSoftmax", f32([[0], [-1000]]), axis=-2), f32([[0], [-1000]]))


def test_log_softmax_of_a_near_certainty_is_not_zero():
    y = run("LogSoftmax", f32([[0, -30], [5, 5], [0, -INF]]))
    assert_same(y, f32([[-math.exp(-30), -30], [-math.log(2)] * 2, [0, -INF]]), rtol=1e-6)


def test_softmax_sums_narrow_floats_in_float32():
    y = run("Softmax", np.zeros((4096, 2), bfloat16), axis=0)
    assert_same(y, np.full((4096, 2), 2**-12, bfloat16))


def test_hardmax_marks_the_first_maximum():
    assert_same(run("Hardmax", f32([[1, 5], [1, 7]]), axis=0), f32([[1, 0], [0, 1]]))


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
def test_softmax_family_takes_empty_axes_and_checks_the_axis(op):
    assert run(op, np.empty((2, 0), np.float32)).shape == (2, 0)
    with pytest.raises(ValueError, match="axis 1 is out of range"):
        run(op, f32([1]), axis=1)


@pytest.mark.parametrize(
    ("op", "attributes"), [("Relu", {}), ("Elu", {"alpha": 0.5}), ("Tanh", {}), ("Sigmoid", {})]
)
def test_gradients_match_finite_differences(op, attributes):
    x, dy, step = np.array([-2, -0.3, 0.4, 3]), np.array([1.0, -2, 3, 4]), 1e-6
    slope = (run(op, x + step, **attributes) - run(op, x - step, **attributes)) / (2 * step)
    dx = run(f"{op}Gradient", run(op, x, **attributes), dy, **attributes)
    assert_same(dx, slope * dy, rtol=1e-6)
