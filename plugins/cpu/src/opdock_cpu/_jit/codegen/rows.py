"""The kernels for everything but products: elementwise chains, copies, norms, softmax, pools."""

from opdock_cpu._jit.codegen.evaluation import Row
from opdock_cpu._jit.codegen.ir import Variable
from opdock_cpu._jit.codegen.operands import Arguments, Nest, Odometer, at_row, sweep
from opdock_graph.compiling import Formula

STRIP = 32


def row_kernel(formula: Formula, width: int) -> str:
    """A task is `grain` of `total` units: whole rows if the formula reduces, or else elements."""
    arguments = Arguments()
    function = arguments.function
    total, grain = arguments.integers(2)
    nest = Nest.read(arguments, formula)
    start = arguments.task * grain
    stop = (start + grain).at_most(total)
    span = start.like(1) if formula.reduces else nest.length
    odometer, position, skip = Odometer(nest, start / span), Variable(start), Variable(start % span)
    with function.forever() as done:
        first = skip.value
        last = (first + (stop - position.value)).at_most(span)
        row = Row(formula, nest, at_row(nest.arrays, odometer.offsets()), width)
        if formula.accesses[0].step == "zero":
            row.store(first, None)
        else:
            sweep(first, nest.length if formula.reduces else last, width, row.store)
        position.value, skip.value = position.value + (last - first), 0
        function.jump_if(position.value >= stop, done)
        odometer.advance()
    return function.text()


def strip_kernel(formula: Formula, width: int) -> str:
    """For loops that transpose: a task is `grain` of the `total` rows, by one strip of columns.

    The lines that a strip touches in one row are then still cached for the next.
    """
    arguments = Arguments()
    function = arguments.function
    total, grain = arguments.integers(2)
    nest = Nest.read(arguments, formula)
    strips = (nest.length + (STRIP - 1)) / STRIP
    top, first = arguments.task / strips * grain, arguments.task % strips * STRIP
    odometer, last = Odometer(nest, top), (first + STRIP).at_most(nest.length)
    with function.loop(top, (top + grain).at_most(total)):
        row = Row(formula, nest, at_row(nest.arrays, odometer.offsets()), width)
        sweep(first, last, width, row.store)
        odometer.advance()
    return function.text()
