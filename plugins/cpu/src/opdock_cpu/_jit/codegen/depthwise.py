"""Depthwise convolution: a tile of sums in registers, whose columns are the channels."""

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
