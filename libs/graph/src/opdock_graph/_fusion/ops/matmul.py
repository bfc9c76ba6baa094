"""Matmuls, and the packing of their right-hand sides."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import attrs
import numpy as np

from opdock_core import Call
from opdock_graph._fusion import library_calls
from opdock_graph._fusion.expressions import FLOAT, Expr, View, call
from opdock_graph._fusion.lazy_tensor import Tensor, dense_strides
from opdock_graph._fusion.matmul_formats import (
    BytePairs,
    Columns,
    Contraction,
    Format,
    HalfPanels,
    Matmul,
    Panels,
    Strided,
)
from opdock_graph._fusion.ops.table import SINGLES, LoweringContext, lowers
from opdock_graph._fusion.repeated_heads import without_head_copies
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._fusion.weights import is_fixed
from opdock_graph._sizes import Dim

#: By the dtype of A: that of the elements of B, and that of the sums.
_ARITHMETIC = {FLOAT: (FLOAT, FLOAT), "int16": ("int16", "int32"), "uint8": ("int8", "int32")}
#: The bounds of the format `Columns`. Each lane is one chain of float32 sums.
_MAX_NARROW_COLUMNS, _MAX_NARROW_DEPTH = 4, 1 << 14


def contract(
    schedule: Schedule,
    shape: Sequence[Dim],
    column: int,
    a: View,
    taps: Sequence[Dim],
    depth: Dim,
    b: Tensor,
    skip_packing: bool = False,
) -> Tensor:
    """Return the matmul with this shape, whose columns lie along the axis `column`.

    `a` has a stride for each axis of the result. `b` has an axis for each, which is 1 unless B
    changes along it; then axes that hold the taps and the depth, in order; and last, the columns.
    B is float32, or words that pair with A's integers. `skip_packing` is for a matmul
    with too few rows to repay packing B.
    """
    width, b = panel_width(schedule, b.shape[-1], b.dtype), _packable(schedule, b)
    inner = Contraction(tuple(tap * a.buffer.itemsize for tap in taps), depth)
    elements, accumulator = _ARITHMETIC[a.buffer.dtype]
    layout: Format = Panels(1, width, elements)
    if not skip_packing and _is_narrow(schedule, b, len(taps), depth):
        layout, width = Columns(1, cast(int, b.shape[-1])), 1
    elif b.dtype == BytePairs.WORD:
        layout = BytePairs(1, width)
    elif schedule.capabilities.has(HalfPanels) and (narrow := schedule.weights.as_stored(b)):
        layout, b, skip_packing = HalfPanels(1, width, narrow.dtype), narrow, False
    in_place = skip_packing and schedule.capabilities.has(Strided)
    if in_place and b.view.strides[-1] == 1 and b.shape[-1] % width == 0:
        layout, right = (
            Strided(1, width),
            attrs.evolve(b.view, strides=b.view.strides[: len(shape)]),
        )
        inner = attrs.evolve(inner, row_stride=b.view.strides[-2] * b.view.buffer.itemsize)
    else:
        right = pack(schedule, b, len(shape), width)
    expr = Expr("matmul", accumulator, views=(a, right), detail=(Matmul(0, layout), inner))
    return Tensor(expr, tuple(shape), axis=column)


def _is_narrow(schedule: Schedule, b: Tensor, taps: int, depth: Dim) -> bool:
    """Whether vectors along the inner axis repay adding up their lanes for each result."""
    columns = b.shape[-1]
    if b.dtype != FLOAT or not schedule.capabilities.has(Columns):
        return False
    if not isinstance(columns, int) or not isinstance(depth, int):
        return False
    fits = 0 < columns <= _MAX_NARROW_COLUMNS and depth * taps <= _MAX_NARROW_DEPTH
    return fits and columns * (math.ceil(depth / 8) * taps + 8) < depth * taps


def panel_width(schedule: Schedule, columns: "Dim | None", dtype: str | None = None) -> int:
    if (support := schedule.capabilities.matmul) is None:
        raise ValueError("A region with a matmul needs a back end that states a panel_width.")
    choose = (dtype == FLOAT and support.float_panel_width) or support.panel_width
    return choose(columns if isinstance(columns, int) else None)


def _packable(schedule: Schedule, b: Tensor) -> Tensor:
    """Return B in a form that the packing loop can read.

    A cheap function of stored elements, such as a scale, is applied while B is packed.
    """
    b = schedule.latest(b)
    is_cheap = all(part.op in ("load", "constant", "*", "/") for part in b.expr.walk())
    return b if is_cheap and b.axis is None and b.expr.all_views() else schedule.materialize(b)


def pack(schedule: Schedule, b: Tensor, rank: int, width: int) -> View:
    """Lay B out as panels of `width` columns, with the last one filled up with zeros."""
    *outer, columns = b.shape
    whole, last = columns // width, len(outer)
    shape = [*outer[:rank], (columns + width - 1) // width, *outer[rank:], width]
    if is_fixed(b):

        def fill(source: Any, packed: Any) -> None:
            panels, split = np.moveaxis(packed, rank, -2), whole * width
            panels[..., :whole, :] = source[..., :split].reshape(*outer, whole, width)
            panels[..., whole:, :] = 0
            panels[..., whole:, : columns - split] = source[..., None, split:]

        buffer = schedule.weights.rearranged(b, ("panels", rank, width), shape, fill)
        return View(buffer, 0, dense_strides(shape)[:rank])
    packed = schedule.allocate(shape, dtype=b.dtype)
    panels = packed.permuted([*range(rank), *range(rank + 1, last + 1), rank, last + 1])

    def in_panels(view: View) -> View:
        *others, step = view.strides
        return View(view.buffer, view.offset, (*others, step * width, step))

    split = Tensor(b.expr.with_views(in_panels), (*outer, shape[rank], width))
    left = columns - whole * width
    schedule.store(split.sliced(last, 0, whole), panels.sliced(last, 0, whole))
    if left != 0:
        split, panels = (x.sliced(last, whole, shape[rank] - whole) for x in (split, panels))
        schedule.fill(panels, 0.0)
        schedule.store(split.sliced(last + 1, 0, left), panels.sliced(last + 1, 0, left))
    return View(packed.view.buffer, 0, packed.view.strides[:rank])


def with_unit_stride(schedule: Schedule, x: Tensor, axis: int) -> Tensor:
    """Return `x` stored so that its elements along `axis` are neighbours."""
    order = sorted(range(len(x.shape)), key=lambda other: other == axis)
    x = schedule.materialize(x, order)
    return x if x.view.strides[axis] == 1 or x.shape[axis] == 1 else schedule.copied(x, order)


def matmul(schedule: Schedule, a: Tensor, b: Tensor, skip_packing: bool = False) -> Tensor:
    """Multiply tensors of rank 2 or more. The inner size is B's, whose words may hold several."""
    r = schedule.reasoner
    batch = r.broadcast(a.shape[:-2], b.shape[:-2])
    shape, rank = (*batch, a.shape[-2], b.shape[-1]), len(batch)
    rows = (
        with_unit_stride(schedule, a, len(a.shape) - 1).broadcast([*batch, *a.shape[-2:]], r).view
    )
    b = _packable(schedule, b).broadcast([*batch, *b.shape[-2:]], r)
    for axis in range(rank):
        is_still = all(view.strides[axis] == 0 for view in b.expr.all_views())
        b = b.sliced(axis, 0, 1) if is_still else b
    left = View(rows.buffer, rows.offset, (*rows.strides[:-1], 0))
    right = b.permuted([*range(rank), None, None, rank, rank + 1])
    depth = b.shape[-2] - (b.dtype == BytePairs.WORD)
    return contract(schedule, shape, rank + 1, left, [0], depth, right, skip_packing)


