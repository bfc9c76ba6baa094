"""Old forms of the layers of neural networks."""

from typing import Any

import numpy as np

from opdock_core._calls.adapter_table import adapts
from opdock_core._default import Functional as F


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


def _dropout(x: Any, ratio: float, training: bool, ctx: Any, *, typed_mask: bool) -> Any:
    if not training and not any(ctx.wanted[1:]):
        return F.Identity(x)
    y, mask = F.Dropout(x, np.float32(ratio), np.bool_(training), num_outputs=2)
    return y, F.CastLike(mask, x) if typed_mask else mask


@adapts("Dropout", before=10)
def _dropout_7(x: Any, *, ratio: float, ctx: Any, is_test: int = 1) -> Any:
    return _dropout(x, ratio, not is_test, ctx, typed_mask=True)


@adapts("Dropout", before=12)
def _dropout_10(x: Any, *, ratio: float, ctx: Any) -> Any:
    return _dropout(x, ratio, False, ctx, typed_mask=False)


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
