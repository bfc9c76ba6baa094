import math
import operator

import numpy as np
import pytest
from ml_dtypes import bfloat16

from kernel_checks import assert_same, f32, i64, run

INF, NAN = math.inf, math.nan
SIGNED = [np.int8, np.int16, np.int32, np.int64]
FLOATS = [np.float16, bfloat16, np.float32, np.float64]
TRIGONOMETRY = [
    "Acos",
    "Asin",
    "Asinh",
    "Atan",
    "Atanh",
    "Cos",
    "Cosh",
    "Sin",
    "Sinh",
    "Tan",
    "Tanh",
]
OTHERS = ["Ceil", "Erf", "Exp", "Expm1", "Floor", "Log", "Log1p", "Sqrt"]
FUNCTIONS = {name: getattr(math, name.lower()) for name in TRIGONOMETRY + OTHERS}
FUNCTIONS |= {"Abs": abs, "Neg": operator.neg, "Reciprocal": lambda x: 1 / x}


@pytest.mark.parametrize("op", FUNCTIONS)
def test_functions_keep_dtype_and_shape(op):
    for dtype in FLOATS:
        for shape in [(), (0, 3), (2, 1)]:
            expected = np.full(shape, FUNCTIONS[op](0.375), dtype)
            rtol = 1e-14 if dtype is np.float64 else 1e-6
            assert_same(run(op, np.full(shape, 0.375, dtype)), expected, rtol=rtol)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_accurate_to_the_dtype(dtype):
    x = np.concatenate([np.linspace(-7, 7, 20001), np.logspace(-30, 30, 601)]).astype(dtype)
    expected = np.array([math.erf(value) for value in x], dtype)
    assert_same(run("Erf", x), expected, rtol=4 * np.finfo(dtype).eps)
    assert_same(run("Erf", np.array([INF, -INF, NAN], dtype)), np.array([1, -1, NAN], dtype))


def test_domain_errors_give_nan_and_infinity_without_a_warning():
    assert_same(run("Log", f32([0, -1, INF])), f32([-INF, NAN, INF]))
    assert_same(run("Div", f32([1, -1, 0]), f32(0)), f32([INF, -INF, NAN]))


def test_round_sends_halves_to_even():
    assert_same(run("Round", f32([0.5, 1.5, 2.5, -2.5, 2**24 + 2])), f32([0, 2, 2, -2, 2**24 + 2]))


