"""Resize, one axis at a time. Indices and weights depend only on shapes, so the host finds them."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._arguments import normalize_axes
from opdock_array._interpolation import blending_dtype, cubic_weight, saturate
from opdock_array._table import Array, Namespace, kernel
from opdock_kernel.classes import frozen


@frozen
class _Axis:
    """An axis that goes from `size` to `length`, at a scale of `up / down`."""

    axis: int
    size: int
    length: int
    up: float
    down: float
    start: float
    end: float

    def unscale(self, x: Array) -> Array:
        # Multiplying first keeps a position that is exactly on a pixel, or halfway, exact.
        return x * self.down / self.up


def _half_pixel(x: Array, a: _Axis) -> Array:
    return a.unscale(x + 0.5) - 0.5


def _crop(x: Array, a: _Axis) -> Array:
    if a.length == 1:
        return x + 0.5 * (a.start + a.end) * (a.size - 1)
    # As a blend of the two ends, rounding cannot push the last sample out of the image.
    inside = a.start * (a.size - 1) * (a.length - 1 - x) + a.end * (a.size - 1) * x
    return inside / (a.length - 1)


_SOURCES: dict[str, Callable[[Array, _Axis], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda x, a: (a.size - a.unscale(a.length)) / 2 + _half_pixel(x, a),
    "pytorch_half_pixel": lambda x, a: _half_pixel(x, a) if a.length > 1 else x,
    "align_corners": lambda x, a: x * (a.size - 1) / max(a.length - 1, 1),
    "asymmetric": lambda x, a: a.unscale(x),
    "tf_crop_and_resize": _crop,
    # Opset 11 alone has this one, and no newer mode can stand in for it.
    "tf_half_pixel_for_nn": lambda x, a: a.unscale(x + 0.5),
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_RADII = {"nearest": 0, "linear": 1, "cubic": 2}
_POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}


def _listed(name: str, values: Array | None, count: int) -> list[float]:
    """An input's values. Before opset 13, an empty tensor is how one is left out."""
    if values is None or values.size == 0:
        return []
    if values.size != count:
        raise ValueError(f"{name} has {values.size} values; the axes to resize need {count}")
    return list(values.reshape(-1).tolist())


def _plan(
    shape: tuple[int, ...],
    axes: tuple[int, ...],
    roi: list[float],
    scales: list[float],
    sizes: list[float],
    policy: str,
) -> list[_Axis]:
    from fractions import Fraction  # It is slow to import.

    if bool(scales) == bool(sizes):
        raise ValueError("give either scales or sizes, and leave the other out")
    if not all(0 < scale < math.inf for scale in scales):
        raise ValueError(f"scales is {scales}; each must be positive and finite")
    if any(size < 0 for size in sizes):
        raise ValueError(f"sizes is {sizes}; none may be negative")
    if not all(map(math.isfinite, roi)):
        raise ValueError(f"roi is {roi}; each start and end must be finite")
    roi = roi or [0.0] * len(axes) + [1.0] * len(axes)
    ratios = [
        Fraction(n) / shape[axis] for n, axis in zip(sizes, axes, strict=False) if shape[axis]
    ]
    choose = _POLICIES[policy]
    plan = []
    for at, axis in enumerate(axes):
        size, start, end = shape[axis], roi[at], roi[at + len(axes)]
        if scales:
            # In float32, as the scale is: 10 * 0.7 must give 7, though that 0.7 is a little less.
            factor = scales[at] * abs(end - start)
            length = size if factor == 1 else int(np.float32(size) * np.float32(factor))
            up, down = scales[at], 1
        elif choose and ratios:
            ratio = choose(ratios)
            length, up, down = int(ratio * size + Fraction(1, 2)), *ratio.as_integer_ratio()
        else:
            length, up, down = int(sizes[at]), sizes[at], size
        if length and not size:
            raise ValueError(f"axis {axis} is empty, so it cannot be resized to {length}")
        plan.append(_Axis(axis, size, length, up, down, start, end))
    return plan


