"""Adapters: bodies that rewrite old forms of standard operators. Importing adds them to a table.

In a graph, reading a dtype, rank or size that is not known yet puts the adapter off until the
node runs. So an adapter reads only what it must, and uses `.spec` where it can do without.
"""

from typing import Any

import numpy as np

from opdock_core._calls.old_opsets import adapts
from opdock_core._default import Functional as F
from opdock_core._errors import ArgumentError
from opdock_core._schemas.dtypes import dtype_code


def _integers(values: list[int] | None) -> Any:
    return None if values is None else np.array(values, np.int64)


@adapts("ReduceSum Squeeze Unsqueeze", before=13)
@adapts("ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare", before=18)
def _axes_as_input(op: str, x: Any, *, axes: list[int] | None, **attributes: Any) -> Any:
    # An empty attribute is an absent one, which for Squeeze is not the same as an empty input.
    return F[op](x, _integers(axes if op == "Unsqueeze" else axes or None), **attributes)


@adapts("Clip", before=11)
def _clip(x: Any, *, min: float | None, max: float | None) -> Any:
    # The defaults stand for the limits of the input's own type, which may be wider.
    limit = np.finfo(np.float32).max
    return F.Clip(x, *(None if b is None or abs(b) == limit else b for b in (min, max)))


@adapts("DFT", before=20)
def _dft(x: Any, length: Any, *, axis: int, **attributes: Any) -> Any:
    return F.DFT(x, length, np.int64(axis), **attributes)


@adapts("GridSample", before=20)
def _grid_sample(x: Any, grid: Any, *, mode: str, **attributes: Any) -> Any:
    return F.GridSample(x, grid, mode=mode.removeprefix("bi"), **attributes)


@adapts("Pad", before=11)
def _pad(x: Any, *, mode: str, value: float, **amounts: list[int]) -> Any:
    (pads,) = amounts.values()
    return F.Pad(x, _integers(pads), value if mode == "constant" else None, mode=mode)


@adapts("Reshape", before=5)
def _reshape(x: Any, *, shape: list[int] | None) -> Any:
    return F.Reshape(x, _integers(shape))


@adapts("Scatter")
def _scatter(x: Any, indices: Any, updates: Any, *, axis: int) -> Any:
    return F.ScatterElements(x, indices, updates, axis=axis)


@adapts("Slice", before=10)
def _slice(x: Any, *, starts: list[int], ends: list[int], axes: list[int] | None) -> Any:
    return F.Slice(x, _integers(starts), _integers(ends), _integers(axes))


@adapts("TopK", before=10)
def _top_k(x: Any, *, k: int, axis: int) -> Any:
    return F.TopK(x, _integers([k]), axis=axis)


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


@adapts("Attention", before=24)
def _attention(q: Any, k: Any, v: Any, mask: Any, *past: Any, ctx: Any, **attributes: Any) -> Any:
    """A mask with one column is broadcast over the keys, where later it is padded."""
    if mask is not None and mask.spec.shape != () and (mask.spec.shape or [1])[-1] in (1, None):
        keys = F.Shape(k, start=-2, end=-1)
        keys = keys if past[0] is None else F.Add(keys, F.Shape(past[0], start=-2, end=-1))
        mask = F.Expand(mask, keys)
    return F.Attention(q, k, v, mask, *past, num_outputs=len(ctx.wanted), **attributes)


@adapts("BatchNormalization", before=14)
def _batch_norm(
    x: Any, *weights: Any, epsilon: float, momentum: float, ctx: Any, spatial: int = 1
) -> Any:
    """Asking for statistics is what selects training."""

    def run(x: Any, *weights: Any) -> list[Any]:
        if not any(ctx.wanted[1:]):
            return [F.BatchNormalization(x, *weights, epsilon=epsilon)]
        options: dict[str, Any] = {"epsilon": epsilon, "training_mode": 1, "num_outputs": 3}
        results = list(F.BatchNormalization(x, *weights, momentum=momentum, **options))
        if any(ctx.wanted[3:]):
            results += F.BatchNormalization(x, *weights, momentum=0.0, **options)[1:]
        return results

    # MXNet wrote spatial=0 beside weights that are plainly one for each channel.
    if spatial or weights[0].ndim == 1:
        return tuple(run(x, *weights))
    results = run(F.Flatten(x, axis=1), *(F.Reshape(weight, [-1]) for weight in weights))
    likes = [x, *[weights[0]] * (len(results) - 1)]
    return tuple(F.Reshape(y, F.Shape(z), allowzero=1) for y, z in zip(results, likes, strict=True))


@adapts("GroupNormalization", before=21)
def _group_norm(x: Any, *weights: Any, epsilon: float, num_groups: int) -> Any:
    """The scale and the bias have a value for each group, not for each channel."""
    spread = F.Div(F.Shape(x, start=1, end=2), max(num_groups, 1))
    columns = (F.Expand(F.Reshape(weight, [num_groups, 1]), spread) for weight in weights)
    scale, bias = (F.Reshape(column, [-1]) for column in columns)
    return F.GroupNormalization(x, scale, bias, epsilon=epsilon, num_groups=num_groups)


@adapts("Dropout", before=12)
def _dropout(x: Any, *, ratio: float, ctx: Any, is_test: int = 1) -> Any:
    if is_test and not any(ctx.wanted[1:]):
        return F.Identity(x), None
    return F.Dropout(x, np.float32(ratio), np.bool_(not is_test), num_outputs=2)


@adapts("Dropout", before=10)
def _dropout_with_typed_mask(x: Any, *, ratio: float, ctx: Any, is_test: int = 1) -> Any:
    y, mask = _dropout(x, ratio=ratio, ctx=ctx, is_test=is_test)
    return y, None if mask is None else F.CastLike(mask, x)


def _scaled(x: Any, scales: Any, mode: str, rounding: str = "floor") -> Any:
    how: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    return F.Resize(x, None, scales, mode=mode.removeprefix("bi"), **how)


@adapts("Resize", before=11)
def _resize(x: Any, scales: Any, *, mode: str) -> Any:
    if mode != "nearest":
        return _scaled(x, scales, mode)
    # The text is silent. ONNX's cases of the time, and ONNX Runtime, round up on axes that shrink.
    return _scaled(_scaled(x, F.Min(scales, 1.0), mode, "ceil"), F.Max(scales, 1.0), mode)


@adapts("Upsample")
def _upsample(x: Any, given: Any = None, *, mode: str, **old: Any) -> Any:
    if "width_scale" in old:
        given = [1.0, 1.0, old["height_scale"], old["width_scale"]]
    return _scaled(x, old.get("scales", given), mode)


@adapts("RoiAlign", before=16)
def _roi_align(x: Any, rois: Any, batches: Any, **attributes: Any) -> Any:
    attributes["coordinate_transformation_mode"] = "output_half_pixel"
    return F.RoiAlign(x, rois, batches, **attributes)
