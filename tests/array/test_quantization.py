import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from one_node import assert_agrees, assert_same, codes, normal, run, run_everywhere
from opdock import OpdockError

EIGHT_BIT_PAIRS = list(itertools.product([np.uint8, np.int8], repeat=2))
f32 = np.float32


def test_ties_round_to_even_before_an_odd_zero_point_is_added():
    y = run_everywhere("QuantizeLinear", f32([0.5, 1.5, 2.5, -0.5, -1.5]), f32(1), np.int8(1))
    assert_same(y, np.int8([1, 3, 3, 1, -1]))


@pytest.mark.parametrize(
    "dtype",
    [
        *(np.int8, np.uint8, np.int16, np.uint16),
        *(ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2),
    ],
)
def test_integer_codes_saturate_even_beyond_int32(dtype):
    low, high = ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max
    y = run("QuantizeLinear", f32([-np.inf, -1e20, 0, 1e20, np.inf]), f32(0.5), np.array(1, dtype))
    assert_same(y, np.array([low, low, 1, high, high], dtype))


@pytest.mark.parametrize(
    "dtype",
    [
        *(ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2fnuz, ml_dtypes.float4_e2m1fn),
        *(ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn),
    ],
)
def test_float_codes_keep_fractions_and_saturate(dtype):
    top, zero = float(ml_dtypes.finfo(dtype).max), np.array(0, dtype)
    y = run("QuantizeLinear", f32([1, 3, 1e9, -1e9]), f32(2), zero)
    assert_same(run("DequantizeLinear", y, f32(2), zero), f32([1, 3, 2 * top, -2 * top]))


def test_float8_overflows_when_asked_not_to_saturate():
    y = run("QuantizeLinear", f32([1e9]), f32(1), output_dtype=TensorProto.FLOAT8E5M2, saturate=0)
    assert np.isposinf(y.astype(f32)).all()


def test_the_division_has_the_precision_of_the_scale_unless_told_otherwise():
    x, scale, zero = f32([2049]), np.float16(1), np.int16(0)
    assert run("QuantizeLinear", x, scale, zero) == 2048
    assert run("QuantizeLinear", x, scale, zero, precision=TensorProto.FLOAT) == 2049


def test_integer_and_power_of_two_scales_do_not_truncate_the_quotient():
    assert run("QuantizeLinear", np.int32([2**30 + 2**23 + 1]), np.int32(2**24)) == 65
    assert run("QuantizeLinear", f32([20]), np.array(4, ml_dtypes.float8_e8m0fnu)) == 5


@pytest.mark.parametrize(
    ("shape", "scales", "attributes"),
    [
        ((), (), {}),
        ((0, 3), (3,), {}),
        ((5,), (1,), {}),
        ((5,), (5,), {"axis": 0}),
        ((2, 3, 4), (2,), {"axis": -3}),
        ((2, 7, 3), (2, 3, 3), {"axis": 1, "block_size": 3}),
        ((2, 3, 5), (2, 3, 2), {"axis": -1, "block_size": 4}),
        ((2, 3), (2, 1), {"axis": 1, "block_size": 8}),
    ],
)
def test_each_granularity_agrees_with_onnx_runtime(shape, scales, attributes):
    scale, zero = np.abs(normal(*scales)) / 20 + f32(0.01), codes(np.int8, *scales)
    assert_agrees("QuantizeLinear", normal(*shape[::-1]).T, scale, zero, **attributes)
    assert_agrees("DequantizeLinear", codes(np.int8, *shape), scale, zero, **attributes)


def test_dequantising_neither_wraps_nor_overflows_on_the_way():
    assert run("DequantizeLinear", np.int8([-128]), f32(1), np.int8(127)) == -255
    y = run("DequantizeLinear", np.uint16([65535]), np.float16(2**-4))
    assert_same(y, np.float16([4096]))


@pytest.mark.parametrize(
    ("scale", "keywords", "message"),
    [
        (np.ones(2, f32), {}, "axis 1 of the input has 3"),
        (np.ones((2, 3), f32), {"block_size": 2}, r"need \(2, 2\)"),
        (np.ones(3, f32), {"axis": 2}, "axis 2 is out of range"),
    ],
)
def test_scales_that_do_not_fit_are_refused(scale, keywords, message):
    with pytest.raises(OpdockError, match=message):
        run("QuantizeLinear", normal(2, 3), scale, **keywords)


@pytest.mark.parametrize(
    "x",
    [
        *(normal(50, 400, seed=seed) * 10.0 ** (seed - 3) + seed % 2 for seed in range(6)),
        *(np.abs(normal(9)), -np.abs(normal(9)), np.zeros(3, f32), f32(-2), f32([-1, 1])),
        np.arange(-255, 256, dtype=f32),
    ],
)
def test_dynamic_quantisation_is_bit_exact_with_onnx_runtime(x):
    assert_agrees("DynamicQuantizeLinear", x, num_outputs=3)


