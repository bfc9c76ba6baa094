"""Choose a loop's kernel, cut its work into tasks, and list its arguments."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, cast

import attrs

from opdock_cpu._jit.codegen.gemm import MAX_ROWS, PANEL_BYTES, Tile, matmul_kernel, microkernel
from opdock_cpu._jit.codegen.nbits_kernels import (
    Coding,
    decoding_kernel,
    digits_kernel,
    direct_kernel,
)
from opdock_cpu._jit.codegen.rows import STRIP, chain_kernel, row_kernel, strip_kernel
from opdock_cpu._jit.codegen.vector_math import COSTLY
from opdock_cpu._jit.machine import Machine
from opdock_graph.compiling import Address, Dim, Lookup, Loop, Product, Relay, maximum, minimum

#: Elementwise operations in a task: some microseconds, so that claiming one costs little.
_ROW_GRAIN = 48 * 1024
#: The work of starting a row, in elements.
_ROW_COST = 24
#: Multiplications in a task of a product: at least, and between two looks at the cancel flag.
_MIN_PRODUCT, _MAX_PRODUCT = 1 << 18, 1 << 28
_TASKS_PER_THREAD = 12
#: What a block of A may take of the second-level cache.
_A_BYTES = 192 * 1024
#: And what a relay passes on at a time.
_RELAY_BYTES = 96 * 1024


@attrs.frozen
class Code:
    """The function that `generate(*parameters)` writes."""

    generate: Callable[..., str]
    parameters: tuple[Hashable, ...]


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
    code: Code
    tasks: Dim
    arguments: list[Argument]
    #: Roughly, in floating-point operations.
    work: Dim


class _Cut(NamedTuple):
    """How one matrix of a product is cut into tasks, in the order that its kernel reads."""

    rows: Dim
    block_rows: Dim
    blocks: Dim
    #: The panels in a group.
    panel_step: Dim
    groups: Dim


def _ceil(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def make_steps(loops: Sequence[Loop], machine: Machine, threads: int) -> Iterator[Step]:
    for relay, group in itertools.groupby(loops, key=lambda loop: loop.relay):
        if relay is not None:
            yield _relay_step(list(group), relay, machine, threads)
            continue
        for loop in group:
            yield (
                _product_step(loop, machine, threads) if loop.product else _row_step(loop, machine)
            )


def _row_step(loop: Loop, machine: Machine) -> Step:
    formula, rows = loop.formula, math.prod(loop.sizes)
    cost = sum(12 if term.op in COSTLY else 1 for term in formula.terms) + 2
    total: Dim = rows * loop.length
    grain: Dim = _ceil(_ROW_GRAIN // cost, 64) * 64
    across: Dim = 1
    kernel: Callable[..., str] = row_kernel
    if formula.reduces:
        # An empty array may have any number of rows.
        total = rows * (1 if formula.accesses[0].step == "zero" else minimum(loop.length, 1))
        grain = grain // (loop.length + _ROW_COST) + 1
    elif formula.rank and any(access.step == "any" for access in formula.accesses):
        kernel, total, grain, across = strip_kernel, rows, grain // STRIP, _ceil(loop.length, STRIP)
    # A costly function is a long chain of instructions, which needs more vectors in flight.
    chained = not formula.reduces and any(term.op in COSTLY for term in formula.terms)
    code = Code(kernel, (formula, machine.row_width * (2 if chained else 1)))
    work = rows * loop.length * cost * 4
    return Step(code, _ceil(total, grain) * across, [total, grain, *_nest(loop)], work)


def _nest(loop: Loop) -> list[Argument]:
    """Return the arguments that `Nest.read` reads."""
    arguments: list[Argument] = [loop.length, *loop.sizes]
    arguments += [stride for group in loop.strides for stride in group]
    for access, address, step in zip(
        loop.formula.accesses, loop.addresses, loop.steps, strict=True
    ):
        arguments += [address, step] if access.step == "any" else [address]
    for lookup in loop.lookups:
        arguments += [lookup.size * (lookup.op == "Gather"), lookup.size, lookup.stride, lookup]
    return arguments


def _relay_step(loops: list[Loop], relay: Relay, machine: Machine, threads: int) -> Step:
    max_rows = minimum(maximum(_RELAY_BYTES // maximum(relay.row_bytes, 1), 24), 96)
    block_rows = _even_block(relay.rows, max_rows, machine.tiles[0].rows)
    first, last = (_relayed_step(loop, machine, relay.rows, block_rows) for loop in loops[::2])
    middle = Step(
        Code(row_kernel, (loops[1].formula, machine.row_width, True)),
        first.tasks,
        [relay.rows, block_rows, *_nest(loops[1])],
        _row_step(loops[1], machine).work,
    )
    block = _ceil(block_rows * relay.row_bytes, 64) * 64
    arguments: list[Argument] = [Scratch(2 * block * threads), relay.rows, block_rows]
    arguments += [relay.row_bytes, 2 * block]
    for step in (first, middle, last):
        placed = [_passed(argument, block) for argument in step.arguments]
        arguments += [step.code, Inner(placed)]
    work = first.work + middle.work + last.work
    return Step(Code(chain_kernel, ()), first.tasks * minimum(loops[-1].length, 1), arguments, work)


def _passed(argument: Argument, block: Dim) -> Argument:
    if isinstance(argument, Address) and argument.passed is not None:
        return attrs.evolve(argument, offset=argument.passed * block)
    return argument


def _even_block(rows: Dim, most: Dim, unit: int) -> Dim:
    return _ceil(_ceil(rows, maximum(_ceil(rows, most), 1)), unit) * unit


def _product_step(loop: Loop, machine: Machine, threads: int) -> Step:
    product, tile = cast(Product, loop.product), _tile(loop, machine)
    moves_b = sum(stride != 0 for stride in loop.strides[loop.formula.accesses[-1].group])
    batch, rows = math.prod(loop.sizes[:moves_b]), math.prod(loop.sizes[moves_b:])
    fitting = _A_BYTES // (4 * maximum(product.run, 1))
    block_rows = _even_block(rows, minimum(maximum(fitting, 96), MAX_ROWS - tile.rows), tile.rows)
    blocks, panels = _ceil(rows, maximum(block_rows, 1)), _ceil(loop.length, tile.columns)
    panel_work = block_rows * product.run * len(product.taps) * tile.columns + 1
    panel_step = _ceil(_MAX_PRODUCT, panel_work)
    if threads > 1:
        wanted = _ceil(_TASKS_PER_THREAD * threads, maximum(batch * blocks, 1))
        shared = maximum(panels // wanted, _ceil(_MIN_PRODUCT, panel_work))
        panel_step = minimum(panel_step, shared)
    cut = _Cut(rows, block_rows, blocks, panel_step, _ceil(panels, panel_step))
    return _cut_product(loop, tile, batch, cut)


def _relayed_step(loop: Loop, machine: Machine, rows: Dim, block_rows: Dim) -> Step:
    """In a relay, a task is `block_rows` whole rows."""
    tile = _tile(loop, machine)
    blocks, panels = _ceil(rows, maximum(block_rows, 1)), _ceil(loop.length, tile.columns)
    cut = _Cut(rows, block_rows, blocks, panels, 1)
    return _cut_product(loop, tile, math.prod(loop.sizes) // rows, cut)


def _tile(loop: Loop, machine: Machine) -> Tile:
    product = cast(Product, loop.product)
    tile = machine.tile(product.width, loop.formula.accesses[-2].dtype)
    digits = 1 if product.coarse else 2
    coding = (
        Coding(product.bits, product.block, product.zero_point, digits) if product.bits else None
    )
    return attrs.evolve(tile, packed=product.pitch is None, coding=coding)


def _coded_kernels(tile: Tile) -> list[Code]:
    """In the order that `CodedPanels` reads them."""
    if tile.coding is None:
        return []
    panel = tile.coding, tile.columns, tile.lanes
    return [
        Code(decoding_kernel, panel),
        Code(digits_kernel, (tile.coding,)),
        Code(direct_kernel, panel),
    ]


def _cut_product(loop: Loop, tile: Tile, batch: Dim, cut: _Cut) -> Step:
    product = cast(Product, loop.product)
    run, taps = product.run, len(product.taps)
    max_depth, some_run = PANEL_BYTES // (4 * tile.columns), maximum(run, 1)
    run_step = _even_block(some_run, max_depth, product.block or 4)
    depths = [run, run_step, taps, maximum(max_depth // some_run, 1)]
    pitch = [] if product.pitch is None else [product.pitch]
    kernels = _coded_kernels(tile)
    heights = (attrs.evolve(tile, rows=n + 1, coding=None) for n in range(tile.rows))
    kernels += [Code(microkernel, (each,)) for each in heights]
    arguments = [*cut, *depths, *pitch, *_nest(loop), *kernels, *product.taps]
    tasks, work = batch * cut.blocks * cut.groups, 2 * batch * cut.rows * loop.length * run * taps
    return Step(Code(matmul_kernel, (loop.formula, tile)), tasks, arguments, work)