@lowers("MatMul", needs=[Panels], library_dtypes=SINGLES | {"float64"})
def _matmul(ctx: LoweringContext, a: Tensor, b: Tensor) -> Tensor:
    a = a.permuted([None, 0]) if len(a.shape) == 1 else a
    b = b.permuted([0, None]) if len(b.shape) == 1 else b
    if ctx.schedule.capabilities.library_dtypes:
        product = library_calls.matmul(ctx.schedule, a, b, ctx.dtype, ctx.place(0))
        return ctx.schedule.reshape(product, ctx.shape)
    return ctx.schedule.reshape(matmul_of_values(ctx.schedule, a, b), ctx.shape)


def matmul_of_values(schedule: Schedule, a: Tensor, b: Tensor) -> Tensor:
    """Like `matmul`, but spare what can be of packing B on every run. Reshape the result."""
    if schedule.capabilities.library_dtypes:
        return library_calls.matmul(schedule, a, b, FLOAT)
    if is_fixed(b):
        return matmul(schedule, a, b)
    r = schedule.reasoner
    batch = r.broadcast(a.shape[:-2], b.shape[:-2])
    a = with_unit_stride(schedule, a, len(a.shape) - 1).broadcast([*batch, *a.shape[-2:]], r)
    b = _packable(schedule, b).broadcast([*batch, *b.shape[-2:]], r)
    if (direct := without_head_copies(b, schedule.repeats)) is not None:
        a, b = schedule.reshape(a, [*direct.shape[:-2], *a.shape[-2:]]), direct
    plain, scale = _unscaled(b)
    if not plain.is_stored or not r.equal(a.shape[-2], 1):
        return matmul(schedule, a, b)
    # One row, as when a decoder reads its cache for one more token.
    a = a if plain is b else schedule.elementwise(scale, a)
    if plain.view.strides[-2] == 1 and plain.shape[-1] != 1:
        return _matmul_transposed(schedule, a, plain)
    return matmul(schedule, a, plain, skip_packing=True)


