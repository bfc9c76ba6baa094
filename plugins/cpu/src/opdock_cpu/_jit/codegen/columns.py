"""The kernels of loops whose arrays lie across their rows: transposes, and sums of columns."""

import functools

import attrs

from opdock_cpu._jit.codegen import dtypes
from opdock_cpu._jit.codegen.ir import Value
from opdock_cpu._jit.codegen.operands import Arguments, Array, Nest, Odometer, at_row, sweep
from opdock_cpu._jit.codegen.rows import STRIP, Grain
from opdock_cpu._jit.codegen.scalar_ops import EMITTERS
from opdock_cpu._jit.codegen.terms import COMBINERS, Row
from opdock_graph.fuser import Formula, identity_of

#: The rows of a block. Of 32-bit elements, they fill a cache line.
BLOCK_ROWS = 16
#: The most columns that a task reduces. Their totals are on the stack.
MAX_COLUMNS = 256


def _outer_odometer(nest: Nest, position: Value) -> Odometer:
    """Count through all the outer axes but the last."""
    strides = [each[:-1] for each in nest.strides]
    return Odometer(attrs.evolve(nest, sizes=nest.sizes[:-1], strides=strides), position)


def transposing_kernel(formula: Formula, width: int, across: frozenset[int]) -> str:
    """Write the kernel whose unit is a block of rows, by one strip of columns.

    The accesses in `across` have 32-bit elements. Their blocks are transposed on the stack.
    """
    arguments = Arguments()
    function = arguments.function
    total, grain = arguments.record(Grain)
    nest = Nest.read(arguments, formula)
    strips = (nest.length + (STRIP - 1)) / STRIP
    blocks = (nest.sizes[-1] + (BLOCK_ROWS - 1)) / BLOCK_ROWS
    staged = {n: function.alloca("i32", BLOCK_ROWS * STRIP) for n in sorted(across)}
    start = arguments.task * grain
    with function.loop(start, (start + grain).at_most(total)) as unit:
        # The shorter of the two axes goes inside, so that both arrays are passed once.
        place, within = unit / (strips * blocks), unit % (strips * blocks)
        is_wide = nest.length > nest.sizes[-1]
        top = is_wide.choose(within % blocks, within / strips) * BLOCK_ROWS
        first = is_wide.choose(within / blocks, within % strips) * STRIP
        rows = (nest.sizes[-1] - top).at_most(BLOCK_ROWS)
        columns = (nest.length - first).at_most(STRIP)
        corners = at_row(nest.arrays, _outer_odometer(nest, place).offsets())
        corners = at_row(corners, [top * strides[-1] for strides in nest.strides])
        lying = {n: corners[n].moved(first * (corners[n].step or 0)) for n in staged}
        for n in sorted(across - {0}):
            source = lying[n].pointer, lying[n].step or 0, columns
            _transpose(*source, staged[n], 4 * STRIP, rows, to_block=True)
        with function.loop(0, rows) as row:
            arrays = at_row(corners, [row * strides[-1] for strides in nest.strides])
            for n, block in staged.items():
                arrays[n] = attrs.evolve(
                    arrays[n], pointer=block + (row * STRIP - first) * 4, step=4
                )
            sweep(first, first + columns, width, Row(formula, nest, arrays, width).store)
        if 0 in across:
            target = lying[0].pointer, lying[0].step or 0, columns
            _transpose(staged[0], 4 * STRIP, rows, *target, to_block=False)
    return function.text()


def _transpose(
    source: Value,
    source_stride: Value | int,
    rows: Value,
    target: Value,
    stride: Value | int,
    columns: Value,
    to_block: bool,
) -> None:
    """Copy a matrix of 32-bit elements to its transpose, four by four.

    One of the two is a block on the stack, which has room for whole squares.
    """
    zero = rows.like(0)
    reader, writer = (Array(pointer, "float32", 0, 4) for pointer in (source, target))

    def square(top: Value, height: Value | None, left: Value, width: Value | None) -> None:
        # Past the edge of the array, its last line is repeated.
        down = [(top + i).at_most(rows - 1) if to_block else top + i for i in range(4)]
        along = [left + i if to_block else (left + i).at_most(columns - 1) for i in range(4)]
        lines = [reader.moved(row * source_stride).load(left, 4, width) for row in down]
        for _ in range(2):
            pairs = zip(lines[:2], lines[2:], strict=True)
            lines = [a.shuffled([i, i + 4, i + 1, i + 5], b) for a, b in pairs for i in (0, 2)]
        for column, line in reversed(list(zip(along, lines, strict=True))):
            writer.moved(column * stride).store(line, top, height)

    def band(at: Value, count: Value | None) -> None:
        with rows.function.loop(0, rows if to_block else columns, 4) as line:
            square(*((line, None, at, count) if to_block else (at, count, line, None)))

    sweep(zero, columns if to_block else rows, 4, band)


def column_kernel(formula: Formula, width: int) -> str:
    """Write the kernel that reduces each row of one float32 array, and may divide by the count.

    Its vectors lie along the last outer axis. A task is `grain` of the `total` places on that.
    """
    arguments = Arguments()
    function = arguments.function
    total, grain = arguments.record(Grain)
    nest = Nest.read(arguments, formula)
    groups = (total + grain - 1) / grain
    first = arguments.task % groups * grain
    last = (first + grain).at_most(total)
    y, x = at_row(nest.arrays, _outer_odometer(nest, arguments.task / groups).offsets())
    reduction = formula.terms[1]
    identity = dtypes.constant(function, identity_of(reduction), width)
    combine = functools.partial(EMITTERS[COMBINERS[reduction.op]], "float64")
    totals = Array(function.alloca("double", MAX_COLUMNS + width) + -first * 8, "float64", 0, 8)
    with function.loop(first, last, width) as at:
        totals.store(identity.cast("fpext", "double"), at, None)

    def add(top: Value, count: int) -> None:
        rows = [attrs.evolve(x.moved((top + i) * (x.step or 0)), step=4) for i in range(count)]

        def body(at: Value, lanes: Value | None) -> None:
            values = (row.load(at, width, lanes).cast("fpext", "double") for row in rows)
            totals.store(functools.reduce(combine, values, totals.load(at, width, None)), at, None)

        sweep(first, last, width, body)

    def finish(at: Value, lanes: Value | None) -> None:
        result = totals.load(at, width, None)
        if len(formula.terms) > 2:
            result /= nest.length.cast("sitofp", "double").splat(width)
        target = attrs.evolve(y, step=nest.strides[y.group][-1])
        target.store(result.cast("fptrunc", "float"), at, lanes)

    with function.loop(0, nest.length & -4, 4) as top:
        add(top, 4)
    with function.loop(nest.length & -4, nest.length) as top:
        add(top, 1)
    sweep(first, last, width, finish)
    return function.text()
