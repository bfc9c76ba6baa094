"""Resize, one axis at a time: small tables of indices and weights, and a gather for each tap."""

import functools
import operator
from collections.abc import Callable, Container
from typing import Any

from opdock_core import Call
from opdock_graph._fusion.expressions import FLOAT, Expr, call, constant, dot
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.ops.layout import indexed
from opdock_graph._fusion.ops.table import SINGLES, LoweringContext, lowers
from opdock_graph._sizes import Dim
from opdock_graph._sizes.reasoner import axes_of
from opdock_kernel.classes import frozen
from opdock_kernel.scalar_ops import DTYPES


@frozen
class _Axis:
    """An axis that goes from `size` to `length`, at a scale of `up / down`."""

    size: Expr
    length: Expr
    up: Expr
    down: Expr

    def unscale(self, x: Expr) -> Expr:
        # Multiplying first keeps a position that is exactly on a pixel, or halfway, exact.
        return x * self.down.cast(x.dtype) / self.up.cast(x.dtype)


def _half_pixel(x: Expr, a: _Axis) -> Expr:
    return a.unscale(x + 0.5) - 0.5


def _symmetric(x: Expr, a: _Axis) -> Expr:
    return ((a.size - a.unscale(a.length)) / 2).cast(x.dtype) + _half_pixel(x, a)


def _align_corners(x: Expr, a: _Axis) -> Expr:
    return x * (a.size - 1).cast(x.dtype) / call("at_least", a.length - 1, 1).cast(x.dtype)


_SOURCES: dict[str, Callable[[Expr, _Axis], Expr]] = {
    "align_corners": _align_corners,
    "asymmetric": lambda x, a: a.unscale(x),
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda x, a: call("where", call(">", a.length, 1), _half_pixel(x, a), x),
}
_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "ceil": lambda x: call("ceil", x),
    "floor": lambda x: call("floor", x),
    "round_prefer_ceil": lambda x: call("floor", x + 0.5),
    "round_prefer_floor": lambda x: call("ceil", x - 0.5),
}
#: The pixels that each mode reads, counted from the last that is not past the position.
_TAPS = {"nearest": range(1), "linear": range(2), "cubic": range(-1, 3)}
#: The range of each dtype of codes, which quantised models interpolate.
_BYTES = {"int8": (-128, 127), "uint8": (0, 255)}


def _is_plain(node: Call) -> str | None:
    given, x = node.attributes, node.inputs[0]
    known: dict[str, Container[Any]] = {
        "mode": _TAPS,
        "nearest_mode": _ROUNDINGS,
        "coordinate_transformation_mode": _SOURCES,
        "keep_aspect_ratio_policy": ["stretch"],
        "antialias": [0],
    }
    for name, values in known.items():
        if given[name] not in values:
            return f"does not take {name}={given[name]!r}"
    if given["mode"] != "nearest" and (x is None or x.type_name not in {*SINGLES, *_BYTES}):
        return "interpolates only float16, bfloat16, float32 or 8-bit integers"
    return None


@lowers("Resize", dtypes=DTYPES, check=_is_plain, needs=["gather", "index"])
def _resize(ctx: LoweringContext, x: Tensor, *host_inputs: Tensor | None) -> Tensor:
    r, rank, likely = ctx.schedule.reasoner, len(x.shape), ctx.schedule.sizes.likely_at_least
    axes, given = axes_of(ctx.attributes["axes"] or range(rank), rank), ctx.inputs[2]
    scales: Any = given.constant.ravel().tolist() if given and given.count else [None] * len(axes)
    changed = [
        (axis, scale)
        for axis, scale in zip(axes, scales, strict=True)
        if scale != 1 and (scale or not r.equal(x.shape[axis], ctx.shape[axis]))
    ]
    dtype = x.dtype
    # Inner axes are the dearest to gather along, so they go when the array is at its smallest.
    growing = [each for each in changed if likely(ctx.shape[each[0]] - x.shape[each[0]], 1)]
    for axis, scale in sorted({*changed} - {*growing}) + sorted(growing, reverse=True):
        if r.equal(x.shape[axis], 0) and not r.equal(ctx.shape[axis], 0):
            raise ValueError(f"Resize in node {ctx.node.label!r} cannot lengthen an empty axis.")
        x = _along(ctx, ctx.schedule.materialize(x), axis, scale)
    if dtype not in _BYTES or x.dtype == dtype:
        return x
    return ctx.schedule.elementwise(functools.partial(_rounded, dtype), x)


