"""Steps for loops without a matmul: along rows, or across them."""

import math

import attrs

from opdock_cpu._jit.codegen.columns import (
    BLOCK_ROWS,
    MAX_COLUMNS,
    column_kernel,
    transposing_kernel,
)
from opdock_cpu._jit.codegen.operands import Code
from opdock_cpu._jit.codegen.rows import STRIP, Grain, row_kernel, strip_kernel
from opdock_cpu._jit.machine import Machine
from opdock_cpu._jit.steps.step import Step, ceil_div, nest_arguments, tail_case
from opdock_graph.fuser import Dim, Loop, minimum

#: Elementwise operations in a task: some microseconds, so that claiming one costs little.
_ROW_GRAIN = 48 * 1024
#: The work of starting a row, in elements.
_ROW_COST = 24
_COLUMN_FORMULAS = ["load", "max"], ["load", "min"], ["load", "sum"], ["load", "sum", "count", "/"]


def across_step(loop: Loop, machine: Machine) -> Step | None:
    """Return a step that reads or writes along an outer axis, if arrays lie so."""
    formula = loop.formula
    scattered = [(n, formula.accesses[n]) for n in formula.in_memory]
    scattered = [(n, x) for n, x in scattered if x.step == "any" and x.dtype.endswith("32")]
    axes = [loop.strides[x.group].index(4) for _, x in scattered if 4 in loop.strides[x.group]]
    if not axes or loop.lookups or formula.terms[-1].op == "constant":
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
        total = math.prod(outer) * ceil_div(last, BLOCK_ROWS) * ceil_div(loop.length, STRIP)
        grain = ceil_div(_ROW_GRAIN, cost * BLOCK_ROWS * STRIP)
        code = Code(transposing_kernel, (formula, machine.row_width, across))
        return Step(
            code, ceil_div(total, grain), [*Grain(total, grain), *nest_arguments(loop)], work
        )
    ops = [term.op for term in formula.terms]
    if (
        ops not in _COLUMN_FORMULAS
        or formula.accesses[0].step != "zero"
        or formula.terms[0].dtype != "float32"
    ):
        return None
    tasks = math.prod(outer) * ceil_div(last, MAX_COLUMNS)
    code = Code(column_kernel, (formula, machine.lanes))
    return Step(code, tasks, [*Grain(last, MAX_COLUMNS), *nest_arguments(loop)], work)


def row_step(loop: Loop, machine: Machine) -> Step:
    formula, rows = loop.formula, math.prod(loop.sizes)
    cost = sum(term.cost for term in formula.terms) + 2
    total: Dim = rows * loop.length
    grain: Dim = ceil_div(_ROW_GRAIN // cost, 64) * 64
    across: Dim = 1
    # A costly function is a long chain of instructions, which needs more vectors in flight.
    is_slow = not formula.reduces and any(term.is_costly for term in formula.terms)
    width = machine.row_width * (2 if is_slow else 1)
    code = Code(row_kernel, (formula, width, False), tail_case(loop, width))
    if formula.reduces:
        # An empty array may have any number of rows.
        total = rows * (1 if formula.accesses[0].step == "zero" else minimum(loop.length, 1))
        grain = grain // (loop.length + _ROW_COST) + 1
    elif formula.rank and any(formula.accesses[n].step == "any" for n in formula.in_memory):
        code = Code(strip_kernel, (formula, width))
        total, grain, across = rows, grain // STRIP, ceil_div(loop.length, STRIP)
    work = rows * loop.length * cost * 4
    return Step(
        code, ceil_div(total, grain) * across, [*Grain(total, grain), *nest_arguments(loop)], work
    )
