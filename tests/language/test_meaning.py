"""A kernel computes what its function does as plain Python, with NumPy 2."""

import math
import types

import ml_dtypes
import numpy as np
import pytest

import opdock
from opdock import parallel

DTYPES = [np.bool_, np.uint8, np.int8, np.int32, np.uint64, np.int64, np.float16, np.float32, float]


def agree(kernel, *arguments, rtol=0.0):
    ours, python = ([np.copy(x) if np.ndim(x) else x for x in arguments] for _ in range(2))
    kernel(*ours)
    with np.errstate(all="ignore"):
        kernel.py_func(*python)
    for actual, expected in zip(ours, python, strict=True):
        if np.asarray(actual).dtype == ml_dtypes.bfloat16:
            np.testing.assert_array_equal(actual.astype(float), expected.astype(float))
        elif rtol:
            np.testing.assert_allclose(actual, expected, rtol)
        else:
            np.testing.assert_array_equal(actual, expected)


def edges(dtype):
    if np.dtype(dtype).kind in "iu":
        info = np.iinfo(dtype)
        return np.array(
            [info.min, info.max, 0, 1, 2, 3, 7, 8, 65, -1 * (info.min < 0), -7 * (info.min < 0)],
            dtype,
        )
    return np.array([0.0, -0.0, 1, -1, 2.5, -7.25, 3, 0.1, 300, np.inf, np.nan]).astype(dtype)


@opdock.jit
def arithmetic(a, b, y):
    for i, j in parallel(a.shape[0], b.shape[0]):
        p, q = a[i], b[j]
        y[0, i, j], y[1, i, j], y[2, i, j] = p + q, p * q, p / q
        y[3, i, j], y[4, i, j], y[5, i, j] = p // q, p % q, p * 2 + 1
        y[6, i, j] = int(p < q) + 2 * int(p == q) + 4 * int(p >= -3) + 8 * int(q > 0.5)
        y[7, i, j] = abs(p)


PAIRS = [(np.int8, np.uint8), (np.uint64, np.int64), (np.float16, np.int8), (np.int32, np.float32)]
PAIRS += [(ml_dtypes.bfloat16, ml_dtypes.bfloat16), (np.int32, np.int32), (np.bool_, np.bool_)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(*pair, marks=[] if pair in PAIRS[:2] else pytest.mark.slow)
        for pair in dict.fromkeys([*PAIRS, *zip(DTYPES, DTYPES, strict=True)])
    ],
)
def test_arithmetic_is_numpys(first, second):
    agree(arithmetic, edges(first), edges(second), np.zeros((8, 11, 11)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint64])
def test_bits_and_powers_are_numpys(dtype):
    @opdock.jit
    def bits(a, y):
        for i in range(len(a)):
            for j in range(len(a)):
                p, q = a[i], a[j]
                y[0, i, j], y[1, i, j], y[2, i, j] = p << q, p >> q, (p ^ ~q | 5) & q
                y[3, i, j] = p ** (q & 15) - p**3

    agree(bits, edges(dtype), np.zeros((4, 11, 11), dtype))


def test_ranges_count_as_in_python():
    @opdock.jit
    def ranges(bounds, y):
        for (n,) in parallel(len(bounds)):
            start, stop, step = bounds[n, 0], bounds[n, 1], bounds[n, 2]
            last = -99
            for last in range(start, stop, step):
                y[n, 0] = y[n, 0] * 3 + last
            for i in reversed(range(start, stop, step)):
                y[n, 1] = y[n, 1] * 3 + i // -2 + i % 3
            y[n, 2] = last

    bounds = [(a, b, step) for a in (-5, 0, 4) for b in (-6, 0, 7) for step in (-3, -1, 1, 2)]
    agree(ranges, np.array(bounds), np.zeros((len(bounds), 3), int))


def test_control_flow_and_tuple_assignment_are_pythons():
    @opdock.jit
    def flow(x, y):
        for (n,) in parallel(len(x)):
            a, b, steps = 0, 1, 0
            if x[n] % 7 == 3:
                continue
            while True:
                a, b = b, a + b
                steps += 1
                if a % 2 == 0 and steps < 9:
                    continue
                if a > x[n] or steps > 12:
                    break
            for k in range(5):
                if 0 < n - k < len(x) and x[n - k] > 200:
                    break
            y[n] = (a if k < 4 else -b) + (steps % 2 or k)

    agree(flow, np.arange(37) ** 2 % 311, np.zeros(37, int))


