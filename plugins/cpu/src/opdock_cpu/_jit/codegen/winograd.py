"""Winograd's method in one kernel. A block of tiles goes through all its stages while in cache.

The transforms are functions of their own, which serve every epilogue.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, cast

from opdock_cpu._jit.codegen.dot_products import parts as bitcast
from opdock_cpu._jit.codegen.dtypes import element_of
from opdock_cpu._jit.codegen.gemm import Tile, epilogue, fill_offsets, prefetches
from opdock_cpu._jit.codegen.ir import Function, Value, vector
from opdock_cpu._jit.codegen.operands import CACHE_LINE, Arguments, Array, Nest, sweep
from opdock_graph.fuser import Formula, Winograd

#: The most tiles in a block. The offsets of their pixels are on the stack.
MAX_TILES = 48
Matrix: TypeAlias = Sequence[Sequence[float]]


class Blocks(NamedTuple):
    """How the images are cut into tasks: some bands of tiles, by some tiles, by some panels."""

    height: Any
    width: Any
    #: The rows of tiles in all the images, and in a block.
    bands: Any
    block_bands: Any
    #: The tiles of one band in a block, and the blocks along a band.
    block_tiles: Any
    blocks: Any
    panel_step: Any
    groups: Any


class Layout(NamedTuple):
    """Sizes in bytes: of the input, and of each thread's scratch memory."""

    depth: Any
    down: Any
    along: Any
    #: Of the transformed input: one tile at one position, and all the tiles at one.
    row_bytes: Any
    spread_bytes: Any
    #: Of the products of all the tiles at one position.
    product_bytes: Any
    own_bytes: Any


def _times(matrix: Matrix, parts: Sequence[Value]) -> list[Value]:
    """Multiply by a matrix, with no work for its zeros and ones."""
    results = []
    for row in matrix:
        terms = sorted(zip(row, parts, strict=True), key=lambda term: term[0] != 1)
        (factor, total), *others = (term for term in terms if term[0])
        total = total if factor == 1 else total * factor
        for factor, part in others:
            if factor == 1 or not part.is_float:
                total = total + (part if factor == 1 else part * factor)
            else:
                total = part.fma(factor, total)
        results.append(total)
    return results


