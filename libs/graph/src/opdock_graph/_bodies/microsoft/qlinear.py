"""The layers of statically quantised models, other than matmuls."""

import functools
from collections.abc import Callable

from opdock_core import Functional
from opdock_graph._bodies.microsoft._table import Family, Value, in_layout, require

OPERATORS = Family()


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


@OPERATORS.add("com.microsoft.QLinearAveragePool")
def qlinear_average_pool(
    X: Value,
    x_scale: Value,
    x_zero_point: Value = None,
    y_scale: Value = None,
    y_zero_point: Value = None,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """AveragePool of a quantised tensor."""
    average = functools.partial(
        Functional.AveragePool,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    pool = functools.partial(in_layout, average, channels_last=channels_last)
    return _in_real_numbers(pool, y_scale, y_zero_point, X, x_scale, x_zero_point)


@OPERATORS.add("com.microsoft.QLinearSoftmax")
def qlinear_softmax(
    X: Value,
    X_scale: Value,
    x_zero_point: Value = None,
    y_scale: Value = None,
    y_zero_point: Value = None,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    """Softmax of a quantised tensor. If `opset` is below 13, it spans all axes from `axis` on."""
    softmax = functools.partial(Functional.opset(max(opset, 1)).Softmax, axis=axis)
    return _in_real_numbers(softmax, y_scale, y_zero_point, X, X_scale, x_zero_point)


@OPERATORS.add("com.microsoft.QLinearWhere", "Z")
def qlinear_where(
    condition: Value,
    X: Value,
    x_scale: Value,
    x_zero_point: Value,
    Y: Value,
    y_scale: Value,
    y_zero_point: Value,
    z_scale: Value,
    z_zero_point: Value,
) -> Value:
    """Where, of quantised tensors."""
    operands = X, x_scale, x_zero_point, Y, y_scale, y_zero_point
    choose = functools.partial(Functional.Where, condition)
    return _in_real_numbers(choose, z_scale, z_zero_point, *operands)