def _filter(
    source: Array, a: _Axis, mode: str, antialias: int, cubic_coeff_a: float, exclude_outside: int
) -> tuple[Array, Array]:
    """The indices and weights of the pixels around each position, as (taps, length)."""
    squeeze = min(a.up / a.down, 1) if antialias else 1
    reach = math.ceil(_RADII[mode] / squeeze)
    check_allocation(np, [2 * reach, len(source)], 48, "the filter")
    indices = np.floor(source) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(indices - source) * squeeze
    if mode == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        weights = cubic_weight(np, distance, cubic_coeff_a)
    if exclude_outside:
        weights = np.where((indices < 0) | (indices >= a.size), 0, weights)
    totals = weights.sum(axis=0)
    return np.clip(indices, 0, a.size - 1).astype(np.int64), weights / np.where(totals, totals, 1)


def _along(xp: Namespace, values: Array, axis: int, ndim: int) -> Array:
    return xp.asarray(values.reshape(*values.shape, *[1] * (ndim - axis - 1)))


def _blend(xp: Namespace, x: Array, axis: int, indices: Array, weights: Array) -> Array:
    indices, weights = xp.asarray(indices), _along(xp, weights.astype(x.dtype), axis, x.ndim)

    def term(tap: int) -> Array:
        part = xp.take(x, indices[tap], axis=axis)
        part *= weights[tap]
        return part

    return functools.reduce(operator.iadd, map(term, range(indices.shape[0])))


@kernel("Resize")
def resize(
    xp: Namespace,
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int,
    axes: list[int] | None,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    keep_aspect_ratio_policy: str,
    mode: str,
    nearest_mode: str,
) -> Array:
    for name, value, known in (
        ("coordinate_transformation_mode", coordinate_transformation_mode, _SOURCES),
        ("keep_aspect_ratio_policy", keep_aspect_ratio_policy, _POLICIES),
        ("mode", mode, _RADII),
        ("nearest_mode", nearest_mode, _ROUNDINGS),
    ):
        if value not in known:
            raise ValueError(f"{name} is {value!r}; use one of {', '.join(known)}")
    if x.ndim == 0:
        return x
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    chosen = normalize_axes(axes or range(x.ndim), x.ndim)
    plan = _plan(
        x.shape,
        chosen,
        _listed("roi", roi if crops else None, 2 * len(chosen)),
        _listed("scales", scales, len(chosen)),
        _listed("sizes", sizes, len(chosen)),
        keep_aspect_ratio_policy,
    )
    lengths = {a.axis: a.length for a in plan}
    shape = [lengths.get(axis, size) for axis, size in enumerate(x.shape)]
    check_allocation(xp, shape, 2 * x.itemsize)
    if 0 in shape:
        return xp.empty(shape, dtype=x.dtype)

    y, outside, is_bytes = x, [], x.dtype.kind in "iu" and x.itemsize == 1
    # Inner axes are the dearest to gather along, so they go when the array is at its smallest:
    # last of those that shrink, and first of those that grow.
    for a in sorted(plan, key=lambda a: (1, -a.axis) if a.length > a.size else (0, a.axis)):
        if a.up == a.down and (a.start, a.end) == (0, 1):
            continue
        # Rounding to a pixel magnifies the error of a float32 scale, unless done at its precision.
        by_scale = mode == "nearest" and not crops and not float(a.up).is_integer()
        steps = np.arange(a.length, dtype=np.float32 if by_scale else np.float64)
        source = _SOURCES[coordinate_transformation_mode](steps, a)
        if crops:
            outside.append(_along(xp, (source < 0) | (source > a.size - 1), a.axis, x.ndim))
        if mode == "nearest":
            index = np.clip(_ROUNDINGS[nearest_mode](source), 0, a.size - 1).astype(np.int64)
            y = xp.take(y, xp.asarray(index), axis=a.axis)
        else:
            taps = _filter(source, a, mode, antialias, cubic_coeff_a, exclude_outside)
            wide = np.float64 if is_bytes else blending_dtype(x.dtype)
            y = _blend(xp, y.astype(wide, copy=False), a.axis, *taps)
    if y.dtype != x.dtype:
        if is_bytes:  # Ties are common, and must not be broken by the rounding of a weight.
            y = xp.rint(y * 2.0**20) * 2.0**-20
        y = saturate(xp, xp.rint(y) if x.dtype.kind in "iub" else y, x.dtype)
    if outside:
        fill = saturate(np, np.array([extrapolation_value]), x.dtype)
        fill = np.array([""], dtype=object) if x.dtype.kind == "O" else fill
        y = xp.where(functools.reduce(operator.or_, outside), xp.asarray(fill), y)
    return y
