"""Products with quantised weights, and the operators of statically quantised models."""

from collections.abc import Callable

import numpy as np

from opdock_core import Functional, dtype_code
from opdock_graph._bodies.microsoft._table import (
    Family,
    Value,
    add_optional,
    refuse,
    require,
    size_of,
)

OPERATORS = Family()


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


@OPERATORS.add("com.microsoft.MatMulNBits")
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

    `accuracy_level` permits a cheaper product, but this body uses A at its full precision.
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


@OPERATORS.add("com.microsoft.GatherBlockQuantized", "output")
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Gather from a table that is quantised in blocks. uint8 packs codes along the last axis."""
    axis, along = quantize_axis % data.ndim, gather_axis % data.ndim
    block_size = block_size or int(data.shape[axis])
    if axis != along:
        # Only the rows that are asked for get dequantised.
        axis -= data.ndim * (axis > along)
        data, scales, zero_points = (
            None if x is None else Functional.Gather(x, indices, axis=along)
            for x in (data, scales, zero_points)
        )
    if data.dtype == np.uint8:
        length = Functional.Mul(Functional.Squeeze(size_of(data, -1)), 8 // bits)
        data = Functional.Unpack(data, length, bits=bits)
        if zero_points is None:
            zero_points = Functional.Expand(np.uint8(2 ** (bits - 1)), Functional.Shape(scales))
        else:
            blocks = Functional.Squeeze(size_of(scales, -1))
            zero_points = Functional.Unpack(zero_points, blocks, bits=bits)
    y = Functional.DequantizeLinear(data, scales, zero_points, axis=axis, block_size=block_size)
    return Functional.Gather(y, indices, axis=along) if axis == along else y


@OPERATORS.add("com.microsoft.QuantizeLinear", "y")
def quantize_linear(
    x: Value, y_scale: Value, y_zero_point: Value = None, *, axis: int = 1
) -> Value:
    """ONNX's QuantizeLinear, from before that had 4- and 16-bit types."""
    return Functional.QuantizeLinear(x, y_scale, y_zero_point, axis=axis)


@OPERATORS.add("com.microsoft.DequantizeLinear", "y")
def dequantize_linear(
    x: Value, x_scale: Value, x_zero_point: Value = None, *, axis: int = 1
) -> Value:
    """ONNX's DequantizeLinear, from before that had 4- and 16-bit types."""
    return Functional.DequantizeLinear(x, x_scale, x_zero_point, axis=axis)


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
    """Gemm of 8-bit integers. The result is float32, unless `y_scale` is given."""
    a, b = (Functional.Transpose(x) if flip else x for x, flip in ((A, transA), (B, transB)))
    sums = add_optional(Functional.MatMulInteger(a, b, a_zero_point, b_zero_point), C)
    scale = Functional.Mul(Functional.Mul(a_scale, alpha), b_scale)
    y = Functional.Mul(Functional.CastLike(sums, scale), scale)
    return y if y_scale is None else Functional.QuantizeLinear(y, y_scale, y_zero_point)


def _in_real_numbers(
    compute: Callable[..., Value], scale: Value, zero_point: Value, *inputs: Value
) -> Value:
    """Dequantise `inputs`, which come in threes, then compute, and quantise to their type."""
    require(scale=scale)
    triples = (inputs[start : start + 3] for start in range(0, len(inputs), 3))
    y = compute(*(Functional.DequantizeLinear(*triple) for triple in triples))
    if zero_point is None:
        zero_point = Functional.CastLike(0, inputs[0])
    return Functional.QuantizeLinear(y, scale, zero_point)


def _add_binary(op: str) -> None:
    def body(
        A: Value,
        A_scale: Value,
        A_zero_point: Value = None,
        B: Value = None,
        B_scale: Value = None,
        B_zero_point: Value = None,
        C_scale: Value = None,
        C_zero_point: Value = None,
    ) -> Value:
        operands = A, A_scale, A_zero_point, B, B_scale, B_zero_point
        return _in_real_numbers(Functional[op], C_scale, C_zero_point, *operands)

    body.__doc__ = f"{op} of quantised tensors."
    OPERATORS.add(f"com.microsoft.QLinear{op}", "C")(body)


_add_binary("Add")
_add_binary("Mul")


@OPERATORS.add("com.microsoft.QLinearSigmoid")
def qlinear_sigmoid(
    X: Value,
    X_scale: Value,
    X_zero_point: Value = None,
    Y_scale: Value = None,
    Y_zero_point: Value = None,
) -> Value:
    """Sigmoid of a quantised tensor."""
    return _in_real_numbers(Functional.Sigmoid, Y_scale, Y_zero_point, X, X_scale, X_zero_point)


@OPERATORS.add("com.microsoft.QLinearLeakyRelu")
def qlinear_leaky_relu(
    X: Value,
    X_scale: Value,
    X_zero_point: Value = None,
    Y_scale: Value = None,
    Y_zero_point: Value = None,
    *,
    alpha: float = 0.01,
) -> Value:
    """LeakyRelu of a quantised tensor."""

    def activate(x: Value) -> Value:
        return Functional.LeakyRelu(x, alpha=alpha)

    return _in_real_numbers(activate, Y_scale, Y_zero_point, X, X_scale, X_zero_point)


@OPERATORS.add("com.microsoft.QLinearConcat")
def qlinear_concat(Y_scale: Value, Y_zero_point: Value, *inputs: Value, axis: int) -> Value:
    """Concat of quantised tensors, each followed by its scale and zero point."""

    def join(*xs: Value) -> Value:
        return Functional.Concat(*xs, axis=axis)

    return _in_real_numbers(join, Y_scale, Y_zero_point, *inputs)


@OPERATORS.add("com.microsoft.QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    X: Value,
    x_scale: Value,
    x_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    *,
    channels_last: int = 0,
) -> Value:
    """GlobalAveragePool of a quantised tensor."""

    def pool(x: Value) -> Value:
        if channels_last:
            return Functional.ReduceMean(x, list(range(1, x.ndim - 1)))
        return Functional.GlobalAveragePool(x)

    return _in_real_numbers(pool, y_scale, y_zero_point, X, x_scale, x_zero_point)
