"""Operators that keep or broadcast their inputs' shapes, and reductions."""

from typing import Any

import numpy as np

from opdock_core import dtype_from_code
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._checks import require_shape
from opdock_graph._shapes.rules._table import Shape, dtype_rule, shape_rule
from opdock_graph._sizes.reasoner import Reasoner, axes_of, axis_of


@shape_rule(
    "Abs Acos Acosh Asin Asinh Atan Atanh Bernoulli BitCast BitwiseNot Cast CastLike Ceil Celu Cos "
    "Cosh CumProd CumSum DequantizeLinear Dropout Elu Erf Exp Expm1 EyeLike Floor Gelu HardSigmoid "
    "HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p LogCumSumExp Mish Neg Not QuantizeLinear "
    "RandomNormalLike RandomUniformLike Reciprocal RegexFullMatch Relu ReverseSequence Round "
    "ScatterElements ScatterND Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan "
    "Tanh ThresholdedRelu Trilu"
)
def _unchanged(r: Reasoner, x: Fact, *others: Fact | None, **_: Any) -> Shape:
    return x.dims


@shape_rule("Softmax LogSoftmax Hardmax LpNormalization")
def _along_axis(r: Reasoner, x: Fact, *, axis: int, **_: Any) -> Shape:
    axis_of(axis, len(x.dims))
    return x.dims


@shape_rule(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div EluGradient Equal Greater GreaterOrEqual "
    "Less LessOrEqual Max Mean Min Mod Mul Or Pow ReluGradient SigmoidGradient Sub Sum "
    "StringConcat TanhGradient Where Xor"
)
def _broadcast(r: Reasoner, *inputs: Fact, **_: Any) -> Shape:
    return r.broadcast(*(x.dims for x in inputs))


@shape_rule("GeGLU SwiGLU")
def _gated(r: Reasoner, a: Fact, b: Fact, **_: Any) -> Shape:
    require_shape(r, b, a.dims, "B")
    return a.dims


def require_fits(r: Reasoner, shape: Shape, other: Fact | None, what: str) -> None:
    """Require that `other` broadcasts to `shape` without making it larger."""
    if other is None or other.shape is None:
        return
    both = r.broadcast(shape, other.shape)
    if len(both) > len(shape):
        raise ValueError(f"{what} has rank {len(both)}, where at most {len(shape)} fits.")
    for size, wanted in zip(both, shape, strict=True):
        r.same(size, wanted, f"the sizes of {what} and of the result")


@shape_rule("PRelu")
def _prelu(r: Reasoner, x: Fact, slope: Fact, **_: Any) -> Shape:
    require_fits(r, x.dims, slope, "the slope")
    return x.dims


@shape_rule("Clip")
def _clip(r: Reasoner, x: Fact, *bounds: Fact | None, **_: Any) -> Shape:
    for size in (size for bound in bounds if bound for size in bound.shape or ()):
        r.same(size, 1, "the size of a bound and 1")
    return x.dims


def _reduced(shape: Shape, axes: list[int], keepdims: int) -> Shape:
    kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
    return kept if keepdims else [size for axis, size in enumerate(kept) if axis not in axes]


@shape_rule(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
def _reduce(
    r: Reasoner, x: Fact, axes: Fact | None, *, keepdims: int, noop_with_empty_axes: int, **_: Any
) -> Shape:
    rank = len(x.dims)
    listed = [axis_of(axis, rank) for axis in axes.integers(r)] if axes else []
    return _reduced(x.dims, listed or ([] if noop_with_empty_axes else [*range(rank)]), keepdims)


@shape_rule("ArgMax ArgMin")
def _arg_extreme(r: Reasoner, x: Fact, *, axis: int, keepdims: int, **_: Any) -> Shape:
    return _reduced(x.dims, axes_of([axis], len(x.dims)), keepdims)


@dtype_rule("Cast BitCast")
def _cast(r: Reasoner, x: Fact, *, to: int, **_: Any) -> np.dtype[Any]:
    return dtype_from_code(to)


@dtype_rule("Bernoulli EyeLike RandomNormalLike RandomUniformLike")
def _like(r: Reasoner, x: Fact, *, dtype: int | None, **_: Any) -> np.dtype[Any] | None:
    return dtype_from_code(dtype) if dtype else x.dtype
