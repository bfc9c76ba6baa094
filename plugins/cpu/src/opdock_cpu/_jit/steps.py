"""Choose a loop's kernel, cut its work into tasks, and list its arguments."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, cast

import attrs

from opdock_cpu._jit.codegen.b_formats import PANEL_BYTES, READERS, PanelReader
from opdock_cpu._jit.codegen.columns import (
    BLOCK_ROWS,
    MAX_COLUMNS,
    column_kernel,
    transposing_kernel,
)
from opdock_cpu._jit.codegen.gemm import (
    MAX_FLOAT32_DEPTH,
    MAX_ROWS,
    Parts,
    Tasks,
    Tile,
    matmul_kernel,
    microkernel,
)
from opdock_cpu._jit.codegen.gemv import VECTORS, WORD_BYTES, Span, columns_at_once, gemv_kernel
from opdock_cpu._jit.codegen.narrow import narrow_kernel, narrow_tile
from opdock_cpu._jit.codegen.operands import Bounds, Code, nest_fields
from opdock_cpu._jit.codegen.rows import (
    STRIP,
    ChainBlocks,
    Grain,
    chain_kernel,
    row_kernel,
    strip_kernel,
)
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
from opdock_graph.compiling import Dim, maximum, minimum
from opdock_graph.fuser import (
    Address,
    BytePairs,
    Chain,
    Columns,
    Contraction,
    Depthwise,
    HalfPanels,
    Lookup,
    Loop,
    Panels,
    Winograd,
)

#: Elementwise operations in a task: some microseconds, so that claiming one costs little.
_ROW_GRAIN = 48 * 1024
#: The work of starting a row, in elements.
_ROW_COST = 24
#: Multiplications in a task of a matmul: at least, and between two looks at the cancel flag.
_MIN_MULTIPLICATIONS, _MAX_MULTIPLICATIONS = 1 << 18, 1 << 28
#: The words of B in a task of a matmul of few rows, which take longer to load than to multiply.
_MIN_GEMV_WORDS = 1 << 16
_TASKS_PER_THREAD = 12
#: What a block of A may take of the second-level cache.
_A_BYTES = 192 * 1024
#: The most words along the inner axis, and bytes of B, in a shallow matmul; and its fewest rows.
_SHALLOW_WORDS, _SHALLOW_BYTES, _FEW_ROWS = 64, 160 * 1024, 24
#: What a chain passes on at a time.
_CHAIN_BYTES = 96 * 1024
_COLUMN_FORMULAS = ["load", "max"], ["load", "min"], ["load", "sum"], ["load", "sum", "count", "/"]


@attrs.frozen
class Scratch:
    """The address of at least this many bytes, which are the step's own while it runs."""

    nbytes: Dim


@attrs.frozen
class Inner:
    """The distance in words from here to another kernel's arguments."""

    arguments: list["Argument"]


#: A `Lookup` stands for the code of its fault, and `Code` for the function's address.
Argument: TypeAlias = "Dim | Address | Lookup | Code | Scratch | Inner"


@attrs.frozen
class Step:
    """One kernel of a program, with its number of tasks and its arguments."""

    code: Code
    tasks: Dim
    arguments: list[Argument]
    #: Roughly, in floating-point operations.
    work: Dim


