"""Depthwise convolution: a tile of sums in registers, whose columns are the channels."""

from opdock_cpu._jit.codegen.gemm import Tasks, Tile, epilogue, offset_tables
from opdock_cpu._jit.codegen.ir import Value, Variable, vector
from opdock_cpu._jit.codegen.operands import Arguments, Array, Nest
from opdock_graph.fuser import Formula


def depthwise_kernel(formula: Formula, tile: Tile) -> str:
    """Write the kernel whose task is a block of rows, by a run of panels.

    A tile goes through all its panels before the next, so that the input is read in order.
    """
    arguments, matmul = Arguments(), formula.matmul
    function, task = arguments.function, arguments.task
    rows, block_rows, blocks, panel_step, groups = arguments.record(Tasks)
    nest = Nest.read(arguments, formula)
    tap_count, taps = arguments.integer(), arguments.here()
    a, b = nest.arrays[matmul.a], nest.arrays[matmul.b.access]

    block, first_column = task / groups, task % groups * panel_step * tile.columns
    last_column = (first_column + panel_step * tile.columns).at_most(nest.length)
    first_row = block % blocks * block_rows
    count = (rows - first_row).at_most(block_rows)
    tables = offset_tables(nest, block / blocks * rows + first_row, count)
    weights = b.pointer + tables[b.group].load("i64")
    sums = function.alloca("float", tile.rows * tile.columns)
    with function.loop(0, count, tile.rows) as top:
        size = (count - top).at_most(tile.rows)
        # A tile that is short of rows repeats its last.
        numbers = [top + (size - 1).at_most(row) for row in range(tile.rows)]
        offsets = [(tables[a.group] + number * 8).load("i64") for number in numbers]
        with function.loop(first_column, last_column, tile.columns) as column:
            left, panel = nest.length - column, weights + column * tap_count * 4
            for rest, applies in ((None, left >= tile.columns), (left, left < tile.columns)):
                with function.when(applies):
                    corner = a.moved(column * 4)
                    _multiply(corner, offsets, taps, tap_count, panel, rest, sums, tile)
            epilogue(formula, nest, [t + top * 8 for t in tables], size, column, sums, tile)
    return function.text()


def _multiply(
    a: Array,
    offsets: list[Value],
    taps: Value,
    tap_count: Value,
    panel: Value,
    columns: Value | None,
    sums: Value,
    tile: Tile,
) -> None:
    """Write one tile to `sums`. If `columns` is given, A has only that many."""
    function, type, size = sums.function, vector(tile.lanes, "float"), tile.lanes * 4
    totals = [[Variable(function.constant(type, 0)) for _ in range(tile.vectors)] for _ in offsets]
    with function.loop(0, tap_count) as tap:
        start = a.moved((taps + tap * 8).load("i64"))
        for v in range(tile.vectors):
            weight = (panel + tap * (tile.columns * 4) + v * size).load(type)
            at = function.integer(v * tile.lanes)
            for offset, row in zip(offsets, totals, strict=True):
                x = start.moved(offset).load(at, tile.lanes, columns and columns - at)
                row[v].value = x.fma(weight, row[v].value)
    for index, total in enumerate(total for row in totals for total in row):
        (sums + index * size).store(total.value)
