"""The kernel for a matmul of one row, as in a step of a recurrent layer.

One row of a tile is too few sums to hide the latency of adding, so this takes several panels at
once. It adds in the same order as the microkernel, and so gives the same bits.
"""

from typing import Any, NamedTuple

from opdock_cpu._jit.codegen.dot_products import METHODS
from opdock_cpu._jit.codegen.gemm import Tile
from opdock_cpu._jit.codegen.ir import Value, Variable, vector
from opdock_cpu._jit.codegen.operands import Arguments, Nest, sweep
from opdock_cpu._jit.codegen.terms import Row
from opdock_graph.fuser import Formula

#: The vectors of sums that are in flight.
VECTORS = 8


class Span(NamedTuple):
    """The first arguments: a task's columns, and how the inner axis is cut into parts."""

    columns: Any
    depth: Any
    depth_step: Any
    #: In bytes: from one row of a panel to the next, and from one panel to the next.
    row_stride: Any
    panel_stride: Any


def gemv_kernel(formula: Formula, tile: Tile) -> str:
    """Write the kernel whose task is a run of columns."""
    arguments, matmul = Arguments(), formula.matmul
    function, span = arguments.function, arguments.record(Span)
    nest = Nest.read(arguments, formula)
    a, b = (nest.arrays[number].pointer for number in (matmul.a, matmul.b.access))
    first, group = arguments.task * span.columns, VECTORS * tile.lanes
    last, last_panel = (first + span.columns).at_most(nest.length), (nest.length - 1) / tile.columns
    sums, width = function.alloca(tile.element, group), 2 * tile.lanes
    row = Row(formula, nest, nest.arrays, width)
    with function.loop(first, last, group) as column:
        # Past the end, the last panel is multiplied again, and those sums are not read.
        panels = [
            b + (column / tile.columns + index).at_most(last_panel) * span.panel_stride
            for index in range(VECTORS // tile.vectors)
        ]
        for index, total in enumerate(_multiply(a, panels, span, tile)):
            (sums + index * tile.lanes * 4).store(total)

        def epilogue(at: Value, count: Value | None) -> None:
            row.store(at, count, (sums + (at - column) * 4).load(vector(width, tile.element)))

        sweep(column, (column + group).at_most(last), width, epilogue)
    return function.text()


def _multiply(a: Value, panels: list[Value], span: Span, tile: Tile) -> list[Value]:
    function, type = a.function, vector(tile.lanes, tile.element)
    starts = [panel + v * tile.lanes * 4 for panel in panels for v in range(tile.vectors)]
    row_stride = tile.columns * 4 if tile.packed else span.row_stride
    totals = [Variable(function.constant(type, 0)) for _ in starts]
    with function.loop(0, span.depth, span.depth_step) as first:
        parts = [Variable(function.constant(type, 0)) for _ in starts]
        with function.loop(first, (first + span.depth_step).at_most(span.depth)) as k:
            factor, offset = (a + k * 4).load(tile.element).splat(tile.lanes), k * row_stride
            for start, part in zip(starts, parts, strict=True):
                part.value = METHODS[tile.method](factor, (start + offset).load(type), part.value)
        for total, part in zip(totals, parts, strict=True):
            total.value = total.value + part.value
    return [total.value for total in totals]
