"""Matmuls of up to four columns, as in a last layer. Vectors lie along the inner axis."""

import operator
from typing import cast

from opdock_cpu._jit.codegen.gemm import Tasks, Tile, epilogue, offset_tables
from opdock_cpu._jit.codegen.ir import Value, Variable, vector
from opdock_cpu._jit.codegen.operands import Arguments, Array, Nest, folded, sweep
from opdock_graph.fuser import Columns, Formula


def narrow_tile(b: Columns) -> Tile:
    """Return the tile that the epilogue sees. There are at most twelve vectors of sums."""
    return Tile(min(12 // b.count, 6), 1, 4)


def narrow_kernel(formula: Formula, lanes: int) -> str:
    """Write the kernel whose task is a block of rows."""
    arguments, layout = Arguments(may_be_chained=True), cast(Columns, formula.matmul.b)
    function, task, tile = arguments.function, arguments.task, narrow_tile(layout)
    rows, block_rows, blocks, *_ = arguments.record(Tasks)
    nest = Nest.read(arguments, formula)
    depth, tap_count, taps = arguments.integer(), arguments.integer(), arguments.here()
    a, b = nest.arrays[formula.matmul.a], nest.arrays[layout.access]

    first_row, zero = task % blocks * block_rows, function.integer(0)
    count = (rows - first_row).at_most(block_rows)
    tables = offset_tables(nest, task / blocks * rows + first_row, count)
    weights = b.pointer + tables[b.group].load("i64")
    columns = [weights + tap_count * depth * (4 * column) for column in range(layout.count)]
    sums = function.alloca("float", tile.rows * tile.columns)
    with function.loop(0, count, tile.rows) as top:
        size = (count - top).at_most(tile.rows)
        # A tile that is short of rows repeats its last.
        numbers = [top + (size - 1).at_most(row) for row in range(tile.rows)]
        starts = [a.pointer + (tables[a.group] + number * 8).load("i64") for number in numbers]
        empty = function.constant(vector(lanes, "float"), 0)
        totals = [[Variable(empty) for _ in columns] for _ in starts]
        with function.loop(0, tap_count) as tap:
            offset = (taps + tap * 8).load("i64")
            left = [Array(start + offset, "float32", 0, 4) for start in starts]
            right = [Array(column + tap * depth * 4, "float32", 0, 4) for column in columns]

            def multiply(at: Value, rest: Value | None) -> None:
                factors = [column.load(at, lanes, rest) for column in right]
                for row, own in zip(left, totals, strict=True):
                    x = row.load(at, lanes, rest)
                    for factor, total in zip(factors, own, strict=True):
                        total.value = x.fma(factor, total.value)

            sweep(zero, depth, lanes, multiply)
        for index, own in enumerate(totals):
            results = [folded(total.value, operator.add) for total in own]
            (sums + index * tile.columns * 4).store(function.pack((results * 4)[:4]))
        epilogue(formula, nest, [t + top * 8 for t in tables], size, zero, sums, tile)
    return function.text()
