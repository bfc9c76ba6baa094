"""Operators that make, move or select elements."""

import math
from typing import Any

import numpy as np

from opdock_core import dtype_from_code
from opdock_graph._errors import UnknownError
from opdock_graph._facts import Fact
from opdock_graph._reasoning import Reasoner, axes_of, axis_of
from opdock_graph._rules._checks import check_rank, ranked, require_shape, scalar
from opdock_graph._rules._table import Several, Shape, dtype_rule, shape_rule
from opdock_graph._sizes import Dim, Size, Symbol, apply, divide_exactly, never_negative, symbols_in


def _is_data(size: Dim) -> bool:
    return any(isinstance(s, Symbol) and s.signed for s in symbols_in([size]))


def _zero_copied(old: Shape, axis: int, asked: Dim) -> Dim:
    copied = old[axis] if axis < len(old) else 0
    if never_negative(asked - 1) or _vanishes_with(copied, asked):
        return asked
    return apply("reshaped", asked, copied, 0)


def _as_read(old: Shape, sizes: Shape, doubtful: list[int], allowzero: int) -> list[Dim]:
    """Return what Reshape makes of computed sizes, each of which may be 0 or -1 in a run."""
    read = [
        _zero_copied(old, axis, size) if axis in doubtful and not allowzero else size
        for axis, size in enumerate(sizes)
    ]

    def or_rest(axis: int) -> Dim:
        copied = old[axis] if axis < len(old) and not allowzero else 0
        others = math.prod(read[:axis] + read[axis + 1 :])
        return apply("reshaped", sizes[axis], copied, apply("floordiv", math.prod(old), others))

    signed = [] if -1 in sizes else [axis for axis in doubtful if not never_negative(sizes[axis])]
    return [or_rest(axis) if axis in signed else size for axis, size in enumerate(read)]


def _vanishes_with(size: Dim, other: Dim) -> bool:
    """Whether `size` is 0 whenever `other` is, since it is a multiple of it, or of a fraction."""
    factor = math.gcd(*other.terms.values()) if isinstance(other, Size) else 1
    return divide_exactly(size * factor, other) is not None


@shape_rule("Reshape")
def _reshape(r: Reasoner, x: Fact, shape: Fact, *, allowzero: int, **_: Any) -> Shape:
    sizes = shape.sizes(r)
    check_rank(len(sizes))
    if any(map(_is_data, sizes)):
        return [size if isinstance(size, int) and size > 0 else r.unknown() for size in sizes]
    rest, doubtful = None, []
    for axis, size in enumerate(sizes):
        if r.at_least(size, 0) is False:
            if rest is not None or r.integer(size) != -1:
                raise ValueError("a shape may hold one -1, and no other negative size.")
            rest = axis
        elif x.shape is None or x.shape[axis : axis + 1] != (size,):
            if (literal := r.at_least(size, 0 if allowzero else 1)) is None:
                doubtful.append(axis)
            elif not literal:
                if x.shape is not None and axis >= len(x.shape):
                    raise ValueError(f"the 0 at position {axis} has no size of the input to copy.")
                sizes[axis] = r.unknown() if x.shape is None else x.shape[axis]
    if x.shape is None:
        return [r.unknown() if i in (rest, *doubtful) else size for i, size in enumerate(sizes)]
    # Sizes that multiply to the input's count as they stand are meant literally.
    if rest is not None or math.prod(sizes) != math.prod(x.shape):
        sizes = _as_read(x.shape, sizes, doubtful, allowzero)
    if rest is not None:
        # Copied sizes cancel, so [0, -1] flattens an empty batch as it does any other.
        copied = [i for i, n in enumerate(x.shape) if not allowzero and sizes[i : i + 1] == [n]]
        others = math.prod(n for i, n in enumerate(sizes) if i != rest and i not in copied)
        r.require(others, 1, "the size for -1 cannot be worked out beside a size of 0.")
        sizes[rest] = math.prod(n for i, n in enumerate(x.shape) if i not in copied) // others
    r.reshape(x.shape, sizes)
    return sizes


@shape_rule("Flatten")
def _flatten(r: Reasoner, x: Fact, *, axis: int, **_: Any) -> Shape:
    if x.shape is None:
        return [r.unknown(), r.unknown()]
    split = axis if axis == len(x.shape) else axis_of(axis, len(x.shape))
    return [math.prod(x.shape[:split]), math.prod(x.shape[split:])]


@shape_rule("Squeeze")
def _squeeze(r: Reasoner, x: Fact, axes: Fact | None, **_: Any) -> Shape:
    if axes is None:
        ones = [r.equal(size, 1) for size in x.dims]
        if None in ones:
            raise UnknownError("Which sizes are 1 is known only at run time.")
        return [size for size, one in zip(x.dims, ones, strict=True) if not one]
    gone = [axis_of(axis, len(x.dims)) for axis in axes.integers(r)]
    for axis in gone:
        r.same(x.dims[axis], 1, f"the size of axis {axis} and 1")
    return [size for axis, size in enumerate(x.dims) if axis not in gone]


@shape_rule("Unsqueeze")
def _unsqueeze(r: Reasoner, x: Fact, axes: Fact, **_: Any) -> Shape:
    listed, shape = axes.integers(r), list(x.dims)
    for axis in sorted(axes_of(listed, len(shape) + len(listed))):
        shape.insert(axis, 1)
    return shape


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
    return r.broadcast(x.dims, _constant_of_shape(r, shape))


