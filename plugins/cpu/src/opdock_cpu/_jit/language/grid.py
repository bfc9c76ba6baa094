"""A stage's function: it describes its work, or runs one task's share of the grid."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import attrs

from opdock_cpu._jit.codegen.ir import Function, Value, Variable
from opdock_cpu._jit.language import costs
from opdock_cpu._jit.language.affine import call, constant_trips
from opdock_cpu._jit.language.bounds_checks import counting_from_constants, hoisted, with_checks
from opdock_cpu._jit.language.divergence import Divergence
from opdock_cpu._jit.language.frame import Frame
from opdock_cpu._jit.language.intervals import Intervals, real
from opdock_cpu._jit.language.lanes import LaneEmitter
from opdock_cpu._jit.language.launcher import DESCRIBE, State, word
from opdock_cpu._jit.language.loops import operations
from opdock_cpu._jit.language.redundancy import without_repeats
from opdock_cpu._jit.language.statements import ScalarEmitter
from opdock_kernel.emitting import (
    Access,
    Array,
    AtomicAdd,
    Body,
    Expression,
    For,
    Forever,
    Load,
    Stage,
    Var,
    bodies_of,
    walk,
)

#: Units of the grid between two looks at the fuel.
_MAX_RUN = 1 << 12
#: Assumed of a loop whose length the data decide, in order to tell if threads would help.
_UNKNOWN_TRIPS = 64


def stage_function(
    parameters: Sequence[Array | Var], stage: Stage, lanes: int, across: bool | None, assumes: bool
) -> str:
    """With `assumes`, the checks that sizes can settle are made once, as the stage is described."""
    intervals, body = Intervals(parameters, stage), with_checks(stage.body)
    body = intervals.without_settled(body) if assumes else body
    moved = hoisted(without_repeats(counting_from_constants(body)))
    checked = attrs.evolve(stage, body=without_repeats(moved))
    function = Function("ptr", "ptr", "i64", "i64")
    words, state, task, member = function.parameters
    frame = Frame(parameters, words, state, member, checked.body, assumes)
    scalar = ScalarEmitter(frame)
    extents = dict(
        zip(stage.indices, (scalar.value(x).at_least(0) for x in stage.extents), strict=True)
    )
    emitters: list[tuple[int, LaneEmitter]] = []
    if index := costs.lane_index(checked, lanes, across):
        divergence, extents[index] = Divergence(checked.body, index), extents.pop(index)
        is_wide = costs.is_latency_bound(checked, lanes, divergence)
        widths = [2 * lanes, lanes] if is_wide else [lanes]
        emitters = [(width, LaneEmitter(frame, divergence, width)) for width in widths]
    *counts, length = extents.values() or [task.like(1)]
    unit, scalar.unrolls = emitters[0][0] if emitters else 1, not emitters
    *_, last = extents or [Var("int64", "only")]
    counts.append(length / unit + (length % unit > 0).cast("zext", "i64"))
    total, run = _product(counts), function.label()
    describe = function.label()
    function.jump_if(task.compare("==", DESCRIBE), describe)
    function.start(run)
    with _runs(counts, total, task, word(state, State.TASKS)) as (outer, first, end):
        cursor, stop = Variable(first * unit), (end * unit).at_most(length)
        fixed = dict(zip(extents, outer, strict=False))
        for width, emitter in emitters:
            with _steps(cursor, stop, width, width == lanes and _is_idempotent(body)) as at:
                emitter.run(checked.body, fixed | {last: at})
        scalar.variables |= fixed
        scalar.count(For(last, last, last, checked.body), cursor.value, stop)
        frame.spend((end - first) * (unit * operations(body)))
    function.leave(0)
    function.start(describe)
    (state + State.TASKS * 8).store(total if _can_share(body) else total.at_most(1))
    with scalar.sharing_subexpressions():
        conditions = [*map(scalar.value, intervals.assumptions), *frame.assumptions()]
        each = scalar.value(_work(stage.body, frame, intervals)) * (unit**0.25)
    work = (total.cast("sitofp", "double") * each).at_most(2.0**60).cast("fptosi", "i64")
    holds = functools.reduce(Value.__and__, conditions, function.constant("i1", 1))
    function.leave(
        (holds | total.compare("==", 0)).choose(total.compare("==", 0).choose(0, work), -1)
    )
    return function.text()


def _is_idempotent(body: Body) -> bool:
    """Whether a program that runs twice leaves the same as one that runs once."""
    accesses = [x for x in walk(body) if isinstance(x, Access) and x.array.shape is None]
    read = {x.array for x in accesses if isinstance(x, Load)}
    return not any(x.array in read for x in accesses if not isinstance(x, Load))


def _can_share(body: Body) -> bool:
    """Threads that add to the same lines are slower than one, which needs no locked instruction."""
    return not any(isinstance(x, AtomicAdd) for x in walk(body))


def _work(body: Body, frame: Frame, intervals: Intervals) -> Expression:
    """Return roughly how many operations a program takes."""
    total: Expression = real(operations(body))
    pending = list(body)
    while pending:
        x = pending.pop()
        if isinstance(x, Forever) or (isinstance(x, For) and constant_trips(x) is None):
            trips = isinstance(x, For) and intervals.most_trips(x)
            inside = call("*", trips or real(_UNKNOWN_TRIPS), _work(x.body, frame, intervals))
            total = call("+", total, call("minimum", inside, real(2.0**60)))
        elif isinstance(x, For):
            total = call(
                "+", total, call("*", real(constant_trips(x) or 0), _work(x.body, frame, intervals))
            )
        else:
            pending += [y for inner in bodies_of(x) for y in inner]
    return total


def _product(counts: Sequence[Value]) -> Value:
    """Multiply, up to a count that no run would ever reach."""
    exact, rough = counts[0], counts[0].cast("sitofp", "double")
    for count in counts[1:]:
        exact, rough = exact * count, rough * count.cast("sitofp", "double")
    return (rough > 2.0**62).choose(1 << 62, exact)


@contextlib.contextmanager
def _runs(
    counts: Sequence[Value], total: Value, task: Value, tasks: Value
) -> Iterator[tuple[list[Value], Value, Value]]:
    """Loop over a task's runs along the last axis. Yield the other indices, and the run's ends."""
    function, share, extra = task.function, total / tasks, total % tasks
    left = Variable(share + (task < extra).cast("zext", "i64"))
    rest = task * share + task.at_most(extra)
    at: list[Variable] = []
    for count in counts[::-1]:
        at.insert(0, Variable(rest % count))
        rest = rest / count
    with function.forever() as finished:
        function.jump_if(left.value <= 0, finished)
        first = at[-1].value
        length = (counts[-1] - first).at_most(left.value).at_most(_MAX_RUN)
        yield [x.value for x in at[:-1]], first, first + length
        left.value, carry = left.value - length, length
        for index, count in zip(at[::-1], counts[::-1], strict=True):
            moved = index.value + carry
            wraps = moved >= count
            index.value, carry = wraps.choose(0, moved), wraps.cast("zext", "i64")


@contextlib.contextmanager
def _steps(cursor: Variable, stop: Value, width: int, may_repeat: bool) -> Iterator[Value]:
    """Move along a run while a vector fits. If programs may repeat, the last one steps back."""
    first, last = cursor.value, stop - width
    end = (last >= 0).choose(stop, 0) if may_repeat else last + 1
    with stop.function.loop(first, end, width) as at:
        yield at.at_most(last) if may_repeat else at
        cursor.value = at + width