@pytest.mark.parametrize("dtype", SIGNED)
def test_integer_division_truncates_and_stays_exact(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a = np.array([11, -11, 11, -11, -1, high, low, low, high], dtype)
    b = np.array([4, 4, -4, -4, 5, 3, 3, -1, low], dtype)
    expected = [2, -2, -2, 2, 0, high // 3, -(-low // 3), low, 0]
    assert_same(run("Div", a, b), np.array(expected, dtype))


def test_integer_division_by_zero_gives_zero():
    assert_same(run("Div", i64([7, -7]), i64(0)), i64([0, 0]))
    assert_same(run("Mod", i64([7, -7]), i64(0)), i64([0, 0]))


@pytest.mark.parametrize("dtype", SIGNED + FLOATS)
def test_mod_takes_the_sign_that_fmod_names(dtype):
    a, b = np.array([7, -7, 7, -7, 6], dtype), np.array([3, 3, -3, -3, -3], dtype)
    assert_same(run("Mod", a, b), np.array([1, 2, -2, -1, 0], dtype))
    assert_same(run("Mod", a, b, fmod=1), np.array([1, -1, 1, -1, 0], dtype))


def test_mod_special_cases():
    y = run("Mod", f32([0, -0.0, INF, 1, 1, -1, 2**30]), f32([-2, 2, 2, 0, INF, INF, 7]))
    assert_same(y, f32([0, 0, NAN, NAN, 1, INF, 2**30 % 7]))
    assert np.signbit(y[:2]).tolist() == [True, False]
    assert_same(run("Mod", i64([-(2**63), 2**62 + 1]), i64([-1, 2]), fmod=1), i64([0, 1]))


def test_integer_powers_are_exact():
    assert_same(run("Pow", i64([3, -3, 0]), i64([39, 39, 0])), i64([3**39, -(3**39), 1]))
    assert_same(run("Pow", i64([2, 1, -1, -1]), i64([-1, -5, -5, -4])), i64([0, 1, -1, 1]))
    assert_same(run("Pow", np.int32([-2, -1]), np.uint64([3, 2**63 + 1])), np.int32([-8, -1]))


def test_pow_has_the_dtype_of_its_base():
    assert_same(run("Pow", i64([4, 10]), f32(0.5)), i64([2, 3]))
    assert_same(run("Pow", f32([4]), np.float64([-0.5])), f32([0.5]))
    assert_same(run("Pow", np.float16([-3]), i64([2, 3])), np.float16([9, -27]))
    assert_same(run("Pow", f32([-1, -1]), i64([2**40 + 1, 2**40])), f32([-1, 1]))


@pytest.mark.parametrize("times", [2, 3])
def test_pow_broadcasts_a_single_exponent(times):
    assert_same(run("Pow", f32([-2, 3]), f32(times)), f32([(-2) ** times, 3**times]))
    assert_same(run("Pow", f32([-2]), f32([[times]])), f32([[(-2) ** times]]))


@pytest.mark.parametrize("op", ["Max", "Min"])
def test_max_and_min_keep_nan_from_either_side(op):
    assert_same(run(op, f32([NAN, 1, 1]), f32([1, NAN, 1]), f32(1)), f32([NAN, NAN, 1]))


def test_variadic_sums_broadcast_and_round_once():
    big = np.float16([60000])
    assert_same(run("Mean", big, big, big.reshape(1, 1)), np.float16([[60000]]))
    assert_same(run("Sum", *np.float16([[2048], [1], [1]])), np.float16([2050]))
    assert_same(run("Sum", f32([1])), f32([1]))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint64, np.int64])
def test_shifts_beyond_the_width_leave_only_the_sign(dtype):
    bits, signed = np.iinfo(dtype).bits, np.iinfo(dtype).min < 0
    ones = ~np.zeros((), dtype)
    amounts = np.array([bits - 1, bits, bits + 1, -1 if signed else 255], dtype)
    top = np.iinfo(dtype).min if signed else 2 ** (bits - 1)
    assert_same(run("BitShift", ones, amounts, direction="LEFT"), np.array([top, 0, 0, 0], dtype))
    right = np.array([-1] * 4 if signed else [1, 0, 0, 0], dtype)
    assert_same(run("BitShift", ones, amounts, direction="RIGHT"), right)


@pytest.mark.parametrize("dtype", FLOATS)
def test_comparisons_with_nan_are_false(dtype):
    x = np.array([NAN, 1], dtype)
    for op in ("Equal", "GreaterOrEqual", "LessOrEqual"):
        assert_same(run(op, x, x), np.array([False, True]))


def test_equal_is_exact_for_large_integers_and_strings():
    assert_same(run("Equal", i64(2**62), i64([2**62 + 1])), np.array([False]))
    assert_same(run("Equal", np.array("a", object), np.array("a", object)), np.array(True))


@pytest.mark.parametrize(("negative", "positive"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_isinf_detects_the_signs_asked_for(negative, positive):
    y = run("IsInf", f32([-INF, INF, NAN, 1]), detect_negative=negative, detect_positive=positive)
    assert_same(y, np.array([negative, positive, 0, 0], bool))


def test_where_broadcasts_all_three_and_ignores_the_other_branch():
    y = run("Where", np.array([[True], [False]]), f32([1, 2]), f32(NAN))
    assert_same(y, f32([[1, 2], [NAN, NAN]]))
