"""The native loop that runs a program's steps, and the one in which helper threads wait.

A step's tasks are dealt out in equal ranges, one to each member of a team. A member works through
its own from the front, and then through the others' from the back, so no step waits for a thread
that is not running.
"""

from collections.abc import Callable, Sequence

from opdock_cpu._jit.codegen.ir import Function, Value, Variable
from opdock_cpu._jit.protocol import (
    ACTIVE,
    ARGUMENTS,
    BASES,
    CANCEL,
    CANCELLED,
    DONE,
    JUMP,
    KERNEL,
    RANGE_WORDS,
    RANGES,
    SIZE,
    STATUS,
    YIELD,
)

_SPINS = 1000
_YIELDS_AFTER_RUN = 300
_LONG_WAIT = 1 << 8


def _word(team: Value, position: int) -> Value:
    return team + position * 8


def _range(team: Value, member: Value) -> Value:
    """Return the address of a member's range of tasks.

    The next task is in the high half of this word, and the end in the low half.
    """
    return _word(team, RANGES) + member * (RANGE_WORDS * 8)


def _run_task(
    kernel: Value, arguments: Value, bases: Value, cancel: Value, task: Value, member: Value
) -> Value:
    function, status = task.function, Variable(task.like(CANCELLED))
    with function.when(cancel.load("i64", "monotonic").compare("==", 0)):
        status.value = function.call(kernel, arguments, bases, task, member)
    return status.value


def _work(team: Value, member: Value) -> Value:
    """Run tasks until none is left, and return how many."""
    function, size = team.function, _word(team, SIZE).load("i64")
    count = Variable(size.like(0))
    with function.loop(0, size) as attempt, function.forever() as empty:
        other = member + attempt
        slot = _range(team, (other >= size).choose(other - size, other))
        seen, own = slot.load("i64", "monotonic"), attempt.compare("==", 0)
        first, end = seen.binary("lshr", 32), seen & 0xFFFFFFFF
        function.jump_if(first >= end, empty)
        swap = f"cmpxchg {slot}, {seen}, {own.choose(seen + (1 << 32), seen - 1)} acquire monotonic"
        with function.when(
            function.emit("i1", f"extractvalue {function.emit('{i64, i1}', swap)}, 1")
        ):
            # Read only now: a step cannot end, or be replaced, while one of its tasks is held.
            step = (_word(team, at).load("ptr") for at in (KERNEL, ARGUMENTS, BASES, CANCEL))
            status = _run_task(*step, task=own.choose(first, end - 1), member=member)  # type: ignore[misc]
            with function.when(status.compare("!=", 0)):
                _word(team, STATUS).store(status, "monotonic")
            count.value = count.value + 1
    with function.when(count.value > 0):
        function.emit("i64", f"atomicrmw add {_word(team, DONE)}, {count.value} release")
    return count.value


def _wait(team: Value, waited: Variable, architecture: str) -> None:
    """Emit one round of waiting.

    Spin at first, and then give way to any thread that wants this core.
    """
    function = team.function
    waited.value = waited.value + 1
    if architecture == "x86_64":
        function.intrinsic("x86.sse2.pause", "void", [])
    elif architecture == "aarch64":
        function.intrinsic("aarch64.hint", "void", [], function.constant("i32", 1))
    with function.when(waited.value > _SPINS):
        function.call(_word(team, YIELD).load("ptr"))


def run_steps(architecture: str) -> str:
    """Write the function that runs a program's table of steps.

    `run(table, bases, cancel, team or null)` returns 0, CANCELLED or the code of a fault.

    The table holds the number of steps, and then for each its kernel, its number of tasks and
    where in the table its arguments are.
    """
    function = Function("ptr", "ptr", "ptr", "ptr")
    table, bases, cancel, team = function.parameters
    following = Variable(function.integer(0))
    with function.forever() as end:
        index = following.value
        function.jump_if(index >= table.load("i64"), end)
        following.value = index + 1
        entry = table + (index * 24 + 8)
        kernel, tasks = entry.load("ptr"), (entry + 8).load("i64")
        arguments = table + (entry + 16).load("i64") * 8
        shared = team.cast("ptrtoint", "i64").compare("!=", 0) & (tasks > 1)
        with function.when(~shared), function.loop(0, tasks) as task:
            status = _run_task(kernel, arguments, bases, cancel, task, task.like(0))
            with function.when(status <= JUMP):
                following.value = JUMP - status
            _leave_on_fault((status <= JUMP).choose(0, status))
        with function.when(shared):
            _leave_on_fault(share(team, (kernel, arguments, bases, cancel), tasks, architecture))
    return function.text()


def share(
    team: Value,
    step: Sequence[Value],
    tasks: Value,
    architecture: str,
    in_long_wait: Callable[[], object] | None = None,
) -> Value:
    """Run a step, which is its kernel, arguments, bases and cancel flag, and return its status."""
    function, size = team.function, _word(team, SIZE).load("i64")
    for at, value in zip((KERNEL, ARGUMENTS, BASES, CANCEL), step, strict=True):
        _word(team, at).store(value)
    for at in (STATUS, DONE):
        _word(team, at).store(0, "monotonic")
    with function.loop(0, size) as member:
        first, end = tasks * member / size, tasks * (member + 1) / size
        _range(team, member).store(first.binary("shl", 32) | end, "release")
    _work(team, size.like(0))
    waited = Variable(size.like(0))
    with function.forever() as finished:
        function.jump_if(_word(team, DONE).load("i64", "acquire") >= tasks, finished)
        _wait(team, waited, architecture)
        if in_long_wait:
            with function.when((waited.value > _SPINS) & (waited.value % _LONG_WAIT < 1)):
                in_long_wait()
    return _word(team, STATUS).load("i64", "monotonic")


def _leave_on_fault(status: Value) -> None:
    with status.function.when(status.compare("!=", 0)):
        status.function.leave(status)


def help_team(architecture: str) -> str:
    """Write the function in which a helper thread steals work.

    `help(team, member)` takes tasks, and returns soon after the team's caller has finished.
    """
    function = Function("ptr", "i64")
    team, member = function.parameters
    waited = Variable(member.like(0))
    with function.forever() as idle:
        with function.when(_work(team, member) > 0):
            waited.value = 0
        _wait(team, waited, architecture)
        active = _word(team, ACTIVE).load("i64", "monotonic").compare("!=", 0)
        waited.value = active.choose(waited.value.at_most(_SPINS), waited.value)
        function.jump_if(waited.value > _SPINS + _YIELDS_AFTER_RUN, idle)
    return function.text()
