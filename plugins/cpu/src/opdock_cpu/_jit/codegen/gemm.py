"""Matrix products, and convolutions as products whose rows are read in place.

A row of A is `run` contiguous floats at each of several offsets, its taps. B is as a rule packed
in panels as wide as a tile. A tile's sums stay in registers, and pass through a formula to the
output.
"""

from contextlib import nullcontext

import attrs

from opdock_cpu._jit.codegen.dot_products import METHODS
from opdock_cpu._jit.codegen.ir import Function, Value, Variable, joined, vector
from opdock_cpu._jit.codegen.nbits_kernels import Coding
from opdock_cpu._jit.codegen.nbits_panels import CodedPanels
from opdock_cpu._jit.codegen.operands import CACHE_LINE, Arguments, Nest, Odometer, Stacked, at_row
from opdock_cpu._jit.codegen.terms import Row
from opdock_cpu._jit.codegen.vector_math import COSTLY
from opdock_graph.compiling import Formula

#: The most rows in a task. Their offsets and their partial sums are on the stack.
MAX_ROWS = 256
#: The most of a panel of B that tiles read in one go. It stays in the second-level cache.
PANEL_BYTES = 64 * 1024
_UNROLL = 4


@attrs.frozen
class Tile:
    rows: int
    vectors: int
    lanes: int
    #: One of `METHODS`.
    method: str = "float"
    #: Whether B lies in panels. If not, the distance between its rows is an argument.
    packed: bool = True
    coding: Coding | None = None

    @property
    def element(self) -> str:
        """Of the sums, and of the words of A and B."""
        return "float" if self.method == "float" else "i32"

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def microkernel(tile: Tile) -> str:
    """Add part of a product to `initial`, and write the result to `sums`.

    While it runs it prefetches from `ahead`, by `pace` bytes for each turn of its inner loop.
    If B is not packed there is no next block to fetch, and `pace` is the distance between its rows.
    """
    function = Function("ptr", "ptr", "ptr", "i64", "i64", "ptr", "ptr", "ptr", "ptr", "i64")
    a, row_offsets, taps, tap_count, run, b, initial, sums, ahead, pace = function.parameters
    type, size = vector(tile.lanes, tile.element), tile.lanes * 4
    count = tile.rows * tile.vectors
    totals = [Variable((initial + index * size).load(type)) for index in range(count)]
    panel, fetched = Variable(b), Variable(ahead)
    pitch = pace.like(tile.vectors * size) if tile.packed else pace

    def multiply(rows: list[Value], k: Value, steps: int) -> None:
        for step in range(steps):
            line = panel.value + pitch * step
            columns = [(line + v * size).load(type) for v in range(tile.vectors)]
            for r, row in enumerate(rows):
                factor = (row + k + step * 4).load(tile.element).splat(tile.lanes)
                for column, total in zip(columns, totals[r * tile.vectors :], strict=False):
                    total.value = METHODS[tile.method](factor, column, total.value)
        panel.value = panel.value + pitch * steps

    with function.loop(0, tap_count) as tap:
        start = a + (taps + tap * 8).load("i64")
        rows = [start + (row_offsets + r * 8).load("i64") for r in range(tile.rows)]
        whole = (run & -_UNROLL) * 4
        with function.loop(0, whole, _UNROLL * 4) as k:
            for line in range(prefetches(tile) if tile.packed else 0):
                (fetched.value + line * CACHE_LINE).prefetch(level=2)
            fetched.value = fetched.value + pace
            multiply(rows, k, _UNROLL)
        with function.loop(whole, run * 4, 4) as k:
            multiply(rows, k, 1)
    for index, total in enumerate(totals):
        (sums + index * size).store(total.value)
    return function.text()