def _rounded(dtype: str, x: Expr) -> Expr:
    """Round as the reference kernel does: what misses a tie only by rounding is one."""
    nearest = call("roundeven", call("roundeven", x * 2.0**20) * 2.0**-20)
    least, most = _BYTES[dtype]
    return call("at_most", call("at_least", nearest, least), most).cast("int32").cast(dtype)


def _along(ctx: LoweringContext, x: Tensor, axis: int, scale: float | None) -> Tensor:
    schedule, given, taps = ctx.schedule, ctx.attributes, _TAPS[ctx.attributes["mode"]]
    is_nearest, size, length = given["mode"] == "nearest", x.shape[axis], ctx.shape[axis]
    # Rounding to a pixel magnifies the error of a float32 scale, unless done at its precision.
    precision = FLOAT if is_nearest and scale and not scale.is_integer() else "float64"
    blending = FLOAT if x.dtype in SINGLES else "float64"
    sizes = [_number(size), _number(length)]
    ratio = [schedule.weights.table([scale]), _number(1)] if scale else sizes[::-1]

    def table(entry: Callable[[Expr, Expr, Expr], Expr]) -> list[Tensor]:
        """Store `entry(position, tap, last pixel)` for each tap."""

        def formula(step: Expr, tap: Expr, *numbers: Expr) -> Expr:
            a = _Axis(*(number.cast("float64") for number in numbers))
            position = _SOURCES[given["coordinate_transformation_mode"]](step.cast(precision), a)
            return entry(position, tap.cast(precision), a.size - 1)

        steps = Tensor.counting([length], 0, [1])
        offsets = Tensor.counting([len(taps), 1], taps.start, [1, 0])
        whole = schedule.materialize(schedule.elementwise(formula, steps, offsets, *sizes, *ratio))
        return [whole.sliced(0, row, 1).permuted([1]) for row in range(len(taps))]

    def index(position: Expr, tap: Expr, last: Expr) -> Expr:
        pixel = _ROUNDINGS[given["nearest_mode"] if is_nearest else "floor"](position) + tap
        return call("at_least", call("at_most", pixel.cast("float64"), last), 0).cast("int64")

    def weight(position: Expr, tap: Expr, last: Expr) -> Expr:
        def of(offset: Expr | float) -> Expr:
            pixel = call("floor", position) + offset
            share = _filter(call("abs", pixel - position), given["mode"], given["cubic_coeff_a"])
            inside = call("and", call(">=", pixel, 0), call("<=", pixel, last))
            return call("where", inside, share, 0) if given["exclude_outside"] else share

        total = functools.reduce(operator.add, map(of, taps))
        return (of(tap) / call("where", call("==", total, 0), 1, total)).cast(blending)

    pixels = [indexed(ctx, x, axis, indices) for indices in table(index)]
    if is_nearest:
        return pixels[0]
    weights = [each.permuted([0, *[None] * len(x.shape[axis + 1 :])]) for each in table(weight)]
    return schedule.elementwise(dot, *(each.cast(blending) for each in pixels), *weights)


def _number(size: Dim) -> Tensor:
    return Tensor.counting([], size, [])


def _filter(distance: Expr, mode: str, a: float) -> Expr:
    """Return a pixel's weight: a tent, or Keys's cubic."""
    d, one = distance, constant(1, distance.dtype)
    if mode == "linear":
        return one - d
    near, far = (d * (a + 2) - (a + 3)) * d * d + 1, (d - 1) * a * (d - 2) * (d - 2)
    return call("where", call("<=", d, 1), near, far)
