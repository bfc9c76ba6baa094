"""The kernels for everything but matmuls: elementwise chains, copies, norms, softmax, pools."""

from typing import Any, NamedTuple

from opdock_cpu._jit.codegen.ir import Value, Variable
from opdock_cpu._jit.codegen.operands import TAIL, Arguments, Nest, Odometer, at_row, sweep
from opdock_cpu._jit.codegen.terms import Row
from opdock_graph.fuser import Formula

STRIP = 32


class Grain(NamedTuple):
    """How a loop is cut into tasks.

    The first arguments of a row or strip kernel: a task is `grain` of `total` units.
    """

    total: Any
    grain: Any


class ChainBlocks(NamedTuple):
    """How an attention chain's rows are cut into tasks, and the scratch memory of each thread."""

    rows: Any
    block_rows: Any
    row_bytes: Any
    own_bytes: Any


def block_of(task: Value, total: Value, grain: Value, repeats: bool) -> tuple[Value, Value]:
    """Return a task's first unit, and the one after its last."""
    if not repeats:
        return task * grain, (task * grain + grain).at_most(total)
    blocks = (total + grain - 1) / grain
    start, stop = block_of(task % blocks, total, grain, False)
    return task / blocks * total + start, task / blocks * total + stop


def chain_kernel() -> str:
    """Run one task of each of three kernels, whose rows pass through this thread's own memory."""
    arguments = Arguments()
    function, memory = arguments.function, arguments.pointer()
    rows, block_rows, row_bytes, own_bytes = arguments.record(ChainBlocks)
    first_row, _ = block_of(arguments.task, rows, block_rows, True)
    own = memory.cast("ptrtoint", "i64") + arguments.own * own_bytes - first_row * row_bytes
    for _ in range(3):
        kernel, distance = arguments.here().load("ptr"), arguments.here()
        theirs = distance + distance.load("i64") * 8
        status = function.call(kernel, theirs, arguments.bases, arguments.task, own)
        with function.when(status.compare("!=", 0)):
            function.leave(status)
    return function.text()


def row_kernel(
    formula: Formula, width: int, chained: bool = False, cases: tuple[str, ...] = (TAIL,)
) -> str:
    """Write the kernel of a formula. Its units are whole rows if it reduces, or else elements.

    If it is `chained`, the units come in runs of `total`, and no task spans two.
    """
    arguments = Arguments(may_be_chained=chained)
    function = arguments.function
    total, grain = arguments.record(Grain)
    nest = Nest.read(arguments, formula)
    start, stop = block_of(arguments.task, total, grain, chained)
    span = start.like(1) if formula.reduces else nest.length
    odometer, position, skip = Odometer(nest, start / span), Variable(start), Variable(start % span)
    with function.forever() as done:
        first = skip.value
        last = (first + (stop - position.value)).at_most(span)
        row = Row(formula, nest, at_row(nest.arrays, odometer.offsets()), width, TAIL in cases)
        if formula.accesses[0].step == "zero":
            row.store(first, None)
        else:
            sweep(first, nest.length if formula.reduces else last, width, row.store, TAIL in cases)
        position.value, skip.value = position.value + (last - first), 0
        function.jump_if(position.value >= stop, done)
        odometer.advance()
    return function.text()


def strip_kernel(formula: Formula, width: int) -> str:
    """Write the kernel of a loop that transposes. A task is some rows, by one strip of columns.

    The lines that a strip touches in one row are then still cached for the next.
    """
    arguments = Arguments()
    function = arguments.function
    total, grain = arguments.record(Grain)
    nest = Nest.read(arguments, formula)
    strips = (nest.length + (STRIP - 1)) / STRIP
    top, first = arguments.task / strips * grain, arguments.task % strips * STRIP
    odometer, last = Odometer(nest, top), (first + STRIP).at_most(nest.length)
    with function.loop(top, (top + grain).at_most(total)):
        row = Row(formula, nest, at_row(nest.arrays, odometer.offsets()), width)
        sweep(first, last, width, row.store)
        odometer.advance()
    return function.text()