def prefetches(tile: Tile) -> int:
    """Lines for each turn: enough that two tiles between them fetch all of the next block."""
    return max(1, tile.columns * 8 // CACHE_LINE)


def matmul_kernel(formula: Formula, tile: Tile) -> str:
    """A task is a block of rows of one batch entry, by a run of panels.

    The formula's last two accesses are A and B. The kernels of tiles come as arguments.
    """
    arguments = Arguments()
    function, task = arguments.function, arguments.task
    rows, block_rows, blocks, panel_step, groups = arguments.integers(5)
    run, run_step, tap_count, tap_step = arguments.integers(4)
    pitch = None if tile.packed else arguments.integer()
    nest = Nest.read(arguments, formula)
    coded = tile.coding and CodedPanels(tile.coding, tile.columns, nest, arguments, PANEL_BYTES)
    kernels, *_ = [arguments.here() for _ in range(tile.rows)]
    taps = arguments.here()
    *_, a, b = nest.arrays

    block, group = task / groups, task % groups
    first_row = block % blocks * block_rows
    count = (rows - first_row).at_most(block_rows)
    tables = _offset_tables(nest, block / blocks * rows + first_row, count)
    if coded:
        coded.choose(a.pointer, tables[a.group], count, run)
    # Rows are shared evenly, since a thin last tile would run at a fraction of the speed.
    tiles = (count + (tile.rows - 1)) / tile.rows
    height, taller = count / tiles, count % tiles
    row_bytes = tile.columns * 4
    sums = function.alloca("float", MAX_ROWS * tile.columns)
    zeros = function.alloca("float", tile.rows * tile.columns)
    for row in range(tile.rows):
        (zeros + row * row_bytes).store(function.constant(vector(tile.columns, "float"), 0))
    stored_bytes = row_bytes // (tile.coding.per_word if tile.coding else 1)
    pace = ((_UNROLL * stored_bytes - 1) / tiles + 1).at_most(prefetches(tile) * CACHE_LINE)

    first_column = group * panel_step * tile.columns
    last_column = (first_column + panel_step * tile.columns).at_most(nest.length)
    matrix = b.pointer + tables[b.group].load("i64")
    panel = Variable(matrix + first_column * tap_count * run * 4)
    with (
        function.loop(first_column, last_column, tile.columns) as column,
        function.loop(0, tap_count, tap_step) as tap,
        function.loop(0, run.at_least(1), run_step) as k,
    ):
        taps_now, run_now = (tap_count - tap).at_most(tap_step), (run - k).at_most(run_step)
        is_first, depth = (tap | k).compare("==", 0), taps_now * run_now
        is_last = (tap + tap_step >= tap_count) & (k + run_step >= run)
        if pitch is not None:
            panel.value = matrix + column * 4 + k * pitch
        following = ahead = panel.value + depth * row_bytes
        if coded:
            panel.value, ahead = coded.enter(column, k, depth)
        with function.loop(0, tiles) as index:
            top = index * height + index.at_most(taller)
            size = height + (index < taller).cast("zext", "i64")
            own = sums + (is_first & is_last).choose(0, top * row_bytes)
            with function.when(is_last):
                _prefetch_operands(formula, nest, tables, top, size, column, tile)
            initial = is_first.choose(zeros, own)
            with coded.unless_direct(initial, own) if coded else nullcontext():
                function.call(
                    (kernels + (size - 1) * 8).load("ptr"),
                    *(a.pointer + k * 4, tables[a.group] + top * 8, taps + tap * 8, taps_now),
                    *(run_now, panel.value, initial, own),
                    *(ahead + index * pace * (depth / _UNROLL), pitch or pace),
                )
            with function.when(is_last):
                _epilogue(formula, nest, [t + top * 8 for t in tables], size, column, own, tile)
        panel.value = following
    return function.text()


def _offset_tables(nest: Nest, first: Value, count: Value) -> list[Value]:
    """Return for each group of arrays a table of the offsets of the task's rows."""
    function = first.function
    tables = [function.alloca("i64", MAX_ROWS) for _ in nest.strides]
    odometer = Odometer(nest, first)
    with function.loop(0, count) as row:
        for table, offset in zip(tables, odometer.offsets(), strict=True):
            (table + row * 8).store(offset)
        odometer.advance()
    return tables


def _prefetch_operands(
    formula: Formula,
    nest: Nest,
    tables: list[Value],
    top: Value,
    size: Value,
    column: Value,
    tile: Tile,
) -> None:
    """A tile touches a line or so in each of several rows, which the hardware does not foresee."""
    dense = [array for array in nest.arrays[:-2] if isinstance(array.step, int)]
    with top.function.loop(top, top + size) as row:
        for array in dense:
            start = (
                array.pointer
                + (tables[array.group] + row * 8).load("i64")
                + column * (array.step or 0)
            )
            for line in range(max(1, tile.columns * 4 // CACHE_LINE)):
                (start + line * CACHE_LINE).prefetch()


def _epilogue(
    formula: Formula,
    nest: Nest,
    tables: list[Value],
    size: Value,
    column: Value,
    sums: Value,
    tile: Tile,
) -> None:
    """Pass a tile through the formula. That is a loop, as it would not fit in the registers."""
    function, left = size.function, nest.length - column
    ops = {term.op for term in formula.terms}
    # A costly function is a long chain of instructions, which needs more vectors in flight.
    together = 2 if ops & COSTLY and tile.vectors < 4 and "gather" not in ops else 1
    for count, step in ((None, together), (left, 1)):
        fits = left >= tile.columns
        with function.when(fits if count is None else ~fits), function.loop(0, size, step) as first:
            indices = [first, (first + 1).at_most(size - 1)][:step]
            offsets = [[(table + i * 8).load("i64") for table in tables] for i in indices]
            arrays = zip(*(at_row(nest.arrays, each) for each in offsets), strict=True)
            type = vector(tile.columns, tile.element)
            product = joined([(sums + i * (tile.columns * 4)).load(type) for i in indices])
            operands = [Stacked(parts) if step > 1 else parts[0] for parts in arrays]
            Row(formula, nest, operands, product.lanes).store(column, count, product)
