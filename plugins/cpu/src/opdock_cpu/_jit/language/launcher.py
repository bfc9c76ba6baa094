"""The native function that checks a call's arguments, unpacks them, and runs a kernel's stages.

It reads Python's and NumPy's objects directly, as their C interfaces lay them out, because doing
so in Python would take several times as long as a small kernel does.

A stage is `stage(words, state, task, member)`. The words are the arguments: a number is one, and an
array is its address, its sizes and its strides in bytes. As task `DESCRIBE` it runs nothing, puts
into the state how many tasks it could be, and returns its work, or -1 if an assumption fails.
"""

import enum
import sys

from opdock_cpu._jit import protocol
from opdock_cpu._jit.codegen import work_stealing
from opdock_cpu._jit.codegen.ir import Function, Value, Variable
from opdock_cpu._jit.kernel_launch import ALONE, IF_SHORT, ROWS, Kind, Row, Status, Table

DESCRIBE = -1
#: In operations. One thread finishes less than this before another would be awake.
_MIN_SHARED_WORK = 400_000
_TASKS_PER_THREAD = 16
State = enum.IntEnum("State", "CANCEL TASKS TABLE THREAD", start=0)
# Offsets in bytes, from CPython's object.h and NumPy's ndarraytypes.h.
_HEAD = object.__basicsize__
_DATA, _RANK, _SIZES, _STRIDES, _BASE, _DTYPE, _FLAGS = (_HEAD + 8 * n for n in range(7))
_BYTE_ORDER = _HEAD + 10
_F_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x2, 0x100, 0x400
_SWAPPED = ord(">" if sys.byteorder == "little" else "<")


def word(block: Value, position: "Value | int", type: str = "i64") -> Value:
    return (block + position * 8).load(type)


def _refuse(condition: Value) -> None:
    with condition.function.when(condition):
        condition.function.leave(int(Status.MISMATCH))


def _row(table: Value, position: Value) -> Value:
    return table + (position * len(Row) + ROWS) * 8


def _unpack_array(array: Value, row: Value, words: Value, span: Value) -> None:
    """Copy an array's description to the words, and the bounds of its memory to `span`."""
    function, rank, item = array.function, word(row, Row.RANK), word(row, Row.ITEM_BYTES)
    dtype, flags = (array + _DTYPE).load("ptr"), (array + _FLAGS).load("i32")
    _refuse(
        (dtype + _HEAD).load("i64").compare("!=", word(row, Row.ELEMENT))
        | (dtype + _BYTE_ORDER).load("i8").compare("==", _SWAPPED)
        | (array + _RANK).load("i32").cast("sext", "i64").compare("!=", rank)
        | (flags & _ALIGNED).compare("==", 0)
    )
    words.store(data := (array + _DATA).load("i64"))
    low, reach, empty = Variable(data), Variable(item), Variable(function.constant("i1", 0))
    nested, unit = (Variable(function.constant("i1", 1)) for _ in range(2))
    with function.loop(0, rank) as count:
        axis = rank - 1 - count
        size, stride = (word((array + at).load("ptr"), axis) for at in (_SIZES, _STRIDES))
        (words + (axis + 1) * 8).store(size)
        (words + (axis + rank + 1) * 8).store(stride)
        empty.value = empty.value | size.compare("==", 0)
        with function.when(size > 1):
            distance = (stride < 0).choose(-stride, stride)
            unit.value = unit.value & ((count > 0) | stride.compare("==", item))
            nested.value = nested.value & (distance >= reach.value)
            reach.value = reach.value + distance * (size - 1)
            low.value = low.value + stride.at_most(0) * (size - 1)
    _refuse(unit.value.cast("zext", "i64").compare("!=", word(row, Row.UNIT_STRIDE)))
    is_apart = nested.value | (flags & _F_CONTIGUOUS).compare("!=", 0)
    _refuse((word(row, Row.WRITTEN) > 0) & ~(is_apart & (flags & _WRITEABLE).compare("!=", 0)))
    with function.when(~empty.value):
        span.store(low.value)
        (span + 8).store(low.value + reach.value)


def _unpack(arguments: Value, table: Value) -> Value:
    """Return the words, or leave with `MISMATCH`."""
    function, count = arguments.function, word(table, Table.ARGUMENTS)
    words, spans = (
        function.emit("ptr", f"alloca i64, {n}") for n in (word(table, Table.WORDS), count * 2)
    )
    cursor, overflow = Variable(words), function.alloca("i32")
    with function.loop(0, count) as position:
        row, span = _row(table, position), spans + position * 16
        value, kind = word(arguments + tuple.__basicsize__, position, "ptr"), word(row, Row.KIND)
        _refuse((value + (_HEAD - 8)).load("i64").compare("!=", word(row, Row.TYPE)))
        span.store(function.constant("<2 x i64>", 0))
        with function.when(kind.compare("==", int(Kind.BOOL))):
            is_true = value.cast("ptrtoint", "i64").compare("==", word(table, Table.TRUE))
            cursor.value.store(is_true.cast("zext", "i64"))
        with function.when(kind.compare("==", int(Kind.INT))):
            cursor.value.store(function.call(word(table, Table.AS_LONG, "ptr"), value, overflow))
            _refuse(overflow.load("i32").compare("!=", 0))
        with function.when(kind.compare("==", int(Kind.SCALAR))):
            cursor.value.store((value + _HEAD).load("i64"))
        with function.when(kind.compare("==", int(Kind.ARRAY))):
            _unpack_array(value, row, cursor.value, span)
        cursor.value = cursor.value + (word(row, Row.RANK) * 2 + kind.at_most(1)) * 8
    with (
        function.loop(0, count) as one,
        function.when(word(_row(table, one), Row.WRITTEN) > 0),
        function.loop(0, count) as other,
    ):
        a, b = spans + one * 16, spans + other * 16
        _refuse(one.compare("!=", other) & (word(a, 0) < word(b, 1)) & (word(b, 0) < word(a, 1)))
    return words


