"""A kernel touches no memory but its own, says what it cannot do, and can be stopped."""

import math
import signal
import subprocess
import sys

import numpy as np
import pytest

import opdock
from opdock import parallel


@opdock.jit
def take(table, ids, y):
    for (i,) in parallel(ids.shape[0]):
        y[i] = table[ids[i]]


@opdock.jit
def shift(x, by, y):
    for (i,) in parallel(y.shape[0]):
        y[i] = x[i + by]


@pytest.mark.parametrize("count", [3, 100, 300_000])
@pytest.mark.parametrize("bad", [5, -1, 1 << 32, -(1 << 63)])
def test_an_index_out_of_range_names_the_array_and_the_line(count, bad):
    ids, line = np.zeros(count, np.int64), take.py_func.__code__.co_firstlineno + 3
    ids[count * 2 // 3] = bad
    with pytest.raises(
        IndexError, match=rf"array table .*test_safety.py\", line {line}\b"
    ) as error:
        take(np.zeros(5), ids, np.zeros(count))
    assert isinstance(error.value, opdock.KernelError)


@pytest.mark.parametrize("by", [-1, 11, (1 << 63) - 1, -(1 << 63)])
def test_checks_that_left_their_loop_are_made_again_for_each_call(by):
    x, y = np.arange(50.0), np.zeros(40)
    shift(x, 10, y)
    with pytest.raises(IndexError, match="array x"):
        shift(x, by, y)
    shift(x, 3, y)
    np.testing.assert_array_equal(y, x[3:43])


def test_an_index_that_is_never_reached_is_no_fault():
    @opdock.jit
    def until_negative(x, y):
        for (row,) in parallel(x.shape[0]):
            for t in range(1000):
                if x[row, t] < 0:
                    break
                y[row] += x[row, t]

    x, y = np.tile(np.float32([1, 2, -1]), (40, 1)), np.zeros(40, np.float32)
    until_negative(x, y)
    np.testing.assert_array_equal(y, 3)
    shift(np.zeros(0), 5, np.zeros(0))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x[:8],
        lambda x: x[4:12],
        lambda x: x[11:3:-1],
        lambda x: np.broadcast_to(np.zeros(8), 8),
        lambda x: np.lib.stride_tricks.as_strided(np.zeros(1), (8,), (0,)),
    ],
    ids=["the same", "overlapping", "reversed", "read-only", "one element many times"],
)
def test_an_output_that_cannot_be_written_safely_is_refused_before_anything_runs(spoil):
    x = np.arange(16.0)
    shift(x[:8], 0, np.zeros(8))
    with pytest.raises(opdock.ArgumentError, match=r"\by\b"):
        shift(x[:8], 0, spoil(x))
    np.testing.assert_array_equal(x, np.arange(16))


def test_inputs_may_overlap_and_be_read_only():
    ids, y = np.int64([2, 0, 1]), np.zeros(3, np.int64)
    ids.flags.writeable = False
    take(ids, ids, y)
    assert y.tolist() == [1, 2, 0]


def has_a_list(x):
    x[0] = [1, 2][int(x[0])]


def has_a_slice(x):
    x[1:] = 0


def prints(x):
    print(x[0])


def catches(x):
    try:
        x[0] = 1
    except IndexError:
        x[1] = 1


def reduces(x):
    x[0] = np.sum(x)


def allocates(x):
    x[0] = np.zeros(x.shape[0])[0]


@pytest.mark.parametrize("function", [has_a_list, has_a_slice, prints, catches, reduces, allocates])
def test_what_the_language_lacks_is_an_error_with_its_file_and_line(function):
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(opdock.OpdockError, match=rf"test_safety.py\", line {line}\b"):
        opdock.jit(function)(np.zeros(2))


def test_a_variable_cannot_pass_between_parallel_iterations():
    @opdock.jit
    def total(x, y):
        running = 0.0
        for (i,) in parallel(x.shape[0]):
            running += x[i]
        y[0] = running

    with pytest.raises(opdock.OpdockError, match="running"):
        total(np.ones(3), np.zeros(1))


@pytest.mark.parametrize(
    ("a", "b", "kind"), [(1.0, 0, ZeroDivisionError), (math.nan, 1, ValueError)]
)
def test_what_python_raises_for_its_own_numbers_is_raised(a, b, kind):
    @opdock.jit
    def divide(a, b, y):
        y[0] = int(a) // b

    with pytest.raises(kind):
        divide(a, b, np.zeros(1))


ENDLESS = """
import numpy as np, opdock

@opdock.jit
def spin(x):
    for (i,) in opdock.parallel(x.shape[0]):
        while x[i] > 0:
            x[i] = x[i] * 0.5 + 1

spin(np.zeros({count}))
try:
    print("ready", flush=True)
    spin(np.ones({count}))
except KeyboardInterrupt:
    spin(np.zeros({count}))
    print("stopped")
"""


@pytest.mark.parametrize("count", [1, 100_000])
def test_ctrl_c_stops_an_endless_loop_and_the_kernel_can_run_again(tmp_path, count):
    (script := tmp_path / "endless.py").write_text(ENDLESS.format(count=count))
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "stopped\n"
        finally:
            process.kill()
