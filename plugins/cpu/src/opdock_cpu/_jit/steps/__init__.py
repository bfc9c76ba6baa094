"""Choose a loop's kernel, cut its work into tasks, and list its arguments."""

import itertools
from collections.abc import Iterator, Sequence

import attrs

from opdock_cpu._jit.codegen.operands import Code
from opdock_cpu._jit.codegen.rows import ChainBlocks, Grain, chain_kernel, row_kernel
from opdock_cpu._jit.machine import Machine
from opdock_cpu._jit.steps.matmuls import chained_step, matmul_step
from opdock_cpu._jit.steps.rows import across_step, row_step
from opdock_cpu._jit.steps.step import (
    Argument,
    Inner,
    Scratch,
    Step,
    ceil_div,
    even_block,
    nest_arguments,
)
from opdock_graph.fuser import Address, Chain, Dim, Loop, maximum, minimum

#: What a chain passes on at a time.
_CHAIN_BYTES = 96 * 1024


def make_steps(loops: Sequence[Loop], machine: Machine, threads: int) -> Iterator[Step]:
    for chain, group in itertools.groupby(loops, key=lambda loop: loop.chain):
        if chain is not None:
            yield _chain_step(list(group), chain, machine, threads)
            continue
        for loop in group:
            yield (
                matmul_step(loop, machine, threads)
                if loop.contraction
                else across_step(loop, machine) or row_step(loop, machine)
            )


def _chain_step(loops: list[Loop], chain: Chain, machine: Machine, threads: int) -> Step:
    max_rows = minimum(maximum(_CHAIN_BYTES // maximum(chain.row_bytes, 1), 24), 96)
    block_rows = even_block(chain.rows, max_rows, machine.tiles[0].rows)
    first, last = (chained_step(loop, machine, chain.rows, block_rows) for loop in loops[::2])
    middle = Step(
        Code(row_kernel, (loops[1].formula, machine.row_width, True)),
        first.tasks,
        [*Grain(chain.rows, block_rows), *nest_arguments(loops[1])],
        row_step(loops[1], machine).work,
    )
    block = ceil_div(block_rows * chain.row_bytes, 64) * 64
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
