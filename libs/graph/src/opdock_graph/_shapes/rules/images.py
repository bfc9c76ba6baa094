"""Resizing, sampling, detection, and moves between space and channels."""

import math
from typing import Any

import numpy as np

from opdock_graph._errors import UnknownError
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._checks import (
    listed_sizes,
    quotient,
    ranked,
    require_rank,
    require_shape,
)
from opdock_graph._shapes.rules._table import Shape, shape_rule
from opdock_graph._sizes import Dim
from opdock_graph._sizes.reasoner import Reasoner, axes_of

# With a numerator up to this, float32 multiplies the size of any real image exactly.
_SIMPLE_SCALE = 256


def _scaled(r: Reasoner, size: Dim, scale: float) -> Dim:
    if not 0 < scale < math.inf:
        raise ValueError(f"a scale must be positive and finite, not {scale}.")
    up, down = scale.as_integer_ratio()
    if scale == 1 or (up <= _SIMPLE_SCALE and not isinstance(size, int)):
        return size * up // down
    try:
        if not r.integer(size) * float(scale) < 2**63:
            raise ValueError(f"the scale {scale:g} makes an axis too long for 64 bits.")
        return int(np.float32(r.integer(size)) * np.float32(scale))
    except UnknownError:
        return r.unknown()


def _keeping_aspect(r: Reasoner, old: Shape, new: Shape, policy: str) -> Shape:
    try:
        pairs = [(r.integer(a), r.integer(b)) for a, b in zip(old, new, strict=True)]
    except UnknownError:
        return [r.unknown() for _ in old]
    from fractions import Fraction  # It is slow to import.

    choose = min if policy == "not_larger" else max
    ratios = [Fraction(b, a) for a, b in pairs if a]
    return [int(choose(ratios) * a + Fraction(1, 2)) for a, _ in pairs] if ratios else new


@shape_rule("Resize")
def _resize(
    r: Reasoner, x: Fact, roi: Fact | None, scales: Fact | None, sizes: Fact | None, **given: Any
) -> Shape:
    shape = list(x.dims)
    axes = axes_of(given["axes"] or range(len(shape)), len(shape))
    old, policy = [shape[axis] for axis in axes], given["keep_aspect_ratio_policy"]
    # Before opset 13, an empty tensor is how an input is left out.
    scales, sizes = (None if fact is None or fact.count == 0 else fact for fact in (scales, sizes))
    if shape and (not (scales or sizes) or (scales and sizes and scales.count and sizes.count)):
        raise ValueError("give either scales or sizes, and leave the other out.")
    crops = given["coordinate_transformation_mode"] == "tf_crop_and_resize"
    new: Shape = [r.unknown() for _ in axes]
    if sizes is not None and scales is None:
        new = listed_sizes(r, sizes, len(axes), "sizes")
        new = new if policy == "stretch" else _keeping_aspect(r, old, new, policy)
    elif scales is not None and scales.constant is not None and not crops:
        r.same(scales.constant.size, len(axes), "the length of scales and the number of axes")
        new = [_scaled(r, n, float(s)) for n, s in zip(old, scales.constant.flat, strict=True)]
    for axis, size in zip(axes, new, strict=True):
        shape[axis] = size
    return shape


@shape_rule("CenterCropPad")
def _center_crop_pad(r: Reasoner, x: Fact, to: Fact, *, axes: list[int] | None, **_: Any) -> Shape:
    named = range(len(x.dims)) if axes is None else axes_of(axes, len(x.dims))
    sizes = dict(zip(named, listed_sizes(r, to, len(named), "shape"), strict=True))
    return [sizes.get(axis, size) for axis, size in enumerate(x.dims)]


@shape_rule("DepthToSpace")
def _depth_to_space(r: Reasoner, x: Fact, *, blocksize: int, **_: Any) -> Shape:
    batch, channels, *image = ranked(r, x, 4, "the input")
    depth = quotient(r, channels, blocksize * abs(blocksize), "the square of blocksize")
    return [batch, depth, *(size * blocksize for size in image)]


@shape_rule("SpaceToDepth")
def _space_to_depth(r: Reasoner, x: Fact, *, blocksize: int, **_: Any) -> Shape:
    batch, channels, *image = ranked(r, x, 4, "the input")
    sizes = [quotient(r, size, blocksize, "blocksize") for size in image]
    return [batch, channels * blocksize * blocksize, *sizes]


@shape_rule("Col2Im")
def _col2im(r: Reasoner, x: Fact, image: Fact, block: Fact, **_: Any) -> Shape:
    batch, rows, _blocks = ranked(r, x, 3, "the input")
    area = math.prod(block.sizes(r))
    r.require(area, 1, "block_shape must be positive.")
    return [batch, rows // area, *image.sizes(r)]


@shape_rule("GridSample")
def _grid_sample(r: Reasoner, x: Fact, grid: Fact, **_: Any) -> Shape:
    batch, channels, *image = require_rank(x, 3, "X")
    count, *places, depth = ranked(r, grid, len(x.dims), "the grid")
    r.same(depth, len(image), "the last size of the grid and the number of spatial axes")
    return [r.same(batch, count, "the batch sizes of X and of the grid"), channels, *places]


@shape_rule("AffineGrid")
def _affine_grid(r: Reasoner, theta: Fact, size: Fact, **_: Any) -> Shape:
    batch, rank, _columns = ranked(r, theta, 3, "theta")
    count = r.integer(rank) if size.count is None else size.count - 2
    return [batch, *listed_sizes(r, size, count + 2, "size")[2:], count]


@shape_rule("RoiAlign")
def _roi_align(r: Reasoner, x: Fact, rois: Fact, batches: Fact, **given: Any) -> Shape:
    count, channels = ranked(r, rois, 2, "rois")[0], ranked(r, x, 4, "X")[1]
    require_shape(r, rois, [count, 4], "rois")
    return [count, channels, given["output_height"], given["output_width"]]


@shape_rule("MaxRoiPool")
def _max_roi_pool(r: Reasoner, x: Fact, rois: Fact, *, pooled_shape: list[int], **_: Any) -> Shape:
    return [ranked(r, rois, 2, "rois")[0], ranked(r, x, 4, "X")[1], *pooled_shape]


@shape_rule("NonMaxSuppression")
def _non_max_suppression(r: Reasoner, *inputs: Fact | None, **_: Any) -> Shape:
    return [r.unknown(), 3]


@shape_rule("ImageDecoder")
def _image_decoder(r: Reasoner, stream: Fact, *, pixel_format: str, **_: Any) -> Shape:
    return [r.unknown(), r.unknown(), 1 if pixel_format == "Grayscale" else 3]
