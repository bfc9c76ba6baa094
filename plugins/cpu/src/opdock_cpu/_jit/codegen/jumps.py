"""The kernels that steer a program: they count iterations, move addresses, and jump.

Tables are shared among runs, so all their state is in a run's own array of bases.
"""

from typing import Any, NamedTuple

from opdock_cpu._jit.codegen.ir import Value
from opdock_cpu._jit.codegen.operands import Arguments
from opdock_cpu._jit.protocol import JUMP, PAUSED

#: In floating-point operations: some milliseconds.
MAX_WORK_UNPAUSED = 1 << 28


class Progress(NamedTuple):
    """The indices of two bases: the step to resume at, and the work done since the last pause."""

    resume: Any
    spent: Any


class Iteration(NamedTuple):
    """The arguments of `iteration_kernel`. A condition's address and the `Move`s follow them."""

    #: 1 before the first iteration, and 0 after each.
    is_first: Any
    #: The index of the base that counts iterations.
    counter: Any
    iterations: Any
    #: The first step of the body, and the step after the end.
    start: Any
    end: Any
    #: That of one iteration.
    work: Any
    moves: Any


class Move(NamedTuple):
    """A base that starts as another, and gains some bytes in each iteration."""

    base: Any
    origin: Any
    advance: Any


def resume_kernel() -> str:
    """Write the first step of a program that can pause. It goes on from where that was."""
    arguments = Arguments()
    step = (arguments.bases + arguments.record(Progress).resume * 8).load("i64")
    arguments.function.leave(JUMP - step.at_least(1))
    return arguments.function.text()


def iteration_kernel() -> str:
    """Write the step that goes to a body if another iteration is due, and past it if not.

    A condition at null is true. A branch is a body of one iteration that never comes back here.
    """
    arguments = Arguments()
    function, progress, test = (
        arguments.function,
        arguments.record(Progress),
        arguments.record(Iteration),
    )
    condition, moves, is_first = arguments.pointer(), arguments.here(), test.is_first > 0

    def base(index: Value) -> Value:
        return arguments.bases + index * 8

    done = is_first.choose(0, base(test.counter).load("i64") + 1)
    base(test.counter).store(done)
    with function.when(done >= test.iterations):
        function.leave(JUMP - test.end)
    has_condition = condition.cast("ptrtoint", "i64").compare("!=", 0)
    with function.when(has_condition), function.when(condition.load("i8").compare("==", 0)):
        function.leave(JUMP - test.end)
    size = 8 * len(Move._fields)
    with function.loop(0, test.moves * size, size) as at:
        move = Move._make((moves + (at + field)).load("i64") for field in range(0, size, 8))
        base(move.base).store(base(move.origin).load("i64") + done * move.advance)
    spent = base(progress.spent).load("i64") + test.work
    base(progress.spent).store((spent > MAX_WORK_UNPAUSED).choose(0, spent))
    base(progress.resume).store(test.start)
    function.leave((spent > MAX_WORK_UNPAUSED).choose(PAUSED, JUMP - test.start))
    return function.text()