def _choose_stages(words: Value, state: Value, table: Value, team: Value) -> Value:
    """Return each stage's code and its most tasks, or leave to have something seen to."""
    function, count = words.function, word(table, Table.STAGES)
    chosen, describe = function.emit("ptr", f"alloca i64, {count * 2}"), count.like(DESCRIBE)
    most = Variable(count.like(0))
    with function.loop(0, count) as stage:
        slot, work = Variable(stage * 2), Variable(describe)
        with function.forever() as found:
            code = word(word(table, Table.ADDRESSES, "ptr"), slot.value, "ptr")
            with function.when(code.cast("ptrtoint", "i64").compare("==", 0)):
                function.leave(int(Status.UNCOMPILED) - slot.value)
            (chosen + stage * 16).store(code)
            work.value = function.call(code, words, state, describe, count.like(0))
            function.jump_if(work.value >= 0, found)
            slot.value = slot.value + 1
        tasks = word(state, State.TASKS)
        tasks = (work.value < _MIN_SHARED_WORK).choose(tasks.at_most(1), tasks)
        (chosen + (stage * 16 + 8)).store(tasks)
        most.value = most.value.at_least(tasks)
    with function.when(team.compare("==", IF_SHORT) & (most.value > 1)):
        function.leave(int(Status.LONG))
    return chosen


def launch(architecture: str) -> str:
    """`launch(arguments, table, team)` returns 0, a fault or a `Status`. It needs the GIL."""
    function = Function("ptr", "ptr", "ptr")
    arguments, table, team = function.parameters
    words, state = _unpack(arguments, table), function.alloca("i64", len(State))
    (state + State.CANCEL * 8).store(0)
    (state + State.TABLE * 8).store(table)
    chosen = _choose_stages(words, state, table, team_word := team.cast("ptrtoint", "i64"))
    zero = function.integer(0)
    status, stopped = Variable(zero), function.label()
    (state + State.THREAD * 8).store(function.call(word(table, Table.SAVE, "ptr")))
    with function.loop(0, word(table, Table.STAGES)) as stage:
        code, most = word(chosen, stage * 2, "ptr"), word(chosen, stage * 2 + 1)
        is_shared = (team_word > ALONE) & (most > 1)
        with function.when(~is_shared):
            # Alone too a long stage is several calls, so that it can take up optimised code.
            (state + State.TASKS * 8).store(calls := most.at_most(_TASKS_PER_THREAD))
            with function.loop(0, calls) as task:
                status.value = function.call(code, words, state, task, zero)
                function.jump_if(status.value.compare("!=", 0), stopped)
        with function.when(is_shared):
            tasks = most.at_most(word(team, protocol.SIZE) * _TASKS_PER_THREAD)
            (state + State.TASKS * 8).store(tasks)
            status.value = work_stealing.share(
                team,
                (code, words, state, state),
                tasks,
                architecture,
                lambda: _call_poll(state, zero),
            )
        function.jump_if(status.value.compare("!=", 0), stopped)
    function.start(stopped)
    function.call(word(table, Table.RESTORE, "ptr"), word(state, State.THREAD))
    function.leave(status.value)
    return function.text()


def _call_poll(state: Value, member: Value) -> Value:
    return state.function.call(
        word(word(state, State.TABLE, "ptr"), Table.POLL, "ptr"), state, member
    )


def poll(architecture: str) -> str:
    """`poll(state, member)` returns whether to stop. The caller's thread handles signals in it."""
    function = Function("ptr", "i64")
    state, member = function.parameters
    table, cancel = word(state, State.TABLE, "ptr"), state + State.CANCEL * 8
    with function.when((member | cancel.load("i64", "monotonic")).compare("==", 0)):
        function.call(word(table, Table.RESTORE, "ptr"), word(state, State.THREAD))
        raised = function.call(word(table, Table.SIGNALS, "ptr")).cast("trunc", "i32")
        function.call(word(table, Table.SAVE, "ptr"))
        cancel.store(raised.cast("zext", "i64"), "monotonic")
    function.leave(cancel.load("i64", "monotonic"))
    return function.text()
