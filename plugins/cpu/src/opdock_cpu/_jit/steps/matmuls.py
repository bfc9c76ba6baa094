"""Steps for matmuls, each by the kernel that suits its shape and its format of B."""

import functools
import math
from collections.abc import Sequence
from typing import Any, cast

import attrs

from opdock_cpu._jit.codegen.b_formats import PANEL_BYTES, READERS, PanelReader
from opdock_cpu._jit.codegen.gemm import (
    MAX_FLOAT32_DEPTH,
    MAX_ROWS,
    Parts,
    Tasks,
    Tile,
    matmul_kernel,
    microkernel,
    tile_heights,
)
from opdock_cpu._jit.codegen.gemv import VECTORS, WORD_BYTES, Span, columns_at_once, gemv_kernel
from opdock_cpu._jit.codegen.narrow import narrow_kernel, narrow_tile
from opdock_cpu._jit.codegen.operands import LONG, Code
from opdock_cpu._jit.codegen.shallow import shallow_kernel
from opdock_cpu._jit.codegen.winograd import (
    MAX_TILES,
    Blocks,
    Layout,
    collecting_kernel,
    spreading_kernel,
    winograd_kernel,
)
from opdock_cpu._jit.machine import Machine
from opdock_cpu._jit.steps.step import (
    Argument,
    Scratch,
    Step,
    ceil_div,
    even_block,
    nest_arguments,
    tail_case,
)
from opdock_graph.fuser import (
    BytePairs,
    Columns,
    Contraction,
    Depthwise,
    Dim,
    HalfPanels,
    Loop,
    Panels,
    Winograd,
    maximum,
    minimum,
)

#: Multiplications in a task of a matmul: at least, and between two looks at the cancel flag.
_MIN_MULTIPLICATIONS, _MAX_MULTIPLICATIONS = 1 << 18, 1 << 28
#: The words of B in a task of a matmul of few rows, which take longer to load than to multiply.
_MIN_GEMV_WORDS = 1 << 16
_TASKS_PER_THREAD = 12
#: What a block of A may take of the second-level cache.
_A_BYTES = 192 * 1024
#: The most words along the inner axis, and bytes of B, in a shallow matmul; and its fewest rows.
_SHALLOW_WORDS, _SHALLOW_BYTES, _FEW_ROWS = 64, 160 * 1024, 24