def _ceil(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def make_steps(loops: Sequence[Loop], machine: Machine, threads: int) -> Iterator[Step]:
    for chain, group in itertools.groupby(loops, key=lambda loop: loop.chain):
        if chain is not None:
            yield _chain_step(list(group), chain, machine, threads)
            continue
        for loop in group:
            yield (
                _matmul_step(loop, machine, threads)
                if loop.contraction
                else _across_step(loop, machine) or _row_step(loop, machine)
            )


def _across_step(loop: Loop, machine: Machine) -> Step | None:
    """Return a step that reads or writes along an outer axis, if arrays lie so."""
    formula = loop.formula
    scattered = [(n, formula.accesses[n]) for n in formula.in_memory]
    scattered = [(n, x) for n, x in scattered if x.step == "any" and x.dtype.endswith("32")]
    axes = [loop.strides[x.group].index(4) for _, x in scattered if 4 in loop.strides[x.group]]
    if not axes or loop.lookups:
        return None
    order = sorted(range(formula.rank), key=lambda axis: axis == axes[0])
    loop = attrs.evolve(
        loop,
        sizes=tuple(loop.sizes[axis] for axis in order),
        strides=tuple(tuple(each[axis] for axis in order) for each in loop.strides),
    )
    *outer, last = loop.sizes
    cost = sum(term.cost for term in formula.terms) + 2
    work = math.prod(loop.sizes) * loop.length * cost * 4
    if not formula.reduces:
        across = frozenset(n for n, x in scattered if loop.strides[x.group][-1] == 4)
        total = math.prod(outer) * _ceil(last, BLOCK_ROWS) * _ceil(loop.length, STRIP)
        grain = _ceil(_ROW_GRAIN, cost * BLOCK_ROWS * STRIP)
        code = Code(transposing_kernel, (formula, machine.row_width, across))
        return Step(code, _ceil(total, grain), [*Grain(total, grain), *_nest(loop)], work)
    ops = [term.op for term in formula.terms]
    if (
        ops not in _COLUMN_FORMULAS
        or formula.accesses[0].step != "zero"
        or formula.terms[0].dtype != "float32"
    ):
        return None
    tasks = math.prod(outer) * _ceil(last, MAX_COLUMNS)
    code = Code(column_kernel, (formula, machine.lanes))
    return Step(code, tasks, [*Grain(last, MAX_COLUMNS), *_nest(loop)], work)


def _row_step(loop: Loop, machine: Machine) -> Step:
    formula, rows = loop.formula, math.prod(loop.sizes)
    cost = sum(term.cost for term in formula.terms) + 2
    total: Dim = rows * loop.length
    grain: Dim = _ceil(_ROW_GRAIN // cost, 64) * 64
    across: Dim = 1
    kernel: Callable[..., str] = row_kernel
    if formula.reduces:
        # An empty array may have any number of rows.
        total = rows * (1 if formula.accesses[0].step == "zero" else minimum(loop.length, 1))
        grain = grain // (loop.length + _ROW_COST) + 1
    elif formula.rank and any(formula.accesses[n].step == "any" for n in formula.in_memory):
        kernel, total, grain, across = strip_kernel, rows, grain // STRIP, _ceil(loop.length, STRIP)
    # A costly function is a long chain of instructions, which needs more vectors in flight.
    is_slow = not formula.reduces and any(term.is_costly for term in formula.terms)
    code = Code(kernel, (formula, machine.row_width * (2 if is_slow else 1)))
    work = rows * loop.length * cost * 4
    return Step(code, _ceil(total, grain) * across, [*Grain(total, grain), *_nest(loop)], work)


def _nest(loop: Loop) -> list[Argument]:
    """Return the value of each argument that goes with a loop's formula."""
    lookups = iter(loop.lookups)

    def bounds(term: int) -> Bounds:
        lookup = next(lookups)
        return Bounds(lookup.size * (lookup.op == "Gather"), lookup.size, lookup.stride, lookup)

    values: dict[str, Callable[..., Sequence[Argument]]] = {
        "length": lambda: [loop.length],
        "size": lambda axis: [loop.sizes[axis]],
        "stride": lambda group, axis: [loop.strides[group][axis]],
        "address": lambda number: [loop.addresses[number]],
        "step": lambda number: [loop.steps[number]],
        "bounds": bounds,
    }
    return [x for name, *which in nest_fields(loop.formula) for x in values[name](*which)]


def _chain_step(loops: list[Loop], chain: Chain, machine: Machine, threads: int) -> Step:
    max_rows = minimum(maximum(_CHAIN_BYTES // maximum(chain.row_bytes, 1), 24), 96)
    block_rows = _even_block(chain.rows, max_rows, machine.tiles[0].rows)
    first, last = (_chained_step(loop, machine, chain.rows, block_rows) for loop in loops[::2])
    middle = Step(
        Code(row_kernel, (loops[1].formula, machine.row_width, True)),
        first.tasks,
        [*Grain(chain.rows, block_rows), *_nest(loops[1])],
        _row_step(loops[1], machine).work,
    )
    block = _ceil(block_rows * chain.row_bytes, 64) * 64
    arguments: list[Argument] = [Scratch(2 * block * threads)]
    arguments += ChainBlocks(chain.rows, block_rows, chain.row_bytes, 2 * block)
    for step in (first, middle, last):
        placed = [_passed(argument, block) for argument in step.arguments]
        arguments += [step.code, Inner(placed)]
    work = first.work + middle.work + last.work
    return Step(Code(chain_kernel, ()), first.tasks * minimum(loops[-1].length, 1), arguments, work)


def _passed(argument: Argument, block: Dim) -> Argument:
    if isinstance(argument, Address) and argument.scratch_index is not None:
        return attrs.evolve(argument, offset=argument.scratch_index * block)
    return argument


def _even_block(rows: Dim, most: Dim, unit: int) -> Dim:
    return _ceil(_ceil(rows, maximum(_ceil(rows, most), 1)), unit) * unit


def _matmul_step(loop: Loop, machine: Machine, threads: int) -> Step:
    inner, tile = cast(Contraction, loop.contraction), _tile(loop, machine)
    if isinstance(layout := loop.formula.matmul.b, Winograd):
        return _winograd_step(loop, layout, tile, threads)
    if _has_few_rows(loop, inner):
        return _gemv_step(loop, inner, attrs.evolve(tile, rows=cast(int, math.prod(loop.sizes))))
    b = loop.formula.accesses[layout.access]
    moves_b = sum(stride != 0 for stride in loop.strides[b.group])
    batch, rows = math.prod(loop.sizes[:moves_b]), math.prod(loop.sizes[moves_b:])
    fitting = _A_BYTES // (4 * maximum(inner.depth, 1))
    block_rows = _even_block(rows, minimum(maximum(fitting, 96), MAX_ROWS - tile.rows), tile.rows)
    blocks, panels = _ceil(rows, maximum(block_rows, 1)), _ceil(loop.length, tile.columns)
    panel_work = block_rows * inner.depth * len(inner.taps) * tile.columns + 1
    panel_step = _ceil(_MAX_MULTIPLICATIONS, panel_work)
    if threads > 1:
        wanted = _ceil(_TASKS_PER_THREAD * threads, maximum(batch * blocks, 1))
        shared = maximum(panels // wanted, _ceil(_MIN_MULTIPLICATIONS, panel_work))
        panel_step = minimum(panel_step, shared)
    cut = Tasks(rows, block_rows, blocks, panel_step, _ceil(panels, panel_step))
    is_depthwise = isinstance(loop.formula.matmul.b, Depthwise)
    if not is_depthwise and not _is_shallow(loop, rows):
        return _cut_matmul(loop, machine, batch, cut)
    arguments: list[Argument] = [*cut, *_nest(loop), inner.depth, len(inner.taps), *inner.taps]
    work = (4 if is_depthwise else 2) * batch * rows * loop.length * inner.depth * len(inner.taps)
    still = tuple(g for g, strides in enumerate(loop.strides) if all(n == 0 for n in strides))
    return Step(
        Code(shallow_kernel, (loop.formula, tile, still)),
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
    (height, width), panels = inner.image, _ceil(loop.length, tile.columns)
    bands = math.prod(loop.sizes) // maximum(height * width, 1) * _ceil(height, m)
    block_tiles = _even_block(maximum(_ceil(width, m), 1), MAX_TILES, 1)
    block_bands = _even_block(maximum(bands, 1), MAX_TILES // block_tiles, 1)
    blocks = _ceil(_ceil(width, m), block_tiles)
    count = _ceil(bands, block_bands) * blocks
    # Each group of panels transforms the input again, so there are no more than the threads need.
    panel_step = _ceil(panels, _ceil(threads, maximum(count, 1)) if threads > 1 else 1)
    cut = Blocks(
        height,
        width,
        bands,
        block_bands,
        block_tiles,
        blocks,
        panel_step,
        _ceil(panels, panel_step),
    )
    # One more line between positions keeps them in different sets of the cache.
    row_bytes = _ceil(inner.depth, tile.lanes) * tile.lanes * 4
    spread, products = (_ceil(MAX_TILES * n, 128) * 128 + 64 for n in (row_bytes, 4 * tile.columns))
    own_bytes = (spread + products) * positions
    sizes = Layout(
        inner.depth, inner.taps[3], inner.taps[1], row_bytes, spread, products, own_bytes
    )
    arguments: list[Argument] = [*cut, *sizes, Scratch(own_bytes * threads), *_nest(loop)]
    arguments += [
        Code(spreading_kernel, (b.spread, tile.lanes, b.dtype)),
        Code(collecting_kernel, (b.collect, tile, b.divisor)),
    ]
    arguments += [Code(microkernel, (attrs.evolve(tile, rows=n + 1),)) for n in range(tile.rows)]
    work = 2 * bands * _ceil(width, m) * positions * inner.depth * loop.length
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
        _ceil(_MIN_GEMV_WORDS, depth * group) * group,
        inner.depth,
        _even_block(depth, PANEL_BYTES // (4 * tile.columns), 4),
        inner.row_stride,
        WORD_BYTES[type(b)] * tile.columns * panel_rows,
    )
    code, work = Code(gemv_kernel, (loop.formula, tile)), 2 * tile.rows * loop.length * inner.depth
    return Step(code, _ceil(loop.length, span.columns), [*span, *_nest(loop)], work)


def _chained_step(loop: Loop, machine: Machine, rows: Dim, block_rows: Dim) -> Step:
    """Return a chain's matmul, whose task is `block_rows` whole rows."""
    tile = _tile(loop, machine)
    blocks, panels = _ceil(rows, maximum(block_rows, 1)), _ceil(loop.length, tile.columns)
    cut = Tasks(rows, block_rows, blocks, panels, 1)
    return _cut_matmul(loop, machine, math.prod(loop.sizes) // rows, cut)


def _tile(loop: Loop, machine: Machine) -> Tile:
    matmul = loop.formula.matmul
    if isinstance(matmul.b, Columns):
        return narrow_tile(matmul.b)
    tile = machine.tile(matmul.b.width, loop.formula.accesses[matmul.a].dtype)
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
        return Step(code, tasks, [*cut, *_nest(loop), inner.depth, taps, *inner.taps], 2 * work)
    reader = READERS[type(b)]
    max_depth, some_depth = PANEL_BYTES // (4 * tile.columns), maximum(inner.depth, 1)
    depth_step = _even_block(some_depth, max_depth, reader.depth_unit(b))
    parts = Parts(inner.depth, depth_step, taps, maximum(max_depth // some_depth, 1))
    kernels = [Code(microkernel, (attrs.evolve(tile, rows=n + 1),)) for n in range(tile.rows)]
    arguments = [*cut, *parts, *_nest(loop), *reader.arguments(b, inner, tile.lanes)]
    code = Code(matmul_kernel, (loop.formula, tile))
    return Step(code, tasks, [*arguments, *kernels, *inner.taps], work)
