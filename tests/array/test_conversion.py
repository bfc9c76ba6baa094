import math

import ml_dtypes
import numpy as np
import pytest

from kernel_checks import assert_same, f32, i64, run
from opdock import Functional
from opdock_core import dtype_code, dtype_from_code

INF, NAN = math.inf, math.nan
COMPLEX_CODES = (14, 15)
DTYPES = [dtype_from_code(code) for code in range(1, 29) if code not in COMPLEX_CODES]


def cast(x, dtype, **attributes):
    return run("Cast", x, to=dtype_code(np.dtype(dtype)), **attributes)


def one(dtype, shape):
    return np.full(shape, "1" if dtype.kind == "O" else 1, dtype)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_dtype_casts_to_every_other(source):
    for target in DTYPES:
        for shape in [(), (0,), (2,)]:
            y = Functional.Cast(one(source, shape), to=dtype_code(target), engine="NUMPY")
            assert_same(y, one(target, shape))


def test_floats_truncate_and_integers_wrap():
    assert_same(cast(f32([-1.9, 1.9]), np.int32), np.int32([-1, 1]))
    assert_same(cast(np.int16([200, -129]), np.int8), np.int8([-56, 127]))
    assert_same(cast(i64([9, -1, 2**40 + 3]), ml_dtypes.int4), np.array([-7, -1, 3], "int4"))
    assert_same(cast(np.array([-1], "int4"), np.uint16), np.uint16([65535]))


def test_only_zero_is_false():
    assert_same(cast(f32([0, -0.0, 0.1, NAN]), bool), np.array([False, False, True, True]))
    assert_same(cast(i64([256, 2**32]), bool), np.array([True, True]))


def test_only_8_bit_floats_saturate():
    x = np.array([1e300, -INF, NAN])
    assert_same(cast(x, np.float16), np.float16([INF, -INF, NAN]))
    assert_same(cast(x, "float8_e4m3fn"), np.array([448, -448, NAN], "float8_e4m3fn"))
    assert_same(cast(x, "float8_e5m2", saturate=0), np.array([INF, -INF, NAN], "float8_e5m2"))
    assert_same(cast(i64([10**6]), "float8_e4m3fnuz"), np.array([240], "float8_e4m3fnuz"))


@pytest.mark.parametrize(
    ("mode", "expected"), [("up", [2, 4, 4]), ("nearest", [2, 2, 4]), ("down", [2, 2, 2])]
)
def test_rounding_to_powers_of_two(mode, expected):
    y = cast(f32([2, 2.5, 3]), "float8_e8m0fnu", round_mode=mode)
    assert_same(y, np.array(expected, "float8_e8m0fnu"))


def test_powers_of_two_out_of_range():
    x = f32([0, 1e-45, 3e38, INF, NAN])
    assert cast(x, "float8_e8m0fnu").view(np.uint8).tolist() == [0, 0, 254, 254, 255]
    assert cast(x, "float8_e8m0fnu", saturate=0).view(np.uint8).tolist() == [255] * 5


def test_numbers_are_spelled_plainly_and_read_back():
    x = f32([0.1, 2, -1e-5, INF, -INF, NAN])
    assert cast(x, object).tolist() == ["0.1", "2", "-0.00001", "INF", "-INF", "NaN"]
    assert_same(cast(cast(x, object), np.float32), x)
    assert_same(cast(np.array(["+inf", "1E8"], object), np.float32), f32([INF, 1e8]))


def test_integers_in_strings_stay_exact():
    texts = np.array([str(2**63 - 1), "-5", "100.5"], object)
    assert_same(cast(texts, np.int64), i64([2**63 - 1, -5, 100]))


def test_text_that_is_no_number_is_named():
    with pytest.raises(ValueError, match="'hello' cannot be read as float32"):
        cast(np.array(["hello"], object), np.float32)


def test_castlike_needs_no_elements_of_its_target():
    assert_same(run("CastLike", f32(2), np.empty(0, np.int8)), np.array(2, np.int8))


def test_bitcast_keeps_bits_and_needs_equal_widths():
    assert_same(run("BitCast", f32([[1, -2]]), to=6), np.int32([[0x3F800000, -0x40000000]]))
    assert_same(run("BitCast", np.array(-1, "int4"), to=21), np.array(15, "uint4"))
    with pytest.raises(ValueError, match="of 4 bits"):
        run("BitCast", np.array([1], "int4"), to=2)
