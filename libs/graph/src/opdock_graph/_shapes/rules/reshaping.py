"""Operators that give the same elements another shape."""

import math
from typing import Any

from opdock_graph._errors import UnknownError
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._checks import check_rank
from opdock_graph._shapes.rules._table import Shape, shape_rule
from opdock_graph._sizes import Dim, Size, Symbol, apply, divide_exactly, never_negative, symbols_in
from opdock_graph._sizes.reasoner import Reasoner, axes_of, axis_of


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