def test_dynamic_quantisation_of_nothing_has_scale_one():
    y, scale, zero_point = run_everywhere("DynamicQuantizeLinear", np.zeros((0, 2), f32))
    assert (y.shape, scale, zero_point) == ((0, 2), 1, 0)


def exact_matmul(a, b, a_zero=0, b_zero=0):
    return np.asarray((a.astype(np.int64) - a_zero) @ (b.astype(np.int64) - b_zero)).astype("i4")


@pytest.mark.parametrize(("left", "right"), EIGHT_BIT_PAIRS)
@pytest.mark.parametrize("depth", [511, 513, 3001, 40001])
def test_integer_matmuls_are_exact_at_the_limits_and_wrap_in_int32(left, right, depth):
    a = np.full((2, depth), np.iinfo(left).max, left)
    b = np.tile(np.array([np.iinfo(right).min, np.iinfo(right).max], right), (depth, 1))
    zeros = left(np.iinfo(left).min), right(np.iinfo(right).max)
    assert_same(run("MatMulInteger", a, b, *zeros), exact_matmul(a, b, *zeros))
    assert_same(run("MatMulInteger", a, b), exact_matmul(a, b))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        *(((5,), (5,)), ((5,), (2, 5, 3)), ((2, 4, 5), (5,)), ((2, 1, 4, 5), (3, 5, 2))),
        *(((2, 4, 5), (5, 3)), ((0, 5), (5, 3)), ((2, 4, 0), (0, 3))),
    ],
)
def test_integer_matmuls_broadcast_like_matmul(left, right):
    operands = codes(np.uint8, *left), codes(np.uint8, *right), np.uint8(7), np.uint8(200)
    assert_same(run_everywhere("MatMulInteger", *operands), exact_matmul(*operands))


def test_zero_points_apply_to_rows_of_a_and_columns_of_b_when_square():
    a, b = codes(np.uint8, 3, 3), codes(np.int8, 3, 3, seed=1)
    rows, columns = np.uint8([1, 20, 255]), np.int8([-128, 5, 127])
    y = run_everywhere("MatMulInteger", a, b, rows, columns)
    assert_same(y, exact_matmul(a, b, rows[:, None], columns))


def test_mismatched_inner_sizes_are_refused_rather_than_sliced():
    with pytest.raises(OpdockError, match="inner sizes"):
        run("MatMulInteger", codes(np.uint8, 1, 512), codes(np.uint8, 600, 1))


def test_requantised_matmuls_agree_with_onnx_runtime():
    a = codes(np.uint8, 2, 9, 600), f32(0.02), np.uint8(120)
    b = codes(np.uint8, 600, 4), f32([0.01, 0.02, 0.03, 0.5]), np.uint8([128, 120, 131, 127])
    assert_agrees("QLinearMatMul", *a, *b, f32(0.7), np.uint8(101))


@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((2, 70, 5, 6), (4, 70, 3, 3), {"pads": [1, 0, 2, 1]}),
        ((1, 80, 7, 7), (4, 40, 3, 3), {"group": 2, "strides": [2, 1], "dilations": [1, 2]}),
        ((1, 4, 6, 6), (4, 1, 2, 2), {"group": 4, "auto_pad": "SAME_LOWER"}),
        ((1, 2, 400), (4, 2, 300), {"pads": [3, 3]}),
    ],
)
def test_integer_convolutions_agree_with_onnx_runtime(image, weights, attributes):
    x, w, zero = codes(np.uint8, *image), codes(np.uint8, *weights), np.uint8(131)
    assert_agrees("ConvInteger", x, w, zero, np.uint8(3), **attributes)
    filters = w, f32([0.01, 0.02, 0.03, 0.04]), np.full(4, 126, np.uint8)
    output = f32(0.9), np.uint8(99), np.int32([-9000, 0, 70, 9000])
    assert_agrees("QLinearConv", x, f32(0.02), zero, *filters, *output, **attributes)


@pytest.mark.parametrize("shape", [(301, 3, 3), (3, 17, 17)])
def test_integer_convolutions_are_exact_at_the_limits_with_a_zero_point_per_filter(shape):
    x, w = np.full((1, *shape), 255, np.uint8), np.full((2, *shape), 127, np.int8)
    y = run("ConvInteger", x, w, None, np.int8([-128, 0]))
    assert y.ravel().tolist() == [x.size * 255 * 255, x.size * 255 * 127]
