import numpy as np
import pytest
from ml_dtypes import bfloat16

from kernel_checks import assert_same, f32, i64, run


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"value_int": 0}, i64(0)),
        ({"value_ints": []}, i64([])),
        ({"value_float": 0.0}, f32(0)),
        ({"value_floats": [1.5]}, f32([1.5])),
        ({"value_string": ""}, np.array("", object)),
        ({"value_strings": ["a", "bc"]}, np.array(["a", "bc"], object)),
        ({"value": np.int8([[1]])}, np.int8([[1]])),
    ],
)
def test_constant_takes_each_form_of_value(attributes, expected):
    assert_same(run("Constant", **attributes), expected)


@pytest.mark.parametrize("attributes", [{}, {"value_int": 1, "value_float": 1.0}])
def test_constant_needs_exactly_one_value(attributes):
    with pytest.raises(ValueError, match="exactly one"):
        run("Constant", **attributes)


def test_constant_of_shape():
    assert_same(run("ConstantOfShape", i64([])), f32(0))
    assert_same(run("ConstantOfShape", i64([2, 0]), value=i64([1])), np.empty((2, 0), np.int64))
    assert_same(run("ConstantOfShape", i64([1]), value=i64([2**63 - 1])), i64([2**63 - 1]))
    with pytest.raises(ValueError, match="negative size"):
        run("ConstantOfShape", i64([-1]))


@pytest.mark.parametrize("k", [-5, -1, 0, 2, 5])
def test_eye_like_takes_any_diagonal(k):
    assert_same(run("EyeLike", np.empty((2, 3), bool), k=k, dtype=7), np.eye(2, 3, k, np.int64))


@pytest.mark.parametrize(
    "bounds",
    [
        (0, 10, 3),
        (10, 0, -3),
        (5, 5, 1),
        (5, 0, 1),
        (2**62, 2**62 + 3, 1),
        (-(2**63), 2**62, 2**62),
    ],
)
def test_integer_ranges_are_pythons(bounds):
    assert_same(run("Range", *map(i64, bounds)), i64(range(*bounds)))


def test_range_may_span_more_than_its_dtype_holds():
    bounds = -30000, 30000, 1
    assert_same(run("Range", *map(np.int16, bounds)), np.int16(range(*bounds)))


def test_float_ranges_do_not_drift():
    y = run("Range", f32(0), f32(1000), f32(0.1))
    assert_same(y, f32(np.arange(10000) * float(f32(0.1))), rtol=2e-7)
    y = run("Range", *map(bfloat16, (0, 1024, 1)))
    assert_same(y, np.arange(1024).astype(bfloat16))


@pytest.mark.parametrize("bounds", [(0, 1, 0), (0, np.inf, 1), (np.nan, 1, 1)])
def test_endless_ranges_are_errors(bounds):
    with pytest.raises(ValueError, match="the range has no"):
        run("Range", *map(f32, bounds))
