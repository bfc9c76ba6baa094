"""Tensors as the schedule sees them: expressions over strided views, computed only when needed.

Reshaping, transposing, slicing and broadcasting change strides, and move no data.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from opdock_graph._fusion.expressions import POSITIONS, Expr, Strides, View
from opdock_graph._sizes import Dim
from opdock_graph._sizes.reasoner import Reasoner
from opdock_kernel.classes import frozen

Shape: TypeAlias = tuple[Dim, ...]


def channels_last(rank: int) -> list[int]:
    """Return the order of an image's axes in NHWC."""
    return [0, *range(2, rank), 1]


def dense_strides(shape: Sequence[Dim], order: Sequence[int] | None = None) -> Strides:
    """Return the strides of a gapless array whose axes lie in memory in `order`."""
    strides: list[Dim] = [0] * len(shape)
    step: Dim = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = 0 if shape[axis] == 1 else step
        step = step * (shape[axis] or 1)
    return tuple(strides)


@frozen(eq=False)
class Tensor:
    """An expression with a shape."""

    expr: Expr
    shape: Shape
    #: The axis that must be innermost: a matmul's columns, or the one that is reduced.
    axis: int | None = None
    #: The length of the reduced axis. In `shape` that axis has this size, or else 1.
    extent: "Dim | None" = None

    @classmethod
    def of(cls, view: View, shape: Sequence[Dim]) -> "Tensor":
        return cls(Expr("load", view.buffer.dtype, views=(view,)), tuple(shape))

    @classmethod
    def counting(cls, shape: Sequence[Dim], first: Dim, steps: Sequence[Dim]) -> "Tensor":
        """Return the int64 values that start at `first`, and grow by a step along each axis."""
        strides = tuple(0 if size == 1 else n for size, n in zip(shape, steps, strict=True))
        return cls(Expr("index", "int64", views=(View(POSITIONS, first, strides),)), tuple(shape))

    @property
    def dtype(self) -> str:
        return self.expr.dtype

    def cast(self, dtype: str) -> "Tensor":
        return self if dtype == self.dtype else attrs.evolve(self, expr=self.expr.cast(dtype))

    def fills(self, view: View) -> bool:
        """Whether one of its views has an element for each of its own."""
        return all(s != 0 or n == 1 for s, n in zip(view.strides, self.shape, strict=True))

    @property
    def is_stored(self) -> bool:
        return self.expr.op == "load"

    @property
    def is_leaf(self) -> bool:
        return self.expr.op in ("load", "constant", "index")

    @property
    def has_matmul(self) -> bool:
        return self.axis is not None and self.extent is None

    @property
    def view(self) -> View:
        """The view of a tensor that is stored."""
        (view,) = self.expr.views
        return view

    def _restrided(
        self, shape: Sequence[Dim], axis: int | None, change: Callable[[View], View]
    ) -> "Tensor":
        return Tensor(self.expr.with_views(change), tuple(shape), axis, self.extent)

    def permuted(self, axes: Sequence[int | None]) -> "Tensor":
        """Reorder the axes. None is a new one of size 1; one that is left out must have size 1."""

        def change(view: View) -> View:
            strides = tuple(0 if a is None else view.strides[a] for a in axes)
            return View(view.buffer, view.offset, strides)

        if list(axes) == list(range(len(self.shape))):
            return self
        shape = [1 if axis is None else self.shape[axis] for axis in axes]
        return self._restrided(shape, None if self.axis is None else axes.index(self.axis), change)

    def broadcast(self, shape: Sequence[Dim], reasoner: Reasoner) -> "Tensor":
        """Return the tensor broadcast to `shape`.

        Each size must equal the one in `shape`, or else be 1.
        """
        wide = self.with_rank(len(shape))
        for axis, (old, new) in enumerate(zip(wide.shape, shape, strict=True)):
            # Sizes of different forms can be equal, so only the reasoner can tell what repeats.
            if old not in (1, new) and (new == 1 or not reasoner.equal(old, new)):
                wide = wide.sliced(axis, 0, 1)
        return Tensor(wide.expr, tuple(shape), wide.axis, wide.extent)

    def with_rank(self, rank: int) -> "Tensor":
        return self.permuted([*[None] * (rank - len(self.shape)), *range(len(self.shape))])

    def sliced(self, axis: int, first: Dim, count: Dim, step: int = 1) -> "Tensor":
        """Return a strided slice along one axis.

        `axis` must not be the tensor's own `axis`.
        """

        def change(view: View) -> View:
            strides = list(view.strides)
            offset = view.offset + first * strides[axis]
            strides[axis] = 0 if count == 1 else strides[axis] * step
            return View(view.buffer, offset, tuple(strides))

        return self._restrided(
            [*self.shape[:axis], count, *self.shape[axis + 1 :]], self.axis, change
        )

    def reshaped(self, shape: Sequence[Dim]) -> "Tensor | None":
        """Return the same elements in another shape, or None if strides cannot express that."""
        if tuple(shape) == self.shape:
            return self
        runs, axis = _matching_runs(self.shape, shape), None
        if self.axis is not None:
            alone = [new for old, new in runs if old == [self.axis] and len(new) == 1]
            if not alone:
                return None
            axis = alone[0][0]
        for view in self.expr.all_views():
            for old, _ in runs:
                pairs = itertools.pairwise(old)
                if any(view.strides[a] != view.strides[b] * self.shape[b] for a, b in pairs):
                    return None

        def change(view: View) -> View:
            strides: list[Dim] = [0] * len(shape)
            for old, new in runs:
                step = view.strides[old[-1]] if old else 0
                for position in reversed(new):
                    strides[position], step = step, step * shape[position]
            return View(view.buffer, view.offset, tuple(strides))

        return self._restrided(shape, axis, change)


def _matching_runs(old: Sequence[Dim], new: Sequence[Dim]) -> list[tuple[list[int], list[int]]]:
    """Pair runs of axes that have as many elements, whatever the sizes. Axes of 1 are left out."""
    left, right = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    runs = []
    while left or right:
        ends = {math.prod(new[a] for a in right[:n]): n for n in range(len(right), 0, -1)}
        products = ((n, math.prod(old[a] for a in left[:n])) for n in range(1, len(left) + 1))
        i, j = next(
            ((n, ends[p]) for n, p in products if p in ends and p != 0), (len(left), len(right))
        )
        runs.append((left[:i], right[:j]))
        left, right = left[i:], right[j:]
    return runs
