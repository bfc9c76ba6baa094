"""The kernel for everything but products: elementwise chains, copies, norms, softmax, pools."""

from opdock_cpu._jit.codegen.evaluation import Row
from opdock_cpu._jit.codegen.ir import Variable
from opdock_cpu._jit.codegen.operands import Arguments, Nest, Odometer, at_row, sweep
from opdock_graph.compiling import Formula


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