def matmul_step(loop: Loop, machine: Machine, threads: int) -> Step:
    inner, tile = cast(Contraction, loop.contraction), _tile(loop, machine)
    if isinstance(layout := loop.formula.matmul.b, Winograd):
        return _winograd_step(loop, layout, tile, threads)
    if _has_few_rows(loop, inner):
        return _gemv_step(loop, inner, attrs.evolve(tile, rows=cast(int, math.prod(loop.sizes))))
    b = loop.formula.accesses[layout.access]
    moves_b = sum(stride != 0 for stride in loop.strides[b.group])
    batch, rows = math.prod(loop.sizes[:moves_b]), math.prod(loop.sizes[moves_b:])
    fitting = _A_BYTES // (4 * maximum(inner.depth, 1))
    block_rows = even_block(rows, minimum(maximum(fitting, 96), MAX_ROWS - tile.rows), tile.rows)
    blocks, panels = ceil_div(rows, maximum(block_rows, 1)), ceil_div(loop.length, tile.columns)
    panel_work = block_rows * inner.depth * len(inner.taps) * tile.columns + 1
    panel_step = ceil_div(_MAX_MULTIPLICATIONS, panel_work)
    if threads > 1:
        wanted = ceil_div(_TASKS_PER_THREAD * threads, maximum(batch * blocks, 1))
        shared = maximum(panels // wanted, ceil_div(_MIN_MULTIPLICATIONS, panel_work))
        panel_step = minimum(panel_step, shared)
    cut = Tasks(rows, block_rows, blocks, panel_step, ceil_div(panels, panel_step))
    is_depthwise = isinstance(loop.formula.matmul.b, Depthwise)
    if not is_depthwise and not _is_shallow(loop, rows):
        return _cut_matmul(loop, machine, batch, cut)
    arguments: list[Argument] = [
        *cut,
        *nest_arguments(loop),
        inner.depth,
        len(inner.taps),
        *inner.taps,
    ]
    work = (4 if is_depthwise else 2) * batch * rows * loop.length * inner.depth * len(inner.taps)
    still = tuple(g for g, strides in enumerate(loop.strides) if all(n == 0 for n in strides))
    return Step(
        Code(shallow_kernel, (loop.formula, tile, still), tail_case(loop, tile.columns)),
        batch * blocks * cut.groups,
        arguments,
        work,
    )


def _is_shallow(loop: Loop, rows: Dim) -> bool:
    """Whether a matmul is known to have a short inner axis and a small B, and not few rows."""
    inner = cast(Contraction, loop.contraction)
    words, columns = inner.depth * len(inner.taps), loop.length
    if not isinstance(loop.formula.matmul.b, (Panels, HalfPanels)) or rows in range(_FEW_ROWS):
        return False
    if not isinstance(words, int) or not isinstance(columns, int):
        return False
    return words <= _SHALLOW_WORDS and 4 * words * columns <= _SHALLOW_BYTES


def _winograd_step(loop: Loop, b: Winograd, tile: Tile, threads: int) -> Step:
    inner, m, positions = cast(Contraction, loop.contraction), len(b.collect), len(b.spread) ** 2
    (height, width), panels = inner.image, ceil_div(loop.length, tile.columns)
    bands = math.prod(loop.sizes) // maximum(height * width, 1) * ceil_div(height, m)
    block_tiles = even_block(maximum(ceil_div(width, m), 1), MAX_TILES, 1)
    block_bands = even_block(maximum(bands, 1), MAX_TILES // block_tiles, 1)
    blocks = ceil_div(ceil_div(width, m), block_tiles)
    count = ceil_div(bands, block_bands) * blocks
    # Each group of panels transforms the input again, so there are no more than the threads need.
    panel_step = ceil_div(panels, ceil_div(threads, maximum(count, 1)) if threads > 1 else 1)
    cut = Blocks(
        height,
        width,
        bands,
        block_bands,
        block_tiles,
        blocks,
        panel_step,
        ceil_div(panels, panel_step),
    )
    # One more line between positions keeps them in different sets of the cache.
    row_bytes = ceil_div(inner.depth, tile.lanes) * tile.lanes * 4
    spread, products = (
        ceil_div(MAX_TILES * n, 128) * 128 + 64 for n in (row_bytes, 4 * tile.columns)
    )
    own_bytes = (spread + products) * positions
    sizes = Layout(
        inner.depth, inner.taps[3], inner.taps[1], row_bytes, spread, products, own_bytes
    )
    arguments: list[Argument] = [*cut, *sizes, Scratch(own_bytes * threads), *nest_arguments(loop)]
    arguments += [
        Code(spreading_kernel, (b.spread, tile.lanes, b.dtype)),
        Code(collecting_kernel, (b.collect, tile, b.divisor)),
    ]
    arguments += [_microkernel(tile, n + 1) for n in range(tile.rows)]
    work = 2 * bands * ceil_div(width, m) * positions * inner.depth * loop.length
    return Step(Code(winograd_kernel, (loop.formula, tile)), count * cut.groups, arguments, work)


def _has_few_rows(loop: Loop, inner: Contraction) -> bool:
    is_short = isinstance(inner.depth, int) and inner.depth <= MAX_FLOAT32_DEPTH
    is_plain = type(loop.formula.matmul.b) in WORD_BYTES and inner.taps == (0,)
    b = loop.formula.accesses[loop.formula.matmul.b.access]
    shares_b = all(stride == 0 for stride in loop.strides[b.group])
    return is_short and is_plain and shares_b and math.prod(loop.sizes) in VECTORS


def _gemv_step(loop: Loop, inner: Contraction, tile: Tile) -> Step:
    b, depth, group = loop.formula.matmul.b, maximum(inner.depth, 1), columns_at_once(tile)
    panel_rows = inner.depth + isinstance(b, BytePairs) if tile.packed else 1
    span = Span(
        ceil_div(_MIN_GEMV_WORDS, depth * group) * group,
        inner.depth,
        even_block(depth, PANEL_BYTES // (4 * tile.columns), 4),
        inner.row_stride,
        WORD_BYTES[type(b)] * tile.columns * panel_rows,
    )
    code, work = Code(gemv_kernel, (loop.formula, tile)), 2 * tile.rows * loop.length * inner.depth
    return Step(code, ceil_div(loop.length, span.columns), [*span, *nest_arguments(loop)], work)


def chained_step(loop: Loop, machine: Machine, rows: Dim, block_rows: Dim) -> Step:
    """Return a chain's matmul, whose task is `block_rows` whole rows."""
    tile = _tile(loop, machine)
    blocks, panels = ceil_div(rows, maximum(block_rows, 1)), ceil_div(loop.length, tile.columns)
    cut = Tasks(rows, block_rows, blocks, panels, 1)
    return _cut_matmul(loop, machine, math.prod(loop.sizes) // rows, cut)


def _tile(loop: Loop, machine: Machine) -> Tile:
    matmul = loop.formula.matmul
    if isinstance(matmul.b, Columns):
        return narrow_tile(matmul.b)
    tile = machine.tile(matmul.b.width, loop.formula.accesses[matmul.a].dtype)
    if isinstance(matmul.b, Depthwise) and matmul.b.dtype == "int16":
        # Pairing two taps takes the registers of one row.
        tile = machine.tile(matmul.b.width, "int16")
        return attrs.evolve(tile, rows=tile.rows - 1)
    halves = matmul.b.dtype if isinstance(matmul.b, HalfPanels) else None
    return attrs.evolve(
        tile, halves=halves, packed=READERS.get(type(matmul.b), PanelReader).is_packed
    )


def _cut_matmul(loop: Loop, machine: Machine, batch: Dim, cut: Tasks) -> Step:
    inner, b = cast(Contraction, loop.contraction), loop.formula.matmul.b
    tile, taps, tasks = _tile(loop, machine), len(inner.taps), batch * cut.blocks * cut.groups
    work = 2 * batch * cut.rows * loop.length * inner.depth * taps
    if isinstance(b, Columns):
        code = Code(narrow_kernel, (loop.formula, machine.lanes))
        return Step(
            code, tasks, [*cut, *nest_arguments(loop), inner.depth, taps, *inner.taps], 2 * work
        )
    reader = READERS[type(b)]
    max_depth, some_depth = PANEL_BYTES // (4 * tile.columns), maximum(inner.depth, 1)
    depth_step = even_block(some_depth, max_depth, reader.depth_unit(b))
    parts = Parts(inner.depth, depth_step, taps, maximum(max_depth // some_depth, 1))
    arguments = [*cut, *parts, *nest_arguments(loop), *reader.arguments(b, inner, tile.lanes)]
    is_short = isinstance(inner.depth, int) and inner.depth * taps <= MAX_FLOAT32_DEPTH
    cases = tail_case(loop, tile.columns).union([LONG] * (tile.element == "float" and not is_short))
    code = Code(matmul_kernel, (loop.formula, tile), cases)
    return Step(code, tasks, [*arguments, *_microkernels(tile, cut), *inner.taps], work)


def _microkernels(tile: Tile, cut: Tasks) -> list[Argument]:
    """Return the microkernel of each height of tile, or null for one that is known to be unused."""
    heights = range(1, tile.rows + 1)
    if isinstance(cut.rows, int) and isinstance(cut.block_rows, int):
        return [_microkernel(tile, n) if _has_height(tile, n, cut) else 0 for n in heights]
    return [_microkernel(tile, n, is_optional=True) for n in heights]


def _has_height(tile: Tile, height: int, cut: Sequence[Any]) -> bool:
    """`cut` starts with the fields of `Tasks`."""
    rows, block = int(cut[0]), max(int(cut[1]), 1)
    return height in tile_heights(min(rows, block), tile) | tile_heights(rows % block, tile)


@functools.cache
def _microkernel(tile: Tile, rows: int, is_optional: bool = False) -> Code:
    is_called = functools.partial(_has_height, tile, rows) if is_optional else None
    # Only the two tallest serve many rows. The others wait for B, so unrolling gains them nothing.
    parameters = attrs.evolve(tile, rows=rows), rows >= tile.rows - 1
    return Code(microkernel, parameters, is_called=is_called)
