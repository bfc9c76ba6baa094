"""Make each index's check a statement of its own, and move those that can be out of loops."""

from collections.abc import Iterator

import attrs

from opdock_cpu._jit.language.affine import (
    STEADY,
    LoopView,
    call,
    cast,
    constant_trips,
    difference,
    integer,
    steady_definitions,
)
from opdock_cpu._jit.language.redundancy import changed_in, read_by
from opdock_kernel.classes import frozen
from opdock_kernel.emitting import (
    Access,
    Array,
    Body,
    Check,
    Const,
    Expression,
    For,
    If,
    Let,
    Load,
    Size,
    Statement,
    Var,
    labels_left,
    walk,
    with_bodies,
)


@frozen
class InBounds(Check):
    """A check that an index is from 0 to below a size."""

    index: Expression
    size: Expression


def in_bounds(index: Expression, size: Expression, fault: int) -> InBounds:
    return InBounds(call("<", cast(index, "uint64"), cast(size, "uint64")), fault, index, size)


def with_checks(body: Body) -> Body:
    """Return a body whose accesses need no check, since an `InBounds` comes before each."""
    result: list[Statement] = []
    for x in body:
        if isinstance(x, Access):
            shape = x.array.shape
            for axis, index in enumerate(x.indices):
                size = Size(x.array, axis) if shape is None else integer(shape[axis])
                result.append(in_bounds(index, size, x.fault))
        result.append(with_bodies(x, with_checks))
    return result


def counting_from_constants(body: Body) -> Body:
    """Make each loop start at a constant. One such as `range(i - 1, i + 2)` then ends at one."""
    steady = steady_definitions(body)

    def rewritten(statements: Body) -> Body:
        result = [with_bodies(x, rewritten) for x in statements]
        for position, x in enumerate(result):
            if isinstance(x, For) and not isinstance(x.start, Const):
                known, gap = difference(x.stop, x.start, steady), call("-", x.stop, x.start)
                # A count beyond int64 is as good as the largest within it.
                capped = call("where", call("<", gap, integer(0)), integer((1 << 63) - 1), gap)
                count = call("where", call("<", x.start, x.stop), capped, integer(0))
                step = Var("int64", f"step_{x.index.name}")
                index = Let(x.index, call("+", x.start, step))
                stop = count if known is None else integer(known)
                result[position] = For(step, integer(0), stop, [index, *x.body])
        return result

    return rewritten(body)


def may_stop(statement: Statement) -> bool:
    """Whether it may skip what follows, by leaving a block or by the author's own `raise`."""
    never = Const("bool", False)
    raises = any(isinstance(x, Check) and x.condition == never for x in walk([statement]))
    return raises or bool(labels_left([statement]))


def hoisted(body: Body) -> Body:
    """Move out of each loop what does not change in it, and the checks of its affine indices."""
    result: list[Statement] = []
    for original in body:
        loop = with_bodies(original, hoisted)
        if not isinstance(loop, For) or constant_trips(loop) == 0:
            result.append(loop)
            continue
        before, loop = _invariants(loop)
        if not any(map(may_stop, loop.body)):
            view, rest = LoopView(loop), list[Statement]()
            for x in loop.body:
                outside = [*_at_ends(view, x)] if isinstance(x, InBounds) else []
                before += outside
                rest += [] if outside else [x]
            loop = attrs.evolve(loop, body=rest)
        if constant_trips(loop) or all(isinstance(x, Let) for x in before):
            result += [*before, loop]
        else:
            result.append(If(call("<", loop.start, loop.stop), [*before, loop]))
    return result


def _invariants(loop: For) -> tuple[list[Statement], For]:
    """Take out what the first iteration is sure to compute, and the others would compute again."""
    changing: set[Var | Array] = {loop.index, *changed_in(loop.body)}
    before, rest, is_sure = list[Statement](), list[Statement](), True
    for x in loop.body:
        can_move = isinstance(x, Load | Check) or (isinstance(x, Let) and x.var not in changing)
        if is_sure and can_move and changing.isdisjoint(read_by(x)):
            before.append(x)
            continue
        rest.append(x)
        is_sure &= not may_stop(x)
        if isinstance(x, Let | Load):
            changing.add(x.var)
    return before, attrs.evolve(loop, body=rest)


def _at_ends(view: LoopView, check: InBounds) -> Iterator[Check]:
    loop, slope = view.loop, view.slope(check.index)
    last_index = call("-", loop.stop, integer(1))
    indices = loop.start, last_index, call("+", loop.start, integer(1))
    first, last, second = (view.at(check.index, index) for index in indices)
    if slope is None or first is None or last is None or second is None:
        return
    yield in_bounds(first, check.size, check.fault)
    if slope != 0:
        yield in_bounds(last, check.size, check.fault)
    is_short = isinstance(loop.stop, Size) and slope in (1, -1)
    if slope != 0 and not is_short and (slope == STEADY or (constant_trips(loop) or 1 << 40) >> 40):
        # An index that wraps right around could be in range at both ends, and outside between.
        gain, count = call("-", second, first), call("-", last_index, loop.start)
        span = call("*", cast(gain, "float64"), cast(cast(count, "uint64"), "float64"))
        yield Check(call("<", call("abs", span), Const("float64", 2.0**62)), check.fault)