def _unscaled(b: Tensor) -> tuple[Tensor, Callable[[Expr], Expr]]:
    """Split off a constant factor or divisor."""
    match b.expr:
        case Expr("*" | "/" as op, _, (inner, Expr("constant") as number)):
            return attrs.evolve(b, expr=inner), lambda x: call(op, x, number)
    return b, lambda x: x


def _matmul_transposed(schedule: Schedule, a: Tensor, b: Tensor) -> Tensor:
    """Multiply by a transposed B without packing it.

    B's columns are read in place, as rows. All the rows of A that share a B are the columns.
    """
    rank = len(b.shape) - 2
    moving = max((axis + 1 for axis in range(rank) if b.view.strides[axis] != 0), default=0)
    rows = math.prod(a.shape[moving:-2])
    a = schedule.reshape(a.sliced(rank, 0, 1), [*a.shape[:moving], rows, a.shape[-1]])
    swap = [*range(moving), moving + 1, moving]
    transposed = matmul(schedule, b.permuted([*range(moving), rank + 1, rank]), a.permuted(swap))
    return schedule.copied(transposed.permuted(swap))


def _takes_matrices(node: Call) -> str | None:
    ranks = [spec.ndim for spec in node.inputs[:2] if spec]
    return None if ranks == [2, 2] else "takes matrices"


@lowers("Gemm", check=_takes_matrices, needs=[Panels], library_dtypes=SINGLES | {"float64"})
def _gemm(ctx: LoweringContext, a: Tensor, b: Tensor, c: Tensor | None) -> Tensor:
    schedule, attributes = ctx.schedule, ctx.attributes
    a, b = (x.permuted([1, 0]) if attributes[f"trans{n}"] else x for x, n in ((a, "A"), (b, "B")))

    def scaled(x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else schedule.elementwise(lambda x: x * factor, x)

    if schedule.capabilities.library_dtypes:
        result = scaled(library_calls.matmul(schedule, a, b, ctx.dtype), attributes["alpha"])
    else:
        result = scaled(matmul(schedule, a, b), attributes["alpha"])
    if c is None or attributes["beta"] == 0:
        return result
    return schedule.elementwise(operator.add, result, scaled(c, attributes["beta"]))
