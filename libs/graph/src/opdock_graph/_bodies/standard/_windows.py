"""A sliding window along one axis: a strided slice for each tap, or else a gather.

Slices need the input padded, and a node each. So long windows and wide padding are gathered.
"""

from collections.abc import Sequence

from opdock_core import Functional
from opdock_graph._bodies.standard._table import (
    Length,
    Value,
    at_least,
    at_most,
    is_zero,
    positions,
    reshaped,
)
from opdock_graph._bodies.standard.layout import bordered
from opdock_graph._shapes.rules.nn import windows_of
from opdock_graph._sizes.opaque import GuardedSize
from opdock_graph._sizes.reasoner import Reasoner
from opdock_kernel.classes import frozen

#: The most taps, and the most padding on one side, for which slices serve.
_MAX_SLICED = 16


@frozen
class Sweep:
    """How a window moves along one axis."""

    taps: int
    stride: int
    dilation: int
    before: Length
    after: Length
    steps: Length
    #: How far the last window of `ceil_mode` may reach beyond the padding.
    overhang: int

    @property
    def has_wide_padding(self) -> bool:
        """Whether the padding is too wide to store.

        Padding that depends on the input's size is at most half of a window on each side.
        """
        half = (self.taps - 1) * self.dilation // 2
        sides = (n if isinstance(n, int) else half for n in (self.before, self.after))
        return max(*sides, self.overhang) > _MAX_SLICED

    @property
    def is_long(self) -> bool:
        return self.taps > _MAX_SLICED or self.has_wide_padding

    @property
    def grows(self) -> bool:
        """Whether it can have more steps than the input has elements."""
        padding = self.before + self.after
        return isinstance(padding, int) and padding > (self.taps - 1) * self.dilation


def sweeps_of(
    x: Value,
    kernel_shape: Sequence[int],
    auto_pad: str,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
    ceil_mode: int = 0,
) -> list[Sweep]:
    r = Reasoner()
    sizes, taps = ([GuardedSize.inside(n, r) for n in side] for side in (x.shape[2:], kernel_shape))
    stated = {"dilations": dilations, "kernel_shape": None, "pads": pads, "strides": strides}
    rounds_up = bool(ceil_mode) and auto_pad in ("NOTSET", "")
    return [
        Sweep(
            r.integer(window.taps),
            window.stride,
            window.dilation,
            before=GuardedSize.around(window.before),
            after=GuardedSize.around(window.after),
            steps=GuardedSize.around(window.count),
            overhang=window.stride - 1 if rounds_up else 0,
        )
        for window in windows_of(
            r, sizes, taps, stated | {"auto_pad": auto_pad, "ceil_mode": ceil_mode}
        )
    ]


def taps_of(x: Value, axis: int, sweep: Sweep) -> list[Value]:
    """Return what each tap sees of an axis that is already padded."""
    if sweep.taps == sweep.stride == 1 and is_zero(sweep.after):
        return [x]
    starts, span = (tap * sweep.dilation for tap in range(sweep.taps)), sweep.steps * sweep.stride
    return [Functional.Slice(x, [at], [at + span], [axis], [sweep.stride]) for at in starts]


def seen_by_taps(x: Value, axis: int, sweep: Sweep, fill: Value) -> list[Value]:
    """Return what each tap sees of an axis, with `fill` as its padding."""
    if not sweep.has_wide_padding:
        padded = bordered(x, axis, sweep.before, sweep.after + sweep.overhang, fill)
        return taps_of(padded, axis, sweep)
    size, starts, bordered_once = x.shape[axis], _starts(sweep), bordered(x, axis, 1, 1, fill)
    places = (Functional.Add(starts, tap * sweep.dilation + 1) for tap in range(sweep.taps))
    return [
        Functional.Gather(bordered_once, Functional.Min(Functional.Max(at, 0), size + 1), axis=axis)
        for at in places
    ]


def windows_on_input(x: Value, axis: int, sweep: Sweep, fill: Value) -> Value:
    """Replace an axis by (steps, taps), with no more taps than can lie on the input at once."""
    size, starts = x.shape[axis], reshaped(_starts(sweep), [sweep.steps, 1])
    most = at_least(at_most((size + sweep.dilation - 1) // sweep.dilation, sweep.taps), 1)
    taps = Functional.Add(_taps_before(0, starts, sweep), positions(most))
    at = Functional.Min(Functional.Add(starts, Functional.Mul(taps, sweep.dilation)), size)
    at = Functional.Where(Functional.Less(taps, sweep.taps), at, size)
    return Functional.Gather(bordered(x, axis, 0, 1, fill), at, axis=axis)


def taps_between(low: Length, high: Length, sweep: Sweep) -> Value:
    """Count, for each step, the taps from `low` on and before `high`."""
    starts = _starts(sweep)
    return Functional.Sub(_taps_before(high, starts, sweep), _taps_before(low, starts, sweep))


def _starts(sweep: Sweep) -> Value:
    return Functional.Sub(Functional.Mul(positions(sweep.steps), sweep.stride), sweep.before)


def _taps_before(edge: Length, starts: Value, sweep: Sweep) -> Value:
    slack = Functional.Max(Functional.Sub(edge + sweep.dilation - 1, starts), 0)
    return Functional.Min(Functional.Div(slack, sweep.dilation), sweep.taps)