def _divided(x: Value, divisor: int) -> Value:
    """Divide a multiple of `divisor`, of which only the lowest 32 bits are known."""
    if divisor == 1:
        return x
    twos = divisor & -divisor
    inverse = (pow(divisor // twos, -1, 1 << 32) + (1 << 31)) % (1 << 32) - (1 << 31)
    return (x * inverse).binary("ashr", twos.bit_length() - 1)


def spreading_kernel(spread: Matrix, lanes: int, dtype: str) -> str:
    """Transform one tile's input. Past its last row or column, that one is read again."""
    function = Function("ptr", "i64", "i64", "i64", "i64", "i64", "ptr", "i64")
    x, down, along, last_row, last_column, depth, target, stride = function.parameters
    rows = [Array(x + last_row.at_most(i) * down, "float32", 0, 4) for i in range(len(spread))]
    offsets = [last_column.at_most(i) * along for i in range(len(spread))]

    def body(at: Value, count: Value | None) -> None:
        columns = []
        for offset in offsets:
            words = [row.moved(offset).load(at, lanes, count) for row in rows]
            columns.append(_times(spread, [bitcast(word, element_of(dtype)) for word in words]))
        place = target + at * 4
        for row in zip(*columns, strict=True):
            for value in _times(spread, row):
                place.store(value)
                place += stride

    sweep(depth.like(0), depth, lanes, body)
    return function.text()


def collecting_kernel(collect: Matrix, tile: Tile, divisor: int) -> str:
    """Transform the products of some tiles in one band back, to lines of pixels."""
    function = Function("ptr", "i64", "i64", "ptr", "i64")
    products, stride, count, lines, line_bytes = function.parameters
    (m, size), type, pixel = (
        (len(collect), len(collect[0])),
        vector(tile.lanes, tile.element),
        4 * tile.columns,
    )
    with (
        function.loop(0, count * pixel, pixel) as start,
        function.loop(0, start.like(pixel), 4 * tile.lanes) as at,
    ):
        place, rows = products + (start + at), []
        for _ in range(size):
            parts = []
            for _ in range(size):
                parts.append(place.load(type))
                place += stride
            rows.append(_times(collect, parts))
        for column, parts_down in enumerate(zip(*rows, strict=True)):
            for line, value in enumerate(_times(collect, parts_down)):
                (lines + (line_bytes * line + start * m + at + column * pixel)).store(
                    _divided(value, divisor)
                )
    return function.text()


def winograd_kernel(formula: Formula, tile: Tile) -> str:
    """Write the kernel whose task is a block of tiles, by a run of panels.

    The two transforms come as arguments, and then the microkernels, one for each height of tile.
    """
    arguments, layout = Arguments(), cast(Winograd, formula.matmul.b)
    function, task = arguments.function, arguments.task
    cut, sizes, memory = arguments.record(Blocks), arguments.record(Layout), arguments.pointer()
    nest = Nest.read(arguments, formula)
    spread, collect = (arguments.here().load("ptr") for _ in range(2))
    kernels = arguments.here()
    a, b = nest.arrays[formula.matmul.a], nest.arrays[layout.access]
    m, positions = len(layout.collect), len(layout.spread) ** 2
    inputs = memory + arguments.own * sizes.own_bytes
    products = inputs + sizes.spread_bytes * positions

    block, group = task / cut.groups, task % cut.groups
    first_band, left = (
        block / cut.blocks * cut.block_bands,
        block % cut.blocks * cut.block_tiles * m,
    )
    bands = (cut.bands - first_band).at_most(cut.block_bands)
    pixels = (cut.width - left).at_most(cut.block_tiles * m)
    tiles, per_image = (pixels + (m - 1)) / m, (cut.height + (m - 1)) / m
    tables = [function.alloca("i64", MAX_TILES * m * m) for _ in nest.strides]

    def line_of(band: Value) -> tuple[Value, Value]:
        """Return a band's first line among all the images', and the lines left in its image."""
        top = (first_band + band) % per_image * m
        return (first_band + band) / per_image * cut.height + top, cut.height - top

    def tables_at(band: Value, line: Value | int) -> list[Value]:
        return [table + (band * m + line) * pixels * 8 for table in tables]

    with function.loop(0, bands) as band:
        top, below = line_of(band)
        with function.loop(0, below.at_most(m)) as line:
            fill_offsets(tables_at(band, line), nest, (top + line) * cut.width + left, pixels)
        corner = a.pointer + tables_at(band, 0)[a.group].load("i64")
        with function.loop(0, tiles) as index:
            function.call(
                spread,
                *(corner + index * m * sizes.along, sizes.down, sizes.along),
                *(below + 1, cut.width + 1 - left - index * m, sizes.depth),
                *(inputs + (band * tiles + index) * sizes.row_bytes, sizes.spread_bytes),
            )

    pixel, first_column = 4 * tile.columns, group * cut.panel_step * tile.columns
    last_column = (first_column + cut.panel_step * tile.columns).at_most(nest.length)
    lines, line_bytes = function.alloca("i8", MAX_TILES * m * m * pixel), tiles * (m * pixel)
    with function.loop(first_column, last_column, tile.columns) as column:
        panel = b.pointer + column * sizes.depth * (4 * positions)
        _multiply(kernels, inputs, panel, products, bands * tiles, positions, sizes, tile)
        with function.loop(0, bands) as band:
            own = products + band * tiles * pixel
            function.call(collect, own, sizes.product_bytes, tiles, lines, line_bytes)
            with function.loop(0, line_of(band)[1].at_most(m)) as line:
                sums = lines + line * line_bytes
                epilogue(formula, nest, tables_at(band, line), pixels, column, sums, tile)
    return function.text()


def _multiply(
    kernels: Value,
    inputs: Value,
    panel: Value,
    products: Value,
    rows: Value,
    positions: int,
    sizes: Layout,
    tile: Tile,
) -> None:
    """Multiply the transformed input by one panel of the weights, at each position."""
    function, pixel = rows.function, 4 * tile.columns
    zeros, offsets = function.alloca("i8", tile.rows * pixel), function.alloca("i64", tile.rows)
    for row in range(tile.rows):
        (zeros + row * pixel).store(function.constant(vector(tile.columns, "float"), 0))
        (offsets + row * 8).store(sizes.row_bytes * row)
    count = (rows + (tile.rows - 1)) / tile.rows
    height, taller = rows / count, rows % count
    pace = ((4 * pixel - 1) / count + 1).at_most(prefetches(tile) * CACHE_LINE)
    with function.loop(0, rows.like(positions)) as position, function.loop(0, count) as index:
        top, size = (
            index * height + index.at_most(taller),
            height + (index < taller).cast("zext", "i64"),
        )
        part = panel + position * sizes.depth * pixel
        function.call(
            (kernels + (size - 1) * 8).load("ptr"),
            inputs + (position * sizes.spread_bytes + top * sizes.row_bytes),
            *(offsets, offsets, rows.like(1), sizes.depth, part, zeros),
            products + (position * sizes.product_bytes + top * pixel),
            *(part + (sizes.depth * pixel + index * pace * (sizes.depth / 4)), pace),
        )
