"""A stage as a function: it describes its work, or runs one task's share of the grid."""

import contextlib
from collections.abc import Iterator, Sequence

import attrs

from opdock_cpu._jit.codegen.ir import Function, Value, Variable
from opdock_cpu._jit.language.launcher import DESCRIBE, State, word
from opdock_kernel.emitting import Array, Stage, Var

#: Programs between two looks at the fuel.
_MAX_RUN = 1 << 14


@attrs.frozen(eq=False)
class Plan:
    """All that a stage's code depends on. Its repr is the key of that code in the cache."""

    parameters: tuple[Array | Var, ...]
    stage: Stage
    lanes: int
    across: bool | None


def stage_function(plan: Plan, assumes: bool) -> str:
    """With `assumes`, the checks that sizes can settle are made once, as the stage is described."""
    # Only a process that misses the cache needs these.
    from opdock_cpu._jit.language.frame import Frame
    from opdock_cpu._jit.language.statements import ScalarEmitter

    function = Function("ptr", "ptr", "i64", "i64")
    words, state, task, member = function.parameters
    frame, stage = Frame(plan.parameters, words, state, member), plan.stage
    scalar = ScalarEmitter(frame)
    extents = [scalar.value(x).at_least(0) for x in stage.extents] or [task.like(1)]
    total = _product(extents)
    with function.when(task.compare("==", DESCRIBE)):
        (state + State.TASKS * 8).store(total)
        function.leave(total.at_most(1 << 40) * 100)
    with _runs(extents, total, task, word(state, State.TASKS)) as (outer, first, end):
        with function.loop(first, end) as index:
            scalar.run(stage.body, dict(zip(stage.indices, [*outer, index], strict=False)))
        frame.spend((end - first) * 16)
    return function.text()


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
