"""The array and graph libraries each resolve windows, since neither may import the other."""

import random

import pytest

from opdock_array._windows import plan_sweeps
from opdock_graph.compiling import fixed_windows


def draw(rng):
    rank = rng.randint(1, 3)

    def integers(least, most, count=rank):
        return [rng.randint(least, most) for _ in range(count)]

    def attribute(least, most, count=rank):
        wrong = [integers(least - 1, most, count), integers(least, most, count + 1)]
        return rng.choices([integers(least, most, count), None, *wrong], [30, 8, 1, 1])[0]

    modes = ["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER", "SAME"]
    attributes = {
        "auto_pad": rng.choices(modes, [20, 2, 6, 6, 6, 1])[0],
        "ceil_mode": rng.randint(0, 1),
        "strides": attribute(1, 5),
        "dilations": attribute(1, 3),
        "pads": attribute(0, 6, 2 * rank),
    }
    return integers(0, 14), integers(1, 4), attributes


def of_arrays(sizes, taps, attributes):
    sweeps = plan_sweeps(sizes, taps, **attributes)
    return [(s.taps, s.stride, s.dilation, s.before, s.after, s.steps) for s in sweeps]


def of_graphs(sizes, taps, attributes):
    windows = fixed_windows(sizes, taps, attributes)
    return [(w.taps, w.stride, w.dilation, w.before, w.after, w.count) for w in windows]


def outcome(resolve, case):
    try:
        return resolve(*case)
    except ValueError:
        return None


@pytest.mark.parametrize("seed", range(4))
def test_both_libraries_resolve_and_refuse_windows_alike(seed):
    rng = random.Random(seed)
    cases = [draw(rng) for _ in range(1000)]
    expected = [outcome(of_graphs, case) for case in cases]
    for case, windows in zip(cases, expected, strict=True):
        assert outcome(of_arrays, case) == windows, case
    assert 50 < expected.count(None) < 500
