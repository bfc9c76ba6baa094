"""Pools: formulas with a term for each tap."""

import functools
import math
import operator
from collections.abc import Sequence

import attrs

from opdock_core import Call
from opdock_graph._fusion.lazy_tensor import Tensor, call, constant
from opdock_graph._fusion.ops.table import Site, first_output_only, lowers
from opdock_graph._fusion.ops.windows import MOST_TAPS, positions, under_tap, with_border
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._shapes.rules.nn import Window, windows


def _is_small(call: Call) -> str | None:
    if math.prod(call.attributes["kernel_shape"]) > MOST_TAPS:
        return f"takes windows of up to {MOST_TAPS} elements"
    return first_output_only(call)


def _fold(schedule: Schedule, op: str, x: Tensor, moves: Sequence[Window], border: float) -> Tensor:
    padded = with_border(schedule, x, moves, border)
    taps = [under_tap(padded, moves, tap) for tap in positions(schedule, moves)]
    return schedule.combine(
        lambda *parts: functools.reduce(functools.partial(call, op), parts), *taps
    )


def _moves(site: Site, x: Tensor) -> list[Window]:
    attributes = dict(site.attributes)
    return windows(site.schedule.reasoner, x.shape[2:], attributes["kernel_shape"], attributes)


@lowers("MaxPool", check=_is_small)
def _max_pool(site: Site, x: Tensor) -> Tensor:
    return _fold(site.schedule, "maximum", x, _moves(site, x), -math.inf)


@lowers("AveragePool", check=_is_small)
def _average_pool(site: Site, x: Tensor) -> Tensor:
    schedule, moves = site.schedule, _moves(site, x)
    total = _fold(schedule, "+", x, moves, 0.0)
    counted = list(x.shape[2:])
    if site.attributes["count_include_pad"]:
        counted = [
            size + move.before + move.after for size, move in zip(counted, moves, strict=True)
        ]
        moves = [attrs.evolve(move, before=0, after=0) for move in moves]
    if not site.attributes["ceil_mode"] and all(m.before == m.after == 0 for m in moves):
        return schedule.combine(lambda x: x / math.prod(site.attributes["kernel_shape"]), total)
    # Each window's divisor is the same sum, taken over ones.
    counts = _fold(schedule, "+", Tensor(constant(1), (1, 1, *counted)), moves, 0.0)
    # A window that lies wholly in the padding gives 0.
    counts = schedule.combine(lambda count: call("at_least", count, 1), counts)
    return schedule.combine(operator.truediv, total, counts)
