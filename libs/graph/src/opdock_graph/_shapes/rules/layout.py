"""Operators that reorder, repeat, join, cut or pad."""

from typing import Any

from opdock_graph._errors import UnknownError
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._checks import natural_sizes
from opdock_graph._shapes.rules._table import Several, Shape, shape_rule
from opdock_graph._sizes import Dim
from opdock_graph._sizes.reasoner import Reasoner, axes_of, axis_of


@shape_rule("Transpose")
def _transpose(r: Reasoner, x: Fact, *, perm: list[int] | None, **_: Any) -> Shape:
    if perm is None:
        return x.dims[::-1]
    if x.shape is None:
        return [r.unknown() for _ in perm]
    if len(perm) != len(x.shape):
        raise ValueError(f"perm {perm} does not fit an input of rank {len(x.shape)}.")
    return [x.shape[axis] for axis in axes_of(perm, len(perm))]


@shape_rule("Expand")
def _expand(r: Reasoner, x: Fact, shape: Fact, **_: Any) -> Shape:
    return r.broadcast(x.dims, natural_sizes(r, shape))


@shape_rule("Tile")
def _tile(r: Reasoner, x: Fact, repeats: Fact, **_: Any) -> Shape:
    counts = natural_sizes(r, repeats)
    r.same(len(counts), len(x.dims), "the number of repeats and the rank")
    return [size * count for size, count in zip(x.dims, counts, strict=True)]


@shape_rule("Concat")
def _concat(r: Reasoner, *inputs: Fact, axis: int, **_: Any) -> Shape:
    shape = list(inputs[0].dims)
    axis = axis_of(axis, len(shape))
    for other in inputs[1:]:
        r.same(len(other.dims), len(shape), "the ranks of the inputs")
        for index, size in enumerate(other.dims):
            joined = shape[index] + size if index == axis else None
            what = f"the inputs' sizes along axis {index}"
            shape[index] = r.same(shape[index], size, what) if joined is None else joined
    return shape


@shape_rule("Split")
def _split(
    r: Reasoner,
    x: Fact,
    split: Fact | None,
    *,
    axis: int,
    num_outputs: int | None,
    outputs: int,
    **_: Any,
) -> Any:
    axis = axis_of(axis, len(x.dims))
    total = x.dims[axis]
    if split is None:
        if num_outputs is not None:
            r.same(num_outputs, outputs, "num_outputs and the number of outputs")
        part = (total + outputs - 1) // outputs
        ends = [r.minimum(part * index, total) for index in range(outputs + 1)]
        sizes: Shape = [ends[index + 1] - ends[index] for index in range(outputs)]
    else:
        sizes = natural_sizes(r, split)
        r.same(len(sizes), outputs, "the numbers of sizes and of outputs")
        r.same(sum(sizes), total, "the sum of the sizes and the size of the axis")
    return Several([*x.dims[:axis], size, *x.dims[axis + 1 :]] for size in sizes)


def slices(r: Reasoner, shape: Shape, *bounds: Fact | None) -> dict[int, tuple[Dim, Dim, int]]:
    """Return the first index, count and step of each axis that a Slice names."""
    starts, ends, axes, steps = (None if fact is None else fact.sizes(r) for fact in bounds)
    starts, ends = starts or [], ends or []
    named = range(len(starts)) if axes is None else [r.integer(axis) for axis in axes]
    strides = [1] * len(starts) if steps is None else [r.integer(step) for step in steps]
    if not len(starts) == len(ends) == len(named) == len(strides):
        raise ValueError("starts, ends, axes and steps must have one length.")
    return {
        axis: (*r.slice(shape[axis], start, end, step), step)
        for axis, start, end, step in zip(
            axes_of(named, len(shape)), starts, ends, strides, strict=True
        )
    }


@shape_rule("Slice")
def _slice(r: Reasoner, x: Fact, *bounds: Fact | None, **_: Any) -> Shape:
    shape = x.dims
    try:
        cut = slices(r, shape, *bounds)
    except UnknownError:
        return [r.unknown() for _ in shape]
    return [cut[axis][1] if axis in cut else size for axis, size in enumerate(shape)]


def paddings(r: Reasoner, rank: int, pads: Fact, axes: Fact | None) -> list[tuple[Dim, Dim]]:
    """Return what a Pad adds before and after each axis."""
    named = range(rank) if axes is None else axes_of(axes.integers(r), rank)
    amounts = pads.sizes(r)
    r.same(len(amounts), 2 * len(named), "the number of pads and twice that of the axes")
    found = {axis: (amounts[i], amounts[i + len(named)]) for i, axis in enumerate(named)}
    return [found.get(axis, (0, 0)) for axis in range(rank)]


@shape_rule("Pad")
def _pad(r: Reasoner, x: Fact, pads: Fact, value: Any, axes: Fact | None, **_: Any) -> Shape:
    rank = len(x.dims)
    try:
        amounts = paddings(r, rank, pads, axes)
    except UnknownError:
        return [r.unknown() for _ in range(rank)]
    shape = [size + sum(amount) for size, amount in zip(x.dims, amounts, strict=True)]
    for size in shape:
        r.require(size, 0, "the negative pads remove more than the axis holds.")
    return shape
