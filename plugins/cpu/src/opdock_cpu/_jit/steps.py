"""Choose a loop's kernel, cut its work into tasks, and list its arguments."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeAlias, cast

import attrs

from opdock_cpu._jit.codegen.functions import COSTLY
from opdock_cpu._jit.codegen.gemm import MOST_ROWS, product_kernel, tile_kernel
from opdock_cpu._jit.codegen.rows import STRIP, relay_kernel, row_kernel, strip_kernel
from opdock_cpu._jit.machine import Machine
from opdock_graph.compiling import Address, Dim, Lookup, Loop, Product, Relay, maximum, minimum

#: Elementwise operations in a task: some microseconds, so that claiming one costs little.
_ROW_GRAIN = 48 * 1024
#: The work of starting a row, in elements.
_ROW_COST = 24
#: Multiplications in a task of a product: at least, and between two looks at the cancel flag.
_LEAST_PRODUCT, _MOST_PRODUCT = 1 << 18, 1 << 28
_TASKS_PER_THREAD = 12
#: What a block of A and a block of a panel of B may take of the second-level cache.
_A_BYTES, _B_BYTES = 192 * 1024, 64 * 1024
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
        arguments += [lookup.size, lookup.stride, lookup]
    return arguments


def _relay_step(loops: list[Loop], relay: Relay, machine: Machine, threads: int) -> Step:
    most_rows = minimum(maximum(_RELAY_BYTES // maximum(relay.row_bytes, 1), 24), 96)
    block_rows = _even_block(relay.rows, most_rows, machine.tiles[0].rows)
    first, last = (_product_step(loop, machine, 1, block_rows) for loop in loops[::2])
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
    return Step(Code(relay_kernel, ()), first.tasks * minimum(loops[-1].length, 1), arguments, work)


def _passed(argument: Argument, block: Dim) -> Argument:
    if isinstance(argument, Address) and argument.passed is not None:
        return attrs.evolve(argument, offset=argument.passed * block)
    return argument


def _even_block(rows: Dim, most: Dim, unit: int) -> Dim:
    return _ceil(_ceil(rows, maximum(_ceil(rows, most), 1)), unit) * unit


def _product_step(loop: Loop, machine: Machine, threads: int, relayed_rows: Dim = 0) -> Step:
    """In a relay, a task is `relayed_rows` whole rows."""
    product = cast(Product, loop.product)
    tile = machine.tile(product.width, loop.formula.accesses[-2].dtype)
    run, taps = product.run, len(product.taps)
    moves_b = sum(stride != 0 for stride in loop.strides[loop.formula.accesses[-1].group])
    rows = loop.relay.rows if loop.relay else math.prod(loop.sizes[moves_b:])
    batch = math.prod(loop.sizes) // rows if loop.relay else math.prod(loop.sizes[:moves_b])
    depth, most_depth, some_run = run * taps, _B_BYTES // (4 * tile.columns), maximum(run, 1)
    run_step = _even_block(some_run, most_depth, 4)
    tap_step = maximum(most_depth // some_run, 1)
    most_rows = minimum(maximum(_A_BYTES // (4 * some_run), 96), MOST_ROWS - tile.rows)
    block_rows = relayed_rows if loop.relay else _even_block(rows, most_rows, tile.rows)
    blocks, panels = _ceil(rows, maximum(block_rows, 1)), _ceil(loop.length, tile.columns)
    panel_work = block_rows * depth * tile.columns + 1
    panel_step = panels if loop.relay else _ceil(_MOST_PRODUCT, panel_work)
    if threads > 1:
        wanted = _ceil(_TASKS_PER_THREAD * threads, maximum(batch * blocks, 1))
        panel_step = minimum(
            panel_step, maximum(panels // wanted, _ceil(_LEAST_PRODUCT, panel_work))
        )
    groups = 1 if loop.relay else _ceil(panels, panel_step)
    kernels = [Code(tile_kernel, (attrs.evolve(tile, rows=n + 1),)) for n in range(tile.rows)]
    schedule = [rows, block_rows, blocks, panel_step, groups, run, run_step, taps, tap_step]
    arguments = [*schedule, *_nest(loop), *kernels, *product.taps]
    code = Code(product_kernel, (loop.formula, tile))
    return Step(code, batch * blocks * groups, arguments, 2 * batch * rows * loop.length * depth)
