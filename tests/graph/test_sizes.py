"""Symbolic sizes, against the same arithmetic on plain integers."""

import itertools
import operator
import random

import pytest

from jit.cases import LEAST, MOST
from jit.comparing import seeds
from opdock_graph._sizes import (
    Symbol,
    divide_exactly,
    evaluator,
    never_negative,
    size_of,
    substitute,
    symbols_in,
)
from opdock_graph._sizes.reasoner import Reasoner

R = Reasoner()
SYMBOLS = [Symbol(), Symbol(), Symbol(signed=True)]
A, B, C = map(size_of, SYMBOLS)
POINTS = list(itertools.product([0, 1, 2, 7], [0, 1, 6], [-5, -1, 0, 3]))
OPERATIONS = [
    *((f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)),
    (R.minimum, min),
    (R.maximum, max),
]


def random_sizes(seed):
    """Return sizes, each with its value at every point; None there if it divides by zero."""
    chance = random.Random(seed)
    made = [(size, [point[i] for point in POINTS]) for i, size in enumerate((A, B, C))] * 2
    made += [(n, [n] * len(POINTS)) for n in (-3, -1, 1, 2, 4)]
    while len(made) < 40:
        (symbolic, plain), (a, left), (b, right) = map(chance.choice, (OPERATIONS, made, made))
        divides = plain in (operator.floordiv, operator.mod)
        values = [
            None if None in (x, y) or (divides and y == 0) else plain(x, y)
            for x, y in zip(left, right, strict=True)
        ]
        if any(value is not None for value in values) and all(abs(v or 0) < 1e9 for v in values):
            made.append((symbolic(a, b), values))
    return made


@pytest.mark.parametrize("seed", seeds(20))
def test_arithmetic_gives_what_integers_give(seed):
    sizes, columns = zip(*random_sizes(seed), strict=True)
    evaluate = evaluator(SYMBOLS, sizes)
    for point, expected in zip(POINTS, zip(*columns, strict=True), strict=True):
        known = dict(zip(SYMBOLS, point, strict=True))
        for size, found, wanted in zip(sizes, evaluate(*point), expected, strict=True):
            assert wanted is None or found == substitute(size, known) == wanted, (size, point)


@pytest.mark.parametrize("seed", seeds(10))
def test_what_the_reasoner_claims_holds_at_every_point(seed):
    for (a, left), (b, right) in itertools.combinations(random_sizes(seed), 2):
        pairs = [pair for pair in zip(left, right, strict=True) if None not in pair]
        for claim, test in ((R.at_least(a, b), operator.ge), (R.equal(a, b), operator.eq)):
            assert claim is None or all(test(*pair) == claim for pair in pairs), (a, b)
        assert (a == b) == (str(a) == str(b))


def test_equal_sizes_have_one_form():
    assert (A + B) * (A - B) == A * A - B * B
    assert (6 * A * B + 3 * A) // (2 * B + 1) == 3 * A
    assert (4 * A + 7) // 2 == 2 * A + 3
    assert R.minimum(A // 2, B) == R.minimum(A // 2, B)
    assert type(A - A) is type(4 * A % 2) is int


def test_division_is_exact_only_where_no_remainder_can_be_left():
    assert divide_exactly(A * A - 1, A + 1) == A - 1
    assert [divide_exactly(A * B + 1, A), divide_exactly(A, 2), divide_exactly(A, 0)] == [None] * 3


def test_only_a_signed_symbol_can_be_negative():
    assert all(map(never_negative, [A * B + 1, A // 2, R.maximum(C, 0)]))
    assert not any(map(never_negative, [C, A - 1, R.minimum(C, A), (A - B) // 2]))


@pytest.mark.parametrize("step", [1, 2, 5, MOST, -1, -3, LEAST])
def test_a_slice_takes_what_the_standard_says(step):
    bounds = [LEAST, -(2**31), -7, -3, -1, 0, 1, 3, 7, MOST]
    for start, end in itertools.product(bounds, bounds):
        evaluate = evaluator(SYMBOLS[:1], R.slice(A, start, end, step))
        for size in range(9):
            # Python differs in one case: backwards from before the start, it takes nothing.
            wanted = range(size)[max(start, -size) if step < 0 else start : end : step]
            for first, count in (evaluate(size), R.slice(size, start, end, step)):
                assert range(first, first + count * step, step) == wanted, (size, start, end)
                assert count == len(wanted)


def test_a_slice_can_have_sizes_for_bounds():
    evaluate = evaluator(SYMBOLS[:2], [*R.slice(A, B, 2 * B, 1), *R.slice(A, -B - 1, MOST, 2)])
    for a, b in itertools.product(range(7), repeat=2):
        one, other = range(a)[b : 2 * b], range(a)[-b - 1 :: 2]
        assert evaluate(a, b) == (one.start, len(one), other.start, len(other))


def test_broadcasting_keeps_the_size_that_is_not_one():
    assert R.broadcast([A, 1, B], [B, 3]) == (A, B, 3)
    (both,) = R.broadcast([A], [B], [A])
    assert R.broadcast([B], [A]) == (both,)
    assert [*map(evaluator(SYMBOLS[:2], [both]), [1, 5, 0], [4, 1, 1])] == [(4,), (5,), (0,)]
    with pytest.raises(ValueError, match=r"\[\?,2\] and \[3\]"):
        R.broadcast([A, 2], [3])


def test_deep_sizes_take_neither_exponential_time_nor_a_deep_stack():
    def trimmed():
        size = A
        for _ in range(1200):
            size = R.slice(size, 1, MOST, 1)[1]
        return size

    size = trimmed()
    assert (size, symbols_in([size]), len(str(size)) < 100) == (trimmed(), SYMBOLS[:1], True)
    assert (
        evaluator(SYMBOLS, [size])(2000, 0, 0) == (substitute(size, {SYMBOLS[0]: 2000}),) == (800,)
    )


def test_a_long_sum_can_be_evaluated():
    parts = [A // divisor for divisor in range(2, 300)]
    assert evaluator(SYMBOLS[:1], [sum(parts)])(999) == (sum(999 // n for n in range(2, 300)),)
