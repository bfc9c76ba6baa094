"""Operators that reshape, cut, repeat or pad."""

import itertools
import math
from typing import Any

import numpy as np

from opdock_core import Functional
from opdock_graph._bodies.standard._table import (
    Family,
    Length,
    Value,
    at_least,
    blank,
    host_values,
    is_zero,
    reshaped,
    uncovered,
)
from opdock_graph._sizes.reasoner import axis_of

BODIES = Family()


@BODIES.add("Identity")
def identity(x: Value) -> Value:
    return x


@BODIES.add("Shape")
def shape_of(x: Value, *, start: int, end: int | None) -> Value:
    """The body of Shape.

    Only a lone call comes here, since a plan works out shapes itself.
    """
    return np.array(x.shape[start:end], np.int64)


@BODIES.add("Size")
def size_of(x: Value) -> Value:
    return np.array(math.prod(x.shape), np.int64)


@BODIES.add("Dropout")
def dropout(
    x: Value, ratio: Value = None, training: Value = None, *, seed: int | None, ctx: Any
) -> Value:
    if any(given is not None and math.prod(given.shape) != 1 for given in (ratio, training)):
        uncovered("a ratio or a mode that is no scalar")
    if any(host_values(training)) and host_values(ratio) != [0]:
        uncovered("training")
    return (x, Functional.Expand(True, list(x.shape))) if any(ctx.wanted[1:]) else x


@BODIES.add("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: np.ndarray | None) -> Value:
    return Functional.Expand(np.float32(0) if value is None else value.reshape(()), shape)


@BODIES.add("Flatten")
def flatten(x: Value, *, axis: int) -> Value:
    return reshaped(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@BODIES.add("Squeeze")
def squeeze(x: Value, axes: Value = None) -> Value:
    if axes is None:
        return reshaped(x, [size for size in x.shape if size != 1])
    dropped = [axis_of(axis, x.ndim) for axis in host_values(axes)]
    return reshaped(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@BODIES.add("Unsqueeze")
def unsqueeze(x: Value, axes: Value) -> Value:
    shape, added = list(x.shape), host_values(axes)
    for axis in sorted(axis_of(axis, x.ndim + len(added)) for axis in added):
        shape.insert(axis, 1)
    return reshaped(x, shape)


@BODIES.add("Split")
def split(x: Value, sizes: Value = None, *, axis: int, num_outputs: int | None, ctx: Any) -> Value:
    count, axis = len(ctx.wanted), axis_of(axis, x.ndim)
    lengths = (
        [(x.shape[axis] + count - 1) // count] * count if sizes is None else host_values(sizes)
    )
    if sizes is not None:
        # Slice would pass over lengths that do not add up to a size which only a run tells.
        x = reshaped(x, [*x.shape[:axis], sum(lengths), *x.shape[axis + 1 :]])
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return tuple(Functional.Slice(x, [start], [end], [axis]) for start, end in bounds)


@BODIES.add("Tile")
def tile(x: Value, repeats: Value) -> Value:
    pairs = list(zip(host_values(repeats), x.shape, strict=True))
    spaced = reshaped(x, [n for _, size in pairs for n in (1, size)])
    copies = Functional.Expand(spaced, [n for pair in pairs for n in pair])
    return reshaped(copies, [times * size for times, size in pairs])


def bordered(x: Value, axis: int, before: Length, after: Length, fill: Value) -> Value:
    """Add a border of the scalar `fill` along one axis."""

    def border(width: Length) -> list[Value]:
        shape = [*x.shape[:axis], width, *x.shape[axis + 1 :]]
        return [] if is_zero(width) else [Functional.Expand(fill, shape)]

    parts = [*border(before), x, *border(after)]
    return Functional.Concat(*parts, axis=axis) if len(parts) > 1 else x


def _copied_from(size: Length, before: Length, after: Length, mode: str) -> Value:
    """Return, for each position of the padded axis, the position that it is a copy of."""
    at, last = Functional.Range(-before, size + after, 1), size - 1
    if mode == "edge":
        return Functional.Min(Functional.Max(at, 0), last)
    if mode == "wrap":
        return Functional.Mod(at, size)
    if mode != "reflect":
        raise ValueError(f"mode {mode!r} is unknown: use constant, reflect, edge or wrap")
    phase = Functional.Mod(at, at_least(2 * last, 1))
    return Functional.Sub(last, Functional.Abs(Functional.Sub(phase, last)))


@BODIES.add("Pad")
def pad(x: Value, pads: Value, value: Value = None, axes: Value = None, *, mode: str) -> Value:
    chosen = (
        range(x.ndim) if axes is None else [axis_of(axis, x.ndim) for axis in host_values(axes)]
    )
    widths, count = host_values(pads), len(chosen)
    fill = blank(x) if value is None else value
    for axis, before, after in zip(chosen, widths[:count], widths[count:], strict=True):
        size = x.shape[axis]
        skipped, cut = at_least(-before, 0), at_least(-after, 0)
        if mode == "constant":
            # A crop may reach into the border on the other side, so it comes second.
            x = bordered(x, axis, before + skipped, after + cut, reshaped(fill, []))
            size = size + before + skipped + after + cut
        if not (is_zero(skipped) and is_zero(cut)):
            x = Functional.Slice(x, [skipped], [at_least(size - cut, 0)], [axis])
        if mode != "constant" and not (is_zero(before + skipped) and is_zero(after + cut)):
            sources = _copied_from(size - skipped - cut, before + skipped, after + cut, mode)
            x = Functional.Gather(x, sources, axis=axis)
    return x
