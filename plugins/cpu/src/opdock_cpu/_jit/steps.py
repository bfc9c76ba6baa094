"""Choose a loop's kernel, cut its work into tasks, and list its arguments."""

import math
from collections.abc import Callable, Hashable
from typing import TypeAlias

import attrs

from opdock_cpu._jit.codegen.functions import COSTLY
from opdock_cpu._jit.codegen.gemm import MOST_ROWS, product_kernel, tile_kernel
from opdock_cpu._jit.codegen.rows import STRIP, row_kernel, strip_kernel
from opdock_cpu._jit.machine import Machine
from opdock_graph.compiling import Address, Dim, Lookup, Loop, Product, maximum, minimum

#: Elementwise operations in a task: some microseconds, so that claiming one costs little.
_ROW_GRAIN = 48 * 1024
#: The work of starting a row, in elements.
_ROW_COST = 24
#: Multiplications in a task of a product: at least, and between two looks at the cancel flag.
_LEAST_PRODUCT, _MOST_PRODUCT = 1 << 18, 1 << 28
_TASKS_PER_THREAD = 12
#: What a block of A and a block of a panel of B may take of the second-level cache.
_A_BYTES, _B_BYTES = 192 * 1024, 64 * 1024


@attrs.frozen
class Code:
    """The function that `generate(*parameters)` writes."""

    generate: Callable[..., str]
    parameters: tuple[Hashable, ...]


#: A `Lookup` stands for the code of its fault, and `Code` for the function's address.
Argument: TypeAlias = "Dim | Address | Lookup | Code"


@attrs.frozen
class Step:
    code: Code
    tasks: Dim
    arguments: list[Argument]
    #: Roughly, in floating-point operations.
    work: Dim


def _ceil(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def make_step(loop: Loop, machine: Machine, threads: int) -> Step:
    if loop.product is not None:
        return _product_step(loop, loop.product, machine, threads)
    formula, rows = loop.formula, math.prod(loop.sizes)
    cost = sum(12 if term.op in COSTLY else 1 for term in formula.terms) + 2
    total: Dim = rows * loop.length
    grain: Dim = _ceil(_ROW_GRAIN // cost, 64) * 64
    across: Dim = 1
    kernel = row_kernel
    if formula.reduces:
        total, grain = rows, grain // (loop.length + _ROW_COST) + 1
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


def _product_step(loop: Loop, product: Product, machine: Machine, threads: int) -> Step:
    tile = next(tile for tile in machine.tiles if tile.columns == product.width)
    if loop.formula.accesses[-2].dtype == "int16":
        tile = attrs.evolve(tile, element="i32")
    run, taps = product.run, len(product.taps)
    moves_b = sum(stride != 0 for stride in loop.strides[loop.formula.accesses[-1].group])
    batch, rows = math.prod(loop.sizes[:moves_b]), math.prod(loop.sizes[moves_b:])
    depth, most_depth, some_run = run * taps, _B_BYTES // (4 * tile.columns), maximum(run, 1)
    run_step = _ceil(_ceil(some_run, _ceil(some_run, most_depth)), 4) * 4
    tap_step = maximum(most_depth // some_run, 1)
    most_rows = minimum(maximum(_A_BYTES // (4 * some_run), 96), MOST_ROWS - tile.rows)
    block_rows = _ceil(_ceil(rows, maximum(_ceil(rows, most_rows), 1)), tile.rows) * tile.rows
    blocks, panels = _ceil(rows, maximum(block_rows, 1)), _ceil(loop.length, tile.columns)
    panel_work = block_rows * depth * tile.columns + 1
    panel_step = _ceil(_MOST_PRODUCT, panel_work)
    if threads > 1:
        wanted = _ceil(_TASKS_PER_THREAD * threads, maximum(batch * blocks, 1))
        panel_step = minimum(
            panel_step, maximum(panels // wanted, _ceil(_LEAST_PRODUCT, panel_work))
        )
    groups = _ceil(panels, panel_step)
    kernels = [Code(tile_kernel, (attrs.evolve(tile, rows=n + 1),)) for n in range(tile.rows)]
    schedule = [rows, block_rows, blocks, panel_step, groups, run, run_step, taps, tap_step]
    arguments = [*schedule, *_nest(loop), *kernels, *product.taps]
    code = Code(product_kernel, (loop.formula, tile))
    return Step(code, batch * blocks * groups, arguments, 2 * batch * rows * loop.length * depth)
