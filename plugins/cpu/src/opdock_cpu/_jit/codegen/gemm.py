"""Matmuls, and convolutions as matmuls whose rows are read in place.

A row of A is `depth` contiguous words at each of several offsets, its taps. A microkernel keeps a
tile of sums in registers, and the epilogue passes them through a formula to the output.
"""

from typing import Any, NamedTuple

from opdock_cpu._jit.codegen.b_formats import READERS
from opdock_cpu._jit.codegen.dot_products import METHODS
from opdock_cpu._jit.codegen.dtypes import cast
from opdock_cpu._jit.codegen.ir import Function, Value, Variable, joined, vector
from opdock_cpu._jit.codegen.operands import (
    CACHE_LINE,
    LONG,
    TAIL,
    Arguments,
    Nest,
    Odometer,
    Stacked,
    at_row,
)
from opdock_cpu._jit.codegen.terms import Row
from opdock_graph.fuser import Formula
from opdock_kernel.classes import frozen

#: The most rows in a task. Their offsets and their partial sums are on the stack.
MAX_ROWS = 256
_UNROLL = 4
#: The parts of a longer inner axis are added up in float64.
MAX_FLOAT32_DEPTH = 1 << 14


@frozen
class Tile:
    """The sums that a microkernel keeps in registers."""

    rows: int
    vectors: int
    lanes: int
    #: One of `METHODS`.
    method: str = "float"
    #: Whether B lies in panels. If not, the distance between its rows is an argument.
    packed: bool = True
    #: The dtype of B, if that is halves.
    halves: str | None = None

    @property
    def element(self) -> str:
        """The type of the sums, and of the words of A and B."""
        return "float" if self.method == "float" else "i32"

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def row_bytes(self) -> int:
        """The size of one row of a panel, as the microkernel reads it."""
        return self.columns * (2 if self.halves else 4)


class Tasks(NamedTuple):
    """How one matrix of a matmul is cut into tasks: blocks of rows, by groups of panels."""

    rows: Any
    block_rows: Any
    blocks: Any
    #: The panels in a group.
    panel_step: Any
    groups: Any


class Parts(NamedTuple):
    """How the inner axis is cut: into several whole taps, or into pieces of one."""

    depth: Any
    depth_step: Any
    taps: Any
    tap_step: Any


