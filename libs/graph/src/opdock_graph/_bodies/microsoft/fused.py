"""Activations, and matmuls with an activation or a transposition folded in."""

from collections.abc import Sequence

from opdock_core import Functional
from opdock_graph._bodies.microsoft._table import Family, Value, add_optional, scaled

OPERATORS = Family()

#: The attributes that each activation's parameters stand for, in order.
_ACTIVATIONS = {
    "Celu": ("alpha",),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "ParametricSoftplus": ("alpha", "beta"),
    "Relu": (),
    "ScaledTanh": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}


def _activate(x: Value, name: str | None, parameters: Sequence[float | None]) -> Value:
    if not name:
        return x
    if name == "Clip":
        return Functional.Clip(x, *parameters)
    if name not in _ACTIVATIONS:
        raise ValueError(f"activation is {name!r}: use Clip, {', '.join(_ACTIVATIONS)}")
    return Functional[name](x, **dict(zip(_ACTIVATIONS[name], parameters, strict=False)))


@OPERATORS.add("com.microsoft.Gelu")
def gelu(X: Value) -> Value:
    """The Gaussian error linear unit."""
    return Functional.Gelu(X)


@OPERATORS.add("com.microsoft.BiasGelu", "C")
def bias_gelu(A: Value, B: Value) -> Value:
    """Gelu of A + B."""
    return Functional.Gelu(Functional.Add(A, B))


@OPERATORS.add("com.microsoft.FastGelu")
def fast_gelu(X: Value, bias: Value = None) -> Value:
    """The tanh approximation to Gelu, of X + bias."""
    return Functional.Gelu(add_optional(X, bias), approximate="tanh")


@OPERATORS.add("com.microsoft.QuickGelu")
def quick_gelu(X: Value, *, alpha: float = 1.702) -> Value:
    """X * Sigmoid(alpha * X)."""
    return Functional.Mul(X, Functional.Sigmoid(scaled(X, alpha)))


@OPERATORS.add("com.microsoft.BiasAdd")
def bias_add(X: Value, bias: Value, skip: Value) -> Value:
    """X + bias + skip."""
    return Functional.Add(Functional.Add(X, bias), skip)


@OPERATORS.add("com.microsoft.BiasSplitGelu")
def bias_split_gelu(X: Value, bias: Value) -> Value:
    """The first half of X + bias along the last axis, times Gelu of the second half."""
    left, right = Functional.Split(Functional.Add(X, bias), axis=-1, num_outputs=2)
    return Functional.Mul(left, Functional.Gelu(right))


def _transposed(x: Value, matrix: int, batch: int) -> Value:
    if not (matrix or batch) or x.ndim < 2:
        return x
    *leading, last = range(x.ndim)
    order = [*leading[1:], 0, last] if batch else [*leading, last]
    return Functional.Transpose(x, perm=[*order[:-2], last, order[-2]] if matrix else order)


@OPERATORS.add("com.microsoft.FusedMatMul")
def fused_matmul(
    A: Value,
    B: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    """alpha * A @ B. `transBatch` moves the first axis behind the batch, before `trans` applies."""
    y = Functional.MatMul(_transposed(A, transA, transBatchA), _transposed(B, transB, transBatchB))
    return scaled(y, alpha)


@OPERATORS.add("com.microsoft.TransposeMatMul")
def transpose_matmul(
    A: Value, B: Value, *, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Value:
    """FusedMatMul, under its first name."""
    return fused_matmul(A, B, alpha=alpha, transA=transA, transB=transB)


@OPERATORS.add("com.microsoft.GemmFastGelu")
def gemm_fast_gelu(X: Value, W: Value, bias: Value = None) -> Value:
    """FastGelu of X @ W + bias."""
    return fast_gelu(Functional.MatMul(X, W), bias)


@OPERATORS.add("com.microsoft.FusedGemm")
def fused_gemm(
    A: Value,
    B: Value,
    C: Value = None,
    *,
    activation: str | None = None,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """Gemm, then an activation."""
    y = Functional.Gemm(A, B, C, alpha=alpha, beta=beta, transA=transA, transB=transB)
    second = activation_gamma if activation == "Selu" else activation_beta
    return _activate(y, activation, (activation_alpha, second))


@OPERATORS.add("com.microsoft.FusedConv")
def fused_conv(
    X: Value,
    W: Value,
    B: Value = None,
    Z: Value = None,
    *,
    activation: str | None = None,
    activation_params: list[float] | None = None,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """Conv, plus Z, then an activation."""
    y = Functional.Conv(
        X,
        W,
        B,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _activate(add_optional(y, Z), activation, activation_params or ())
