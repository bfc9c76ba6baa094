"""Old forms that compute something else than the newest does, or allow other inputs."""

from typing import Any

import numpy as np

from opdock_core._calls.adapter_table import adapts
from opdock_core._default import Functional as F
from opdock_core._errors import ArgumentError
from opdock_core._schemas.dtypes import dtype_code


def _aligned(x: Any, other: Any, axis: int) -> Any:
    """Give `other` trailing axes of size 1, so that its first lines up with `axis` of `x`."""
    added = range(other.ndim, x.ndim - (axis + x.ndim if axis < 0 else axis))
    return F.Unsqueeze(other, list(added)) if added else other


@adapts("Add And Div Equal Greater Less Mul Or Pow Sub Xor", before=7)
def _broadcast_from(op: str, a: Any, b: Any, *, axis: int | None, broadcast: int) -> Any:
    return F[op](a, _aligned(a, b, axis) if broadcast and axis is not None else b)


@adapts("PRelu", before=7)
def _prelu(x: Any, slope: Any) -> Any:
    return F.PRelu(x, _aligned(x, slope, 1) if slope.ndim == 1 else slope)


@adapts("Softmax LogSoftmax Hardmax", before=13)
def _over_trailing_axes(op: str, x: Any, *, axis: int) -> Any:
    if axis == -1 or axis + 1 == x.spec.ndim:
        return F[op](x, axis=-1)
    return F.Reshape(F[op](F.Flatten(x, axis=axis), axis=-1), F.Shape(x), allowzero=1)


def _even_of_integers(op: str, x: Any, *others: Any, **attributes: Any) -> Any:
    if x.dtype.kind not in "iu":
        return F[op](x, *others, **attributes)
    real = F[op](F.Cast(x, to=dtype_code("float64")), *others, **attributes)
    return F.Cast(real, to=dtype_code(x.dtype))


def _infinity_as_nan(x: Any, code: int) -> Any:
    """The FNUZ types have no infinity. Saturation gives NaN for one, and later their limit."""
    if code not in map(dtype_code, ("float8_e4m3fnuz", "float8_e5m2fnuz")):
        return x
    wide = F.Cast(x, to=dtype_code("float64"))
    return F.Where(F.IsInf(wide), np.nan, wide)


@adapts("Cast", since=19, before=24)
def _cast(x: Any, *, saturate: int, to: int) -> Any:
    return F.Cast(_infinity_as_nan(x, to), saturate=saturate, to=to)


@adapts("CastLike", since=19, before=24)
def _cast_like(x: Any, like: Any, *, saturate: int) -> Any:
    return F.CastLike(_infinity_as_nan(x, dtype_code(like.dtype)), like, saturate=saturate)


@adapts("Erf", before=13)
def _erf(x: Any) -> Any:
    return _even_of_integers("Erf", x)


@adapts("ReduceLogSum ReduceLogSumExp", before=28)
def _reduce_log(op: str, x: Any, listed: Any = None, **attributes: Any) -> Any:
    return _even_of_integers(op, x, attributes.pop("axes", None) or listed, **attributes)


@adapts("Gemm", before=29)
def _gemm(a: Any, b: Any, c: Any, *, broadcast: int = 0, **attributes: Any) -> Any:
    if a.spec.ndim not in (None, 2):
        raise ArgumentError(
            f"Before opset 29, Gemm takes a matrix as A, not {a.spec}. Flatten it, or use MatMul."
        )
    # Where the rank is not known yet, this checks it in the run, and tells it to later nodes.
    matrix = F.Transpose(a, perm=[0, 1]) if a.spec.ndim is None else a
    return F.Gemm(matrix, b, c, **attributes)


@adapts("Split", before=18)
def _split(x: Any, sizes: Any = None, *, axis: int | None, ctx: Any, **old: Any) -> Any:
    if sizes is None or sizes.spec.shape == (0,):
        sizes = old.get("split") or None
    axis, count, shape = axis or 0, len(ctx.wanted), x.spec.shape or ()
    if sizes is None and -len(shape) <= axis < len(shape) and (shape[axis] or 0) % count:
        raise ArgumentError(
            f"Before opset 18, Split makes equal parts, but axis {axis} of {x.spec} does not "
            f"divide into {count}. Give their sizes as `split`."
        )
    return F.Split(x, sizes, axis=axis, num_outputs=count)


@adapts("OneHot", before=11)
def _one_hot(indices: Any, depth: Any, values: Any, *, axis: int) -> Any:
    """A negative index selects no class, where later it counts from the end."""
    whole = F.Cast(indices, to=dtype_code("int64"))
    beyond = F.Where(F.Less(whole, 0), np.iinfo(np.int64).max, whole)
    return F.OneHot(beyond, depth, values, axis=axis)


@adapts("HammingWindow", before=29)
def _hamming_window(size: Any, **attributes: Any) -> Any:
    return F.HammingWindow(size, alpha=25 / 46, beta=21 / 46, **attributes)
