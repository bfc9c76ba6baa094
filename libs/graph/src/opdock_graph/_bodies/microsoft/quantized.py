"""Matmuls with quantised weights."""

import numpy as np

from opdock_core import Functional, dtype_code
from opdock_graph._bodies.microsoft._table import (
    Family,
    Value,
    add_optional,
    refuse,
    size_of,
)

OPERATORS = Family()

_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
#: What the 16 codes of bitsandbytes stand for, by `quant_type`: FP4, then NF4.
_CODEBOOKS: dict[int, list[float]] = {
    0: [*_FP4, *-_FP4],
    1: [
        *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036),
        *(0.0, 0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684),
        1.0,
    ],
}


@OPERATORS.add("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    A: Value,
    B: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value = None,
    b_zero_point: Value = None,
    bias: Value = None,
) -> Value:
    """MatMulInteger, scaled to real numbers, plus a bias."""
    # The sums can be too large for float16 until they are scaled.
    float32 = dtype_code("float32")
    sums = Functional.Cast(Functional.MatMulInteger(A, B, a_zero_point, b_zero_point), to=float32)
    scale = Functional.Mul(*(Functional.Cast(x, to=float32) for x in (a_scale, b_scale)))
    return add_optional(Functional.CastLike(Functional.Mul(sums, scale), b_scale), bias)


@OPERATORS.add("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    A: Value, B: Value, b_scale: Value, b_zero_point: Value = None, bias: Value = None
) -> Value:
    """DynamicQuantizeLinear of A, then MatMulIntegerToFloat."""
    codes, scale, zero_point = Functional.DynamicQuantizeLinear(A)
    return matmul_integer_to_float(codes, B, scale, b_scale, zero_point, b_zero_point, bias)


# Compilers and a shape rule count on this very form.
@OPERATORS.add("com.microsoft.MatMulNBits", default=False)
def matmul_n_bits(
    A: Value,
    B: Value,
    scales: Value,
    zero_points: Value = None,
    g_idx: Value = None,
    bias: Value = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Value:
    """A times a [K, N] matrix, whose columns are stored as blocks of packed codes.

    `accuracy_level` permits a cheaper matmul, but this body uses A at its full precision.
    """
    refuse(weight_prepacked=weight_prepacked)
    blocks = -(-K // block_size)
    codes = Functional.Unpack(Functional.Reshape(B, [N, -1]), blocks * block_size, bits=bits)
    if zero_points is None:
        zero_points = np.full((1, blocks), 2 ** (bits - 1), np.uint8)
    elif zero_points.dtype == np.uint8:
        zero_points = Functional.Unpack(Functional.Reshape(zero_points, [N, -1]), blocks, bits=bits)
    codes, zero_points = (Functional.CastLike(x, scales) for x in (codes, zero_points))
    if g_idx is None:
        codes = Functional.Reshape(codes, [N, blocks, block_size])
        scales, zero_points = (
            Functional.Reshape(x, [-1, blocks, 1]) for x in (scales, zero_points)
        )
    else:
        codes = Functional.Slice(codes, [0], size_of(g_idx, 0), [1])
        scales, zero_points = (
            Functional.Gather(Functional.Reshape(x, [-1, blocks]), g_idx, axis=1)
            for x in (scales, zero_points)
        )
    columns = Functional.Reshape(
        Functional.Mul(Functional.Sub(codes, zero_points), scales), [N, -1]
    )
    if K % block_size:
        columns = Functional.Slice(columns, [0], [K], [1])
    return add_optional(Functional.MatMul(A, Functional.Transpose(columns)), bias)


@OPERATORS.add("com.microsoft.MatMulBnb4")
def matmul_bnb4(
    A: Value,
    B: Value,
    absmax: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Value:
    """A times the transpose of an [N, K] matrix of bitsandbytes' codes, the high half first."""
    if quant_type not in _CODEBOOKS:
        raise ValueError(f"quant_type is {quant_type}: use 0 for FP4, or 1 for NF4")
    if min(K, N, block_size) < 1:
        raise ValueError("K, N and block_size must be positive")
    book = np.array(_CODEBOOKS[quant_type], np.float32)
    pairs = Functional.CastLike(np.stack([book.repeat(16), np.tile(book, 16)], axis=1), absmax)
    count, blocks = N * K, -(-N * K // block_size)
    octets = Functional.Cast(Functional.Reshape(B, [(count + 1) // 2]), to=dtype_code("int32"))
    values = Functional.Reshape(Functional.Gather(pairs, octets), [-1])
    # Blocks run on from one row to the next, so only the last can be short.
    if count % block_size:
        values = Functional.Pad(Functional.Slice(values, [0], [count]), [0, -count % block_size])
    values = Functional.Mul(
        Functional.Reshape(values, [blocks, block_size]), Functional.Reshape(absmax, [blocks, 1])
    )
    rows = Functional.Slice(Functional.Reshape(values, [-1]), [0], [count])
    rows = Functional.Reshape(rows, [N, K])
    return Functional.MatMul(A, Functional.Transpose(rows) if transB else rows)


@OPERATORS.add("com.microsoft.QGemm")
def quantized_gemm(
    A: Value,
    a_scale: Value,
    a_zero_point: Value,
    B: Value,
    b_scale: Value,
    b_zero_point: Value,
    C: Value = None,
    y_scale: Value = None,
    y_zero_point: Value = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """Gemm of 8-bit integers. The result is float32, unless `y_zero_point` is given.

    `y_scale` divides it in either case, as in ONNX Runtime.
    """
    a, b = (Functional.Transpose(x) if flip else x for x, flip in ((A, transA), (B, transB)))
    sums = add_optional(Functional.MatMulInteger(a, b, a_zero_point, b_zero_point), C)
    scale = Functional.Mul(Functional.Mul(a_scale, alpha), b_scale)
    y = Functional.Mul(Functional.CastLike(sums, scale), scale)
    if y_zero_point is None:
        return y if y_scale is None else Functional.Div(y, y_scale)
    return Functional.QuantizeLinear(y, 1.0 if y_scale is None else y_scale, y_zero_point)


@OPERATORS.add("com.microsoft.QLinearMatMul", "y")
def qlinear_matmul(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    """ONNX's QLinearMatMul, as the quantiser names it where the weights are float8."""
    return Functional.QLinearMatMul(
        a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale, y_zero_point
    )