def test_a_python_number_takes_the_dtype_that_it_meets():
    @opdock.jit
    def sums(x, small, scale, y):
        total, count, best = 0.0, 0, -1
        for i in range(len(x)):
            total += x[i] * scale
            count += small[i]
            best = max(best, small[i])
        y[0], y[1], y[2], y[3] = total, count, best, x[-1] + 1e-9

    x = np.linspace(0.1, 1e4, 50, dtype=np.float32)
    for scale in (0.1, np.float64(0.1), 3, True):
        agree(sums, x, np.arange(200, 250, dtype=np.uint8), scale, np.zeros(4))


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-6), (np.float64, 1e-15)])
def test_math_is_computed_in_the_dtype_of_its_argument(dtype, rtol):
    @opdock.jit
    def functions(x, y):
        for (i,) in parallel(x.size):
            v = x[i]
            y[0, i], y[1, i], y[2, i], y[3, i] = math.exp(v), math.log(v), math.sin(v), math.sqrt(v)
            y[4, i], y[5, i], y[6, i] = math.atan2(v, -2), math.erf(v), np.tanh(v)
            y[7, i], y[8, i] = v**1.5, math.floor(-v) + round(v) * 100 + math.isnan(v)

    x, y = np.linspace(0.5, 9.5, 19, dtype=dtype), np.zeros((9, 19))
    agree(functions, x, y, rtol=rtol)
    functions(x, y)
    np.testing.assert_array_equal(y, y.astype(dtype))


@opdock.jit
def first_above(row, limit=0.5):
    for i in range(len(row)):
        if row[i] > limit:
            return i, row[i]
    return -1, 0


def test_functions_take_rows_and_private_arrays_and_return_tuples():
    settings = types.SimpleNamespace(shape=(2, 3), weights=(1.5, -2.0, 4.0))

    @opdock.jit
    def caller(x, bias, y):
        for (n,) in parallel(x.shape[:1]):
            own = np.full(settings.shape, 0.25, x.dtype)
            own[n % 2][n % 3] += x[n, 0]
            at, value = first_above(x[n], limit=0.8)
            y[n] = at + value * settings.weights[n % 3] + first_above(own[1])[0]
            if bias is not None:
                y[n] += bias[()]

    x = np.random.default_rng(0).random((21, 4), np.float32)
    agree(caller, x, None, np.zeros(21, np.float32))
    agree(caller, x, np.array(2.0), np.zeros(21, np.float32))


def test_code_between_parallel_loops_runs_once_and_in_order():
    @opdock.jit
    def staged(x, flag, y, z):
        n = len(x) // 2 if flag else len(x)
        if n == 0:
            return
        table, total = np.zeros(4), 0.0
        for i in range(n):
            total += x[i]
            table[i % 4] += 1
        y[0] += 1
        first = y[0]
        for (i,) in parallel(n):
            y[i] = x[i] / total + table[i % 4] + first
        if y[1] > 0:
            for (i,) in parallel(n):
                z[i] = y[n - 1 - i] * first
        z[-1] = total

    for size, flag in [(0, True), (30, True), (30, False)]:
        agree(staged, np.arange(float(size)), flag, np.ones(size), np.zeros(size))


def test_a_parallel_loop_that_cannot_be_a_stage_says_so_and_is_right():
    @opdock.jit
    def steps(count, y):
        for _ in range(3):
            for (i,) in parallel(len(y)):
                y[i] += i
        for (i,) in parallel(count[0]):
            y[i] *= 2

    with pytest.warns(UserWarning, match="runs on one thread") as caught:
        agree(steps, np.array([3]), np.zeros(5))
    assert len(caught) == 2


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_additions_to_one_element_from_many_iterations_all_count(dtype):
    @opdock.jit
    def histogram(x, counts):
        for (i,) in parallel(len(x)):
            counts[0, x[i]] += 1
            np.add.at(counts, (1, x[i]), 2)
            counts[2, i % 3] -= 1

    x, counts = np.arange(300_000) % 3, np.zeros((3, 3), dtype)
    histogram(x, counts)
    np.testing.assert_array_equal(counts, [[100_000] * 3, [200_000] * 3, [-100_000] * 3])


def test_arrays_may_have_any_strides():
    @opdock.jit
    def add(a, b, y):
        for index in parallel(y.shape):
            y[index] = a[index] + b[index]

    a, whole = np.arange(60.0).reshape(3, 20)[::-1, ::-1], np.zeros((40, 3))
    b, y = np.broadcast_to(np.arange(3.0)[:, None], (3, 20)), whole[::2].T
    add(a, b, y)
    np.testing.assert_array_equal(y, a + b)
    assert not whole[1::2].any()


def test_an_extent_may_be_computed_from_sizes():
    @opdock.jit
    def mark_pairs(y):
        for (pair,) in opdock.parallel((len(y) + 1) // 2):
            y[2 * pair] = 1

    mark_pairs(y := np.zeros(5, np.int32))
    assert y.tolist() == [1, 0, 1, 0, 1]
