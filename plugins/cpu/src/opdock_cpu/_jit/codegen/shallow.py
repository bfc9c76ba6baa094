"""Matmuls with so short an inner axis that calling a microkernel would cost as much as running it.

All of B stays in cache. So a tile of rows goes through all its panels before the next, and A and
the output are passed over once, in order.
"""

from opdock_cpu._jit.codegen.depthwise import depthwise_tile
from opdock_cpu._jit.codegen.gemm import Tasks, Tile, add_products, epilogue, offset_tables
from opdock_cpu._jit.codegen.ir import Value, Variable, vector
from opdock_cpu._jit.codegen.operands import Arguments, Nest
from opdock_graph.fuser import Depthwise, Formula


def shallow_kernel(formula: Formula, tile: Tile) -> str:
    """Write the kernel whose task is a block of rows, by a run of panels."""
    arguments, matmul = Arguments(), formula.matmul
    function, task = arguments.function, arguments.task
    rows, block_rows, blocks, panel_step, groups = arguments.record(Tasks)
    nest = Nest.read(arguments, formula)
    depth, tap_count, taps = arguments.integer(), arguments.integer(), arguments.here()
    a, b = nest.arrays[matmul.a], nest.arrays[matmul.b.access]

    block, first_column = task / groups, task % groups * panel_step * tile.columns
    last_column = (first_column + panel_step * tile.columns).at_most(nest.length)
    first_row = block % blocks * block_rows
    count = (rows - first_row).at_most(block_rows)
    tables = offset_tables(nest, block / blocks * rows + first_row, count)
    weights = b.pointer + tables[b.group].load("i64")
    column_bytes = tap_count * depth * (tile.row_bytes // tile.columns)
    sums = function.alloca("float", tile.rows * tile.columns)
    with function.loop(0, count, tile.rows) as top:
        size = (count - top).at_most(tile.rows)
        # A tile that is short of rows repeats its last.
        numbers = [top + (size - 1).at_most(row) for row in range(tile.rows)]
        offsets = [(tables[a.group] + number * 8).load("i64") for number in numbers]
        with function.loop(first_column, last_column, tile.columns) as column:
            left, panel = nest.length - column, weights + column * column_bytes
            if isinstance(matmul.b, Depthwise):
                for rest, applies in ((None, left >= tile.columns), (left, left < tile.columns)):
                    with function.when(applies):
                        corner = a.moved(column * 4)
                        depthwise_tile(corner, offsets, taps, tap_count, panel, rest, sums, tile)
            else:
                _dense_tile(a.pointer, offsets, taps, tap_count, depth, panel, sums, tile)
            epilogue(formula, nest, [t + top * 8 for t in tables], size, column, sums, tile)
    return function.text()


def _dense_tile(
    a: Value,
    offsets: list[Value],
    taps: Value,
    tap_count: Value,
    depth: Value,
    panel: Value,
    sums: Value,
    tile: Tile,
) -> None:
    function, line = sums.function, Variable(panel)
    zero = function.constant(vector(tile.lanes, tile.element), 0)
    totals = [Variable(zero) for _ in range(tile.rows * tile.vectors)]
    with function.loop(0, tap_count) as tap:
        start = a + (taps + tap * 8).load("i64")
        with function.loop(0, depth * 4, 4) as k:
            add_products(tile, [start + k + offset for offset in offsets], line.value, totals)
            line.value = line.value + tile.row_bytes
    for index, total in enumerate(totals):
        (sums + index * tile.lanes * 4).store(total.value)
