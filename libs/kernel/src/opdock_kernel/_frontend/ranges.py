"""Python's ranges as loops that count up by one."""

from collections.abc import Sequence

from opdock_kernel._frontend.builder import Builder
from opdock_kernel._frontend.conversions import cast, expression_of
from opdock_kernel._frontend.functions import Range
from opdock_kernel._frontend.values import apply, integer
from opdock_kernel._ir import Body, Expression, For, Var


def counted(
    builder: Builder, items: Range, index: Var
) -> tuple[Expression, Expression, Expression]:
    """Return the bounds of a loop over `index`, and the range's item for each value of it."""
    start, stop, step = map(expression_of, (items.start, items.stop, items.step))
    if items.step == 1 and not items.is_reversed:
        if items.start == 0:
            builder.extents[index] = stop
        return start, stop, index
    builder.check(apply("!=", step, 0), ValueError, "the step of a range must not be zero")
    rises = builder.bind(apply(">", step, 0))
    low = builder.bind(apply("where", rises, start, stop))
    high = builder.bind(apply("where", rises, stop, start))
    # The distance may need all 64 bits.
    gap, stride = (cast(x, "uint64") for x in (apply("-", high, low), apply("abs", step)))
    steps = apply("+", apply("/", apply("-", gap, 1), stride), 1)
    count = builder.bind(apply("where", apply("<", low, high), cast(steps, "int64"), 0), "count")
    position = apply("-", apply("-", count, 1), index) if items.is_reversed else index
    return integer(0), count, apply("+", start, apply("*", position, step))


def nested_loops(indices: Sequence[Var], extents: Sequence[Expression], body: Body) -> Body:
    for index, extent in zip(indices[::-1], extents[::-1], strict=True):
        body = [For(index, integer(0), extent, body)]
    return body
