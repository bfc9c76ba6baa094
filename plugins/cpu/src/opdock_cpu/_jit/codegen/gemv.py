"""The kernel for a matmul of one row or very few, as in a step of a recurrent layer.

So few rows of a tile are too few sums to hide the latency of adding, so this takes several panels
at once. It adds in the same order as the microkernel, and so gives the same bits.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import attrs

from opdock_cpu._jit.codegen.dot_products import METHODS, parts
from opdock_cpu._jit.codegen.dtypes import cast
from opdock_cpu._jit.codegen.gemm import Tile
from opdock_cpu._jit.codegen.ir import Value, Variable, joined, vector
from opdock_cpu._jit.codegen.operands import Arguments, Nest, Odometer, at_row, sweep
from opdock_cpu._jit.codegen.terms import Row
from opdock_graph.fuser import BytePairs, Formula, HalfPanels, Panels, Strided

#: For each format of B that it reads, the bytes that a column takes in a row.
WORD_BYTES = {Panels: 4, Strided: 4, HalfPanels: 2, BytePairs: 2}
#: By the number of rows, the vectors of B that are in flight.
VECTORS = {1: 8, 2: 4, 3: 4}


class Span(NamedTuple):
    """The first arguments: a task's columns, and how the inner axis is cut into parts."""

    columns: Any
    depth: Any
    depth_step: Any
    #: In bytes: from one row of a panel to the next, and from one panel to the next.
    row_stride: Any
    panel_stride: Any


def columns_at_once(tile: Tile) -> int:
    return VECTORS[tile.rows] // tile.vectors * tile.columns


def gemv_kernel(formula: Formula, tile: Tile) -> str:
    """Write the kernel for `tile.rows` rows that share a B. Its task is a run of columns."""
    arguments, matmul = Arguments(), formula.matmul
    function, span = arguments.function, arguments.record(Span)
    nest = Nest.read(arguments, formula)

    def arrays(row: Value) -> list[Any]:
        return at_row(nest.arrays, Odometer(nest, row).offsets())

    a = [arrays(function.integer(row))[matmul.a].pointer for row in range(tile.rows)]
    b, group, width = nest.arrays[matmul.b.access].pointer, columns_at_once(tile), 2 * tile.lanes
    first, last_panel = arguments.task * span.columns, (nest.length - 1) / tile.columns
    last = (first + span.columns).at_most(nest.length)
    sums = function.alloca(tile.element, tile.rows * group + width)
    product = (_OfCodes if isinstance(matmul.b, BytePairs) else _Product)(a, span, tile)
    with function.loop(first, last, group) as column:
        # Past the end, the last panel is multiplied again, and those sums are not read.
        panels = [
            b + (column / tile.columns + index).at_most(last_panel) * span.panel_stride
            for index in range(group // tile.columns)
        ]
        for index, total in enumerate(x for row in product.sums(panels) for x in row):
            (sums + index * tile.lanes * 4).store(total)
        with function.loop(0, function.integer(tile.rows)) as line:
            row, own = Row(formula, nest, arrays(line), width), sums + (line * group - column) * 4

            def epilogue(at: Value, count: Value | None) -> None:
                row.store(at, count, (own + at * 4).load(vector(width, tile.element)))

            sweep(column, (column + group).at_most(last), width, epilogue)
    return function.text()


@attrs.define(eq=False, repr=False)
class _Product:
    """Multiplies rows of A by panels of words or of halves."""

    a: Sequence[Value]
    span: Span
    tile: Tile

    def sums(self, panels: Sequence[Value]) -> list[list[Value]]:
        """Return the vectors of sums of each row."""
        tile, span, function = self.tile, self.span, panels[0].function
        zero, count = (
            function.constant(vector(tile.lanes, tile.element), 0),
            len(panels) * tile.vectors,
        )
        totals = [[Variable(zero) for _ in range(count)] for _ in self.a]
        with function.loop(0, span.depth, span.depth_step) as first:
            partials = [[Variable(zero) for _ in range(count)] for _ in self.a]
            with function.loop(first, (first + span.depth_step).at_most(span.depth)) as k:
                factors = [(a + k * 4).load(tile.element).splat(tile.lanes) for a in self.a]
                for index, words in enumerate(x for panel in panels for x in self._row(panel, k)):
                    for factor, row in zip(factors, partials, strict=True):
                        row[index].value = METHODS[tile.method](factor, words, row[index].value)
            for total, part in zip(chain(*totals), chain(*partials), strict=True):
                total.value = total.value + part.value
        return [[total.value for total in row] for row in totals]

    def _row(self, panel: Value, k: Value) -> list[Value]:
        """Load one row of a panel."""
        tile = self.tile
        size, element = (2, "i16") if tile.halves else (4, tile.element)
        start = panel + k * (size * tile.columns if tile.packed else self.span.row_stride)
        type = vector(tile.lanes, element)
        loaded = [(start + v * size * tile.lanes).load(type) for v in range(tile.vectors)]
        return [cast(x, tile.halves, "float32") for x in loaded] if tile.halves else loaded


class _OfCodes(_Product):
    """Multiplies by the codes of `BytePairs`, and takes off their zero points once, at the end.

    Processors widen bytes fastest within blocks of 16. So of two neighbouring vectors of sums, the
    first has the first four columns of each eight, and the second the rest.
    """

    def __init__(self, a: Sequence[Value], span: Span, tile: Tile) -> None:
        super().__init__(a, span, tile)
        function = a[0].function
        self._row_sums = [Variable(function.constant("i32", 0)) for _ in a]
        for row, total in zip(a, self._row_sums, strict=True):
            with function.loop(0, span.depth * 2) as at:
                total.value = total.value + (row + at * 2).load("i16").cast("sext", "i32")

    def sums(self, panels: Sequence[Value]) -> list[list[Value]]:
        zeros = [x & 0xFFFF for panel in panels for x in self._row(panel, self.span.depth.like(-1))]
        results = []
        for row, total in zip(super().sums(panels), self._row_sums, strict=True):
            factor = total.value.splat(self.tile.lanes)
            results.append(
                self._in_order([x - z * factor for x, z in zip(row, zeros, strict=True)])
            )
        return results

    def _row(self, panel: Value, k: Value) -> list[Value]:
        lanes, start = self.tile.lanes, panel + (k + 1) * (2 * self.tile.columns)
        if self.tile.vectors == 1:
            return [parts(start.load(vector(2 * lanes, "i8")).cast("zext", "i16"), "i32")]
        size, widened = 4 * lanes, []
        for offset in range(0, 2 * self.tile.columns, size):
            codes = (start + offset).load(vector(size, "i8"))
            both = joined([codes, codes.like(0)])
            for half in (0, 8):
                low = (block + half + i for block in range(0, size, 16) for i in range(8))
                widened.append(parts(both.shuffled([n for i in low for n in (i, i + size)]), "i32"))
        return widened

    def _in_order(self, sums: list[Value]) -> list[Value]:
        if self.tile.vectors == 1:
            return sums
        lanes = self.tile.lanes
        order = [c // 8 * 4 + c % 4 + c // 4 % 2 * lanes for c in range(2 * lanes)]
        pairs = (joined(sums[i : i + 2]) for i in range(0, len(sums), 2))
        return [pair.shuffled(order[at : at + lanes]) for pair in pairs for at in (0, lanes)]