def microkernel(tile: Tile, is_unrolled: bool = True) -> str:
    """Add one part of a tile's product to `initial`, and write the result to `sums`.

    While it runs it prefetches from `ahead`, by `pace` bytes for every four words of depth.
    If B is not packed there is no next block to fetch, and `pace` is the distance between its rows.
    """
    function = Function("ptr", "ptr", "ptr", "i64", "i64", "ptr", "ptr", "ptr", "ptr", "i64")
    a, row_offsets, taps, tap_count, depth, b, initial, sums, ahead, pace = function.parameters
    type, size = vector(tile.lanes, tile.element), tile.lanes * 4
    count = tile.rows * tile.vectors
    # Starting from zero keeps each chain of roundings as short as one part.
    totals = [Variable(function.constant(type, 0)) for _ in range(count)]
    panel, fetched = Variable(b), Variable(ahead)
    row_stride = pace.like(tile.row_bytes) if tile.packed else pace
    unroll, advance = (_UNROLL, pace) if is_unrolled else (1, (pace + (_UNROLL - 1)) / _UNROLL)

    def multiply(rows: list[Value], k: Value, steps: int) -> None:
        for step in range(steps):
            words = [row + k + step * 4 for row in rows]
            add_products(tile, words, panel.value + row_stride * step, totals)
        panel.value = panel.value + row_stride * steps

    with function.loop(0, tap_count) as tap:
        start = a + (taps + tap * 8).load("i64")
        rows = [start + (row_offsets + r * 8).load("i64") for r in range(tile.rows)]
        whole = (depth & -unroll) * 4
        with function.loop(0, whole, unroll * 4) as k:
            for line in range(-(-prefetches(tile) * unroll // _UNROLL) if tile.packed else 0):
                (fetched.value + line * CACHE_LINE).prefetch(level=2)
            fetched.value = fetched.value + advance
            multiply(rows, k, unroll)
        if is_unrolled:
            with function.loop(whole, depth * 4, 4) as k:
                multiply(rows, k, 1)
    for index, total in enumerate(totals):
        (sums + index * size).store((initial + index * size).load(type) + total.value)
    return function.text()


def add_products(tile: Tile, words: list[Value], line: Value, totals: list[Variable]) -> None:
    """Add the product of one word of each row of A with one row of a panel."""
    type = vector(tile.lanes, "i16" if tile.halves else tile.element)
    columns = [
        (line + at).load(type) for at in range(0, tile.row_bytes, tile.row_bytes // tile.vectors)
    ]
    if tile.halves:
        columns = [cast(column, tile.halves, "float32") for column in columns]
    for r, word in enumerate(words):
        factor = word.load(tile.element).splat(tile.lanes)
        for column, total in zip(columns, totals[r * tile.vectors :], strict=False):
            total.value = METHODS[tile.method](factor, column, total.value)


def prefetches(tile: Tile) -> int:
    """Count the lines that an iteration prefetches, so that two tiles fetch all the next part."""
    return max(1, tile.columns * 8 // CACHE_LINE)


def tile_heights(count: int, tile: Tile) -> set[int]:
    """Return the heights of the tiles into which `matmul_kernel` cuts a task's rows."""
    tiles = -(-count // tile.rows)
    return {count // tiles, -(-count // tiles)} if tiles > 0 else set()


def matmul_kernel(formula: Formula, tile: Tile, cases: tuple[str, ...]) -> str:
    """Write the kernel whose task is a block of rows of one batch entry, by a run of panels.

    The microkernels, one for each height of tile, come as arguments.
    """
    arguments, matmul = Arguments(may_be_chained=True), formula.matmul
    function, task = arguments.function, arguments.task
    rows, block_rows, blocks, panel_step, groups = arguments.record(Tasks)
    depth, depth_step, tap_count, tap_step = arguments.record(Parts)
    nest = Nest.read(arguments, formula)
    reader = READERS[type(matmul.b)](matmul, nest, arguments)
    kernels, *_ = [arguments.here() for _ in range(tile.rows)]
    taps = arguments.here()
    a, b = nest.arrays[matmul.a], nest.arrays[matmul.b.access]

    block, group = task / groups, task % groups
    first_row = block % blocks * block_rows
    count = (rows - first_row).at_most(block_rows)
    tables = offset_tables(nest, block / blocks * rows + first_row, count)
    matrix = b.pointer + tables[b.group].load("i64")
    reader.start(a.pointer, tables[a.group], count, matrix, tap_count * depth)
    # Rows are shared evenly, since a thin last tile would run at a fraction of the speed.
    tiles = (count + (tile.rows - 1)) / tile.rows
    height, taller = count / tiles, count % tiles
    row_bytes = tile.columns * 4
    sums = function.alloca("float", MAX_ROWS * tile.columns)
    zeros = function.alloca("float", tile.rows * tile.columns)
    for row in range(tile.rows):
        (zeros + row * row_bytes).store(function.constant(vector(tile.columns, "float"), 0))
    is_long = (tap_count * depth > MAX_FLOAT32_DEPTH) & (LONG in cases)
    pace = ((_UNROLL * reader.stored_bytes - 1) / tiles + 1).at_most(prefetches(tile) * CACHE_LINE)

    first_column = group * panel_step * tile.columns
    last_column = (first_column + panel_step * tile.columns).at_most(nest.length)
    with (
        function.loop(first_column, last_column, tile.columns) as column,
        function.loop(0, tap_count, tap_step) as tap,
        function.loop(0, depth.at_least(1), depth_step) as k,
    ):
        taps_now, depth_now = (tap_count - tap).at_most(tap_step), (depth - k).at_most(depth_step)
        is_first, words = (tap | k).compare("==", 0), taps_now * depth_now
        is_last = (tap + tap_step >= tap_count) & (k + depth_step >= depth)
        part, ahead = reader.enter(column, tap * depth + k, words)
        with function.loop(0, tiles) as index:
            top = index * height + index.at_most(taller)
            size = height + (index < taller).cast("zext", "i64")
            own = sums + (is_first & is_last).choose(0, top * row_bytes)
            with function.when(is_last):
                _prefetch_operands(formula, nest, tables, top, size, column, tile)
            initial = (is_first | is_long).choose(zeros, own)
            with reader.microkernel(initial, own):
                function.call(
                    (kernels + (size - 1) * 8).load("ptr"),
                    *(a.pointer + k * 4, tables[a.group] + top * 8, taps + tap * 8, taps_now),
                    *(depth_now, part, initial, own),
                    *(ahead + index * pace * (words / _UNROLL), reader.row_stride or pace),
                )
            if LONG in cases:
                with function.when(is_long):
                    _add_in_float64(own, top, size, is_first, tile)
            with function.when(is_last):
                places = [table + top * 8 for table in tables]
                epilogue(formula, nest, places, size, column, own, tile, TAIL in cases)
    return function.text()


def _add_in_float64(part: Value, top: Value, size: Value, is_first: Value, tile: Tile) -> None:
    """Add a tile's latest part to the totals of its rows, and leave those in its place."""
    function, type = part.function, vector(tile.lanes, "double")
    totals = function.alloca("double", MAX_ROWS * tile.columns) + top * (8 * tile.columns)
    with function.loop(0, size * tile.columns, tile.lanes) as at:
        earlier = is_first.choose(0.0, (totals + at * 8).load(type))
        total = earlier + (part + at * 4).load(vector(tile.lanes, "float")).cast("fpext", "double")
        (totals + at * 8).store(total)
        (part + at * 4).store(total.cast("fptrunc", "float"))


def offset_tables(nest: Nest, first: Value, count: Value) -> list[Value]:
    """Return for each group of arrays a table of the offsets of the task's rows."""
    tables = [first.function.alloca("i64", MAX_ROWS) for _ in nest.strides]
    fill_offsets(tables, nest, first, count)
    return tables


def fill_offsets(tables: list[Value], nest: Nest, first: Value, count: Value) -> None:
    """Write the offsets of one or more rows to a table for each group of arrays."""
    function = first.function
    odometer, filled = Odometer(nest, first), Variable(first.like(0))
    with function.forever() as done:
        start, offsets = filled.value, odometer.offsets()
        run, strides = odometer.skip(count - start)
        with function.loop(0, run) as row:
            for table, offset, stride in zip(tables, offsets, strides, strict=True):
                (table + (start + row) * 8).store(offset + row * stride)
        filled.value = start + run
        function.jump_if(filled.value >= count, done)


def _prefetch_operands(
    formula: Formula,
    nest: Nest,
    tables: list[Value],
    top: Value,
    size: Value,
    column: Value,
    tile: Tile,
) -> None:
    """Prefetch the epilogue's arrays. Hardware does not foresee a line in each of many rows."""
    arrays = (nest.arrays[number] for number in formula.in_memory)
    dense = [array for array in arrays if isinstance(array.step, int)]
    with top.function.loop(top, top + size) as row:
        for array in dense:
            start = (
                array.pointer
                + (tables[array.group] + row * 8).load("i64")
                + column * (array.step or 0)
            )
            for line in range(max(1, tile.columns * 4 // CACHE_LINE)):
                (start + line * CACHE_LINE).prefetch()


def epilogue(
    formula: Formula,
    nest: Nest,
    tables: list[Value],
    size: Value,
    column: Value,
    sums: Value,
    tile: Tile,
    has_tail: bool = True,
) -> None:
    """Pass a tile through the formula. That is a loop, as it would not fit in the registers."""
    left = nest.length - column
    with size.function.when(left >= tile.columns):
        epilogue_rows(formula, nest, tables, size, column, None, sums, tile)
    if has_tail:
        with size.function.when(left < tile.columns):
            epilogue_rows(formula, nest, tables, size, column, left, sums, tile)


def epilogue_rows(
    formula: Formula,
    nest: Nest,
    tables: list[Value],
    size: Value,
    column: Value,
    count: Value | None,
    sums: Value,
    tile: Tile,
) -> None:
    """The epilogue for all the columns of a tile, or if it is given, for `count` of them."""
    is_costly = any(term.is_costly for term in formula.terms)
    # A costly function is a long chain of instructions, which needs more vectors in flight.
    step = 2 if is_costly and tile.vectors < 4 and not nest.bounds and count is None else 1
    with size.function.loop(0, size, step) as first:
        indices = [first, (first + 1).at_most(size - 1)][:step]
        offsets = [[(table + i * 8).load("i64") for table in tables] for i in indices]
        arrays = zip(*(at_row(nest.arrays, each) for each in offsets), strict=True)
        type = vector(tile.columns, tile.element)
        product = joined([(sums + i * (tile.columns * 4)).load(type) for i in indices])
        operands = [Stacked(parts) if step > 1 else parts[0] for parts in arrays]
        Row(formula, nest, operands, product.lanes).store(column, count, product)
