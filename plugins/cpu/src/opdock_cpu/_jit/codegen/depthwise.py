"""Depthwise convolution: a tile of sums in registers, whose columns are the channels."""

from opdock_cpu._jit.codegen.dot_products import METHODS, parts
from opdock_cpu._jit.codegen.gemm import Tile
from opdock_cpu._jit.codegen.ir import Value, Variable, vector
from opdock_cpu._jit.codegen.operands import Array


def depthwise_tile(
    a: Array,
    offsets: list[Value],
    taps: Value,
    tap_count: Value,
    panel: Value,
    columns: Value | None,
    tile: Tile,
) -> list[Value]:
    """Return the sums of one tile, row by row. If `columns` is given, A has only that many."""
    function, type, size = panel.function, vector(tile.lanes, "float"), tile.lanes * 4
    totals = [[Variable(function.constant(type, 0)) for _ in range(tile.vectors)] for _ in offsets]
    with function.loop(0, tap_count) as tap:
        start = a.moved((taps + tap * 8).load("i64"))
        for v in range(tile.vectors):
            weight = (panel + tap * (tile.columns * 4) + v * size).load(type)
            at = function.integer(v * tile.lanes)
            for offset, row in zip(offsets, totals, strict=True):
                x = start.moved(offset).load(at, tile.lanes, columns and columns - at)
                row[v].value = x.fma(weight, row[v].value)
    return [total.value for row in totals for total in row]


def depthwise_tile_of_bytes(
    a: Value, offsets: list[Value], taps: Value, tap_count: Value, panel: Value, tile: Tile
) -> list[Value]:
    """Return the sums of a tile of two vectors. The codes at two taps are paired in each word."""
    function, lanes = panel.function, tile.lanes
    # x86 interleaves within each 128 bits, so the sums are kept in that order until the end.
    orders = [[c for c in range(2 * lanes) if c // 4 % 2 == half] for half in (0, 1)]
    zero = function.constant(vector(lanes, "i32"), 0)
    totals = [[Variable(zero) for _ in orders] for _ in offsets]
    with function.loop(0, tap_count, 2) as tap:
        starts = [a + (taps + tap * 8 + at).load("i64") for at in (0, 8)]
        words = (panel + tap * (2 * tile.columns)).load(vector(2 * lanes, "i32"))
        weights = [words.shuffled(order) for order in orders]
        for offset, row in zip(offsets, totals, strict=True):
            first, second = (
                (start + offset).load(vector(2 * lanes, "i8")).cast("zext", "i16")
                for start in starts
            )
            for order, weight, total in zip(orders, weights, row, strict=True):
                pairs = first.shuffled([c + k for c in order for k in (0, 2 * lanes)], second)
                total.value = METHODS[tile.method](parts(pairs, "i32"), weight, total.value)
    places = sorted(range(2 * lanes), key=[*orders[0], *orders[1]].__getitem__)
    halves = places[:lanes], places[lanes:]
    return [low.value.shuffled(half, high.value) for low, high in totals for half in halves]
