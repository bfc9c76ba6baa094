import numpy as np
import pytest
from ml_dtypes import bfloat16

from kernel_checks import assert_same, f32, i64, run


def counting(*shape, dtype=np.float32):
    return (np.arange(np.prod(shape, dtype=int)) % 7 - 3).reshape(shape).astype(dtype)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3,), (3,)),
        ((0, 3), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 0), (0, 4)),
        ((2, 3, 0), (0, 4)),
        ((0, 3, 2), (2, 4)),
        ((2, 1, 3, 2), (5, 2, 4)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.int32])
def test_matmul_follows_numpy_shapes(left, right, dtype):
    a, b = counting(*left), counting(*right)
    assert_same(run("MatMul", a.astype(dtype), b.astype(dtype)), np.asarray(a @ b).astype(dtype))


def test_matmul_accumulates_narrow_floats_in_float32():
    ones = np.ones(4096, bfloat16)
    assert_same(run("MatMul", ones, ones), np.array(4096, bfloat16))


def test_matmul_names_shapes_that_do_not_fit():
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(2, 3\)"):
        run("MatMul", counting(2, 3), counting(2, 3))


def test_gemm_ignores_c_when_beta_is_zero():
    assert_same(run("Gemm", f32([[2]]), f32([[3]]), f32(np.nan), beta=0.0), f32([[6]]))


def test_gemm_without_an_inner_dimension_is_c():
    y = run("Gemm", counting(2, 0), counting(0, 2), f32([[1], [2]]), beta=2.0)
    assert_same(y, f32([[2, 2], [4, 4]]))


def test_integer_gemm_is_exact():
    big = 2**60 + 1
    assert_same(run("Gemm", i64([[big]]), i64([[1]]), i64(1), alpha=2.0), i64([[2 * big + 1]]))
    assert_same(run("Gemm", i64([[3]]), i64([[1]]), i64(1), alpha=0.5, beta=0.5), i64([[2]]))


def test_gemm_refuses_a_c_that_would_grow_the_result():
    with pytest.raises(ValueError, match="must broadcast"):
        run("Gemm", f32([[2]]), f32([[3]]), f32([1, 2]))


@pytest.mark.parametrize("tokens", [0, 1, 6])
def test_grouped_matmul_uses_the_group_of_each_slot(tokens):
    x, weights, bias = counting(tokens, 3), counting(4, 5, 3), counting(4, 5)
    groups = np.random.default_rng(0).integers(0, 4, (tokens, 2))
    expected = np.einsum("mk,msnk->msn", x, weights[groups]) + bias[groups]
    assert_same(run("GroupedMatMul", x, weights, groups, bias, transB=1), expected)


def test_grouped_matmul_does_not_count_groups_from_the_end():
    with pytest.raises(IndexError, match="index -1"):
        run("GroupedMatMul", counting(1, 3), counting(2, 3, 1), i64([[-1]]))


def test_einsum_orders_implicit_output_by_ascii():
    x = counting(2, 3)
    assert_same(run("Einsum", x, equation="a B"), x.T)


def test_einsum_sums_an_ellipsis_that_the_output_lacks():
    x = counting(2, 3, 4, dtype=np.int8)
    assert_same(run("Einsum", x, equation="...i->i"), x.sum(axis=(0, 1), dtype=np.int8))


def test_einsum_takes_diagonals_scalars_and_empty_operands():
    assert_same(run("Einsum", f32([[1, 2], [3, 4]]), f32(2), equation="ii,->"), f32(10))
    y = run("Einsum", counting(2, 0), counting(0, 3), equation="ij,jk")
    assert_same(y, np.zeros((2, 3), np.float32))


def test_determinants():
    x = np.float16([[[1, 2], [3, 4]], [[1, 2], [2, 4]]])
    assert_same(run("Det", x), np.float16([-2, 0]))
    assert_same(run("Det", counting(0, 2, 2)), f32([]))
    with pytest.raises(ValueError, match="must be equal"):
        run("Det", counting(2, 3))