@shape_rule("ConstantOfShape")
def _constant_of_shape(r: Reasoner, shape: Fact, **_: Any) -> Shape:
    sizes = shape.sizes(r)
    for size in sizes:
        r.require(size, 0, "a size cannot be negative.")
    return sizes


@dtype_rule("ConstantOfShape")
def _fill_dtype(r: Reasoner, shape: Fact, *, value: Any, **_: Any) -> Any:
    return np.dtype(np.float32) if value is None else value.dtype


@shape_rule("Tile")
def _tile(r: Reasoner, x: Fact, repeats: Fact, **_: Any) -> Shape:
    counts = _constant_of_shape(r, repeats)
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
        sizes = _constant_of_shape(r, split)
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


@shape_rule("Gather")
def _gather(r: Reasoner, x: Fact, indices: Fact, *, axis: int, **_: Any) -> Shape:
    axis = axis_of(axis, len(x.dims))
    return [*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :]]


@shape_rule("GatherElements")
def _gather_elements(r: Reasoner, x: Fact, indices: Fact, *, axis: int, **_: Any) -> Shape:
    if x.shape is None:
        return indices.dims
    shape, axis = ranked(r, indices, len(x.shape), "indices"), axis_of(axis, len(x.shape))
    for other in {*range(len(shape))} - {axis}:
        r.require(x.shape[other], shape[other], f"indices is larger than data on axis {other}.")
    return shape


@shape_rule("GatherND")
def _gather_nd(r: Reasoner, x: Fact, indices: Fact, *, batch_dims: int, **_: Any) -> Shape:
    depth = r.integer(indices.dims[axis_of(-1, len(indices.dims))])
    if not (0 <= batch_dims < len(indices.dims) and 1 <= depth <= len(x.dims) - batch_dims):
        raise ValueError(
            f"tuples of {depth} indices after {batch_dims} batch axes do not fit the ranks "
            f"{len(x.dims)} of data and {len(indices.dims)} of indices."
        )
    return [*indices.dims[:-1], *x.dims[batch_dims + depth :]]


@shape_rule("NonZero")
def _nonzero(r: Reasoner, x: Fact, **_: Any) -> Shape:
    return [r.unknown() if x.shape is None else len(x.shape), r.unknown()]


@shape_rule("Compress")
def _compress(r: Reasoner, x: Fact, condition: Any, *, axis: int | None, **_: Any) -> Shape:
    if axis is None:
        return [r.unknown()]
    shape = list(x.dims)
    shape[axis_of(axis, len(shape))] = r.unknown()
    return shape


@shape_rule("Unique")
def _unique(r: Reasoner, x: Fact, *, axis: int | None, **_: Any) -> Several:
    values = _compress(r, x, None, axis=axis) if axis is None or x.shape is not None else None
    return Several([values, [r.unknown()], [r.unknown()], [r.unknown()]])


@shape_rule("OneHot")
def _one_hot(r: Reasoner, indices: Fact, depth: Fact, values: Fact, *, axis: int, **_: Any) -> Any:
    shape, count = list(indices.dims), scalar(r, depth)
    r.require(count, 0, "depth cannot be negative.")
    require_shape(r, values, [2], "values")
    shape.insert(axis_of(axis, len(shape) + 1), count)
    return shape


@shape_rule("TopK")
def _top_k(r: Reasoner, x: Fact, k: Fact, *, axis: int, **_: Any) -> Shape:
    shape = list(x.dims)
    axis, count = axis_of(axis, len(shape)), scalar(r, k)
    r.require(count, 0, "K cannot be negative.")
    r.require(shape[axis], count, "K is larger than the axis.")
    shape[axis] = count
    return shape


@shape_rule("Range")
def _range(r: Reasoner, *bounds: Fact, **_: Any) -> Shape:
    start, limit, delta = (scalar(r, bound) for bound in bounds)
    if isinstance(delta, Size) or delta == 0:
        return [r.unknown()]
    span = limit - start if delta > 0 else start - limit
    return [(r.maximum(span, 0) + abs(delta) - 1) // abs(delta)]


@shape_rule("Shape")
def _shape(r: Reasoner, x: Fact, *, start: int, end: int | None, **_: Any) -> Shape:
    return [r.unknown() if x.shape is None else len(x.shape[start:end])]


@shape_rule("Size")
def _size(r: Reasoner, x: Fact, **_: Any) -> Shape:
    return []


@shape_rule("DequantizePacked RandomNormal RandomUniform")
def _stated(r: Reasoner, *inputs: Fact, shape: list[int], **_: Any) -> Shape:
    r.require(min(shape, default=0), 0, "a size cannot be negative.")
    return shape


@shape_rule("Multinomial")
def _multinomial(r: Reasoner, x: Fact, *, sample_size: int, **_: Any) -> Shape:
    r.require(sample_size, 0, "sample_size cannot be negative.")
    return [ranked(r, x, 2, "the input")[0], sample_size]


@dtype_rule("Multinomial RandomNormal RandomUniform")
def _drawn(r: Reasoner, *inputs: Fact, dtype: int, **_: Any) -> Any:
    return dtype_from_code(dtype)
