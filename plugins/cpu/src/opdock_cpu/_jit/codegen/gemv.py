"""The kernel for a matmul of one row, as in a step of a recurrent layer.

One row of a tile is too few sums to hide the latency of adding, so this takes several panels at
once. It adds in the same order as the microkernel, and so gives the same bits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from opdock_cpu._jit.codegen.dot_products import METHODS, parts
from opdock_cpu._jit.codegen.dtypes import cast
from opdock_cpu._jit.codegen.gemm import Tile
from opdock_cpu._jit.codegen.ir import Value, Variable, vector
from opdock_cpu._jit.codegen.operands import Arguments, Nest, sweep
from opdock_cpu._jit.codegen.terms import Row
from opdock_graph.fuser import BytePairs, Formula, HalfPanels, Panels, Strided

#: For each format of B that it reads, the bytes that a column takes in a row.
WORD_BYTES = {Panels: 4, Strided: 4, HalfPanels: 2, BytePairs: 2}
_VECTORS_IN_FLIGHT = 8


class Span(NamedTuple):
    """The first arguments: a task's columns, and how the inner axis is cut into parts."""

    columns: Any
    depth: Any
    depth_step: Any
    #: In bytes: from one row of a panel to the next, and from one panel to the next.
    row_stride: Any
    panel_stride: Any


def columns_at_once(tile: Tile) -> int:
    return _VECTORS_IN_FLIGHT // tile.vectors * tile.columns


def gemv_kernel(formula: Formula, tile: Tile) -> str:
    """Write the kernel whose task is a run of columns."""
    arguments, matmul = Arguments(), formula.matmul
    function, span = arguments.function, arguments.record(Span)
    nest = Nest.read(arguments, formula)
    a, b = (nest.arrays[number].pointer for number in (matmul.a, matmul.b.access))
    first, group, width = arguments.task * span.columns, columns_at_once(tile), 2 * tile.lanes
    last, last_panel = (first + span.columns).at_most(nest.length), (nest.length - 1) / tile.columns
    sums, row = function.alloca(tile.element, group), Row(formula, nest, nest.arrays, width)
    size = WORD_BYTES[type(matmul.b)] * tile.lanes
    row_stride = span.depth.like(size * tile.vectors) if tile.packed else span.row_stride
    multiply = _of_codes(a, span) if isinstance(matmul.b, BytePairs) else _multiply
    with function.loop(first, last, group) as column:
        # Past the end, the last panel is multiplied again, and those sums are not read.
        panels = [
            b + (column / tile.columns + index).at_most(last_panel) * span.panel_stride
            for index in range(group // tile.columns)
        ]
        starts = [panel + v * size for panel in panels for v in range(tile.vectors)]
        for index, total in enumerate(multiply(a, starts, row_stride, span, tile)):
            (sums + index * tile.lanes * 4).store(total)

        def epilogue(at: Value, count: Value | None) -> None:
            row.store(at, count, (sums + (at - column) * 4).load(vector(width, tile.element)))

        sweep(column, (column + group).at_most(last), width, epilogue)
    return function.text()


def _words(pointer: Value, tile: Tile) -> Value:
    if tile.halves:
        return cast(pointer.load(vector(tile.lanes, "i16")), tile.halves, "float32")
    return pointer.load(vector(tile.lanes, tile.element))


def _widened_codes(pointer: Value, tile: Tile) -> Value:
    return parts(pointer.load(vector(2 * tile.lanes, "i8")).cast("zext", "i16"), "i32")


def _multiply(
    a: Value,
    starts: list[Value],
    row_stride: Value,
    span: Span,
    tile: Tile,
    load: Callable[[Value, Tile], Value] = _words,
) -> list[Value]:
    """Return the sums for the vectors of B whose first rows are at `starts`."""
    function, type = a.function, vector(tile.lanes, tile.element)
    totals = [Variable(function.constant(type, 0)) for _ in starts]
    with function.loop(0, span.depth, span.depth_step) as first:
        partials = [Variable(function.constant(type, 0)) for _ in starts]
        with function.loop(first, (first + span.depth_step).at_most(span.depth)) as k:
            factor, offset = (a + k * 4).load(tile.element).splat(tile.lanes), k * row_stride
            for start, part in zip(starts, partials, strict=True):
                part.value = METHODS[tile.method](factor, load(start + offset, tile), part.value)
        for total, part in zip(totals, partials, strict=True):
            total.value = total.value + part.value
    return [total.value for total in totals]


def _of_codes(a: Value, span: Span) -> Callable[..., list[Value]]:
    """Return a `_multiply` for `BytePairs`, which takes off the zero points once, at the end."""
    total = Variable(a.function.constant("i32", 0))
    with a.function.loop(0, span.depth * 4, 2) as at:
        total.value = total.value + (a + at).load("i16").cast("sext", "i32")

    def multiply(a: Value, starts: list[Value], step: Value, span: Span, tile: Tile) -> list[Value]:
        sums = _multiply(a, [start + step for start in starts], step, span, tile, _widened_codes)
        zeros = (_widened_codes(start, tile) & 0xFFFF for start in starts)
        factor = total.value.splat(tile.lanes)
        return [each - zero * factor for each, zero in zip(sums, zeros, strict=True)]

    return multiply
