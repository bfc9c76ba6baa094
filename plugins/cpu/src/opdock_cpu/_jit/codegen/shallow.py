"""Matmuls with so short an inner axis that calling a microkernel would cost as much as running it.

All of B stays in cache. So a tile of rows goes through all its panels before the next, and A and
the output are passed over once, in order.
"""

from opdock_cpu._jit.codegen.depthwise import depthwise_tile, depthwise_tile_of_bytes
from opdock_cpu._jit.codegen.gemm import Tasks, Tile, add_products, epilogue_rows, offset_tables
from opdock_cpu._jit.codegen.ir import Value, Variable, joined, vector
from opdock_cpu._jit.codegen.operands import TAIL, Arguments, Array, Nest, at_row
from opdock_cpu._jit.codegen.terms import Row
from opdock_graph.fuser import Depthwise, Formula

#: A longer epilogue is a loop over the rows of a tile, to bound the time of compiling it.
_MAX_UNROLLED_COST = 16


def shallow_kernel(
    formula: Formula, tile: Tile, still: tuple[int, ...], cases: tuple[str, ...]
) -> str:
    """Write the kernel whose task is a block of rows, by a run of panels.

    The groups of arrays in `still`, such as a bias, are the same for every row.
    """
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
    whole = last_column - (last_column - first_column) % tile.columns

    def multiply(offsets: list[Value], column: Value, columns: Value | None) -> list[Value]:
        panel = weights + column * column_bytes
        if isinstance(matmul.b, Depthwise) and matmul.b.dtype == "int16":
            panel = weights + column * tap_count * 2
            return depthwise_tile_of_bytes(
                a.pointer + column, offsets, taps, tap_count, panel, tile
            )
        if isinstance(matmul.b, Depthwise):
            corner = a.moved(column * 4)
            return depthwise_tile(corner, offsets, taps, tap_count, panel, columns, tile)
        return _dense_tile(a.pointer, offsets, taps, tap_count, depth, panel, tile)

    with function.loop(0, count, tile.rows) as top:
        size, own = (count - top).at_most(tile.rows), [table + top * 8 for table in tables]
        # A tile that is short of rows repeats its last.
        numbers = [(size - 1).at_most(row) for row in range(tile.rows)]
        places = [
            [top.like(0) if g in still else (x + number * 8).load("i64") for g, x in enumerate(own)]
            for number in numbers
        ]
        offsets = [place[a.group] for place in places]
        arrays = [at_row(nest.arrays, place) for place in places]
        with function.loop(first_column, whole, tile.columns) as column:
            sums = multiply(offsets, column, None)
            if sum(term.cost for term in formula.terms) <= _MAX_UNROLLED_COST:
                _from_registers(formula, nest, arrays, size, column, sums, tile)
            else:
                _from_memory(formula, nest, own, size, column, None, sums, tile)
        if TAIL in cases:
            with function.when(whole < last_column):
                left = last_column - whole
                sums = multiply(offsets, whole, left)
                _from_memory(formula, nest, own, size, whole, left, sums, tile)
    return function.text()


def _dense_tile(
    a: Value,
    offsets: list[Value],
    taps: Value,
    tap_count: Value,
    depth: Value,
    panel: Value,
    tile: Tile,
) -> list[Value]:
    function, line = a.function, Variable(panel)
    zero = function.constant(vector(tile.lanes, tile.element), 0)
    totals = [Variable(zero) for _ in range(tile.rows * tile.vectors)]
    with function.loop(0, tap_count) as tap:
        start = a + (taps + tap * 8).load("i64")
        with function.loop(0, depth * 4, 4) as k:
            add_products(tile, [start + k + offset for offset in offsets], line.value, totals)
            line.value = line.value + tile.row_bytes
    return [total.value for total in totals]


def _from_memory(
    formula: Formula,
    nest: Nest,
    tables: list[Value],
    size: Value,
    column: Value,
    columns: Value | None,
    sums: list[Value],
    tile: Tile,
) -> None:
    memory = size.function.alloca("float", tile.rows * tile.columns)
    for index, total in enumerate(sums):
        (memory + index * tile.lanes * 4).store(total)
    epilogue_rows(formula, nest, tables, size, column, columns, memory, tile)


def _from_registers(
    formula: Formula,
    nest: Nest,
    rows: list[list[Array]],
    size: Value,
    column: Value,
    sums: list[Value],
    tile: Tile,
) -> None:
    for row, arrays in enumerate(rows):
        own = sums[row * tile.vectors :][: tile.vectors]
        with size.function.when(size > row):
            for first in range(0, tile.vectors, 2):
                product = joined(own[first : first + 2])
                at = column + first * tile.lanes
                Row(formula, nest, arrays, product.lanes).store(at, None, product)
