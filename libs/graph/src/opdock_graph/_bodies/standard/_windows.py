"""A sliding window, as one strided slice for each of its taps along each axis."""

from collections.abc import Sequence

import attrs

from opdock_core import Functional
from opdock_graph._bodies.standard._table import Length, Value, is_zero
from opdock_graph._bodies.standard.layout import bordered
from opdock_graph._shapes.rules.nn import windows_of
from opdock_graph._sizes.opaque import GuardedSize
from opdock_graph._sizes.reasoner import Reasoner


@attrs.frozen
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


def padded(x: Value, axis: int, sweep: Sweep, fill: Value) -> Value:
    return bordered(x, axis, sweep.before, sweep.after + sweep.overhang, fill)


def taps_of(x: Value, axis: int, sweep: Sweep) -> list[Value]:
    """Return what each tap sees of an axis that is already padded."""
    if sweep.taps == sweep.stride == 1 and is_zero(sweep.after):
        return [x]
    starts, span = (tap * sweep.dilation for tap in range(sweep.taps)), sweep.steps * sweep.stride
    return [Functional.Slice(x, [at], [at + span], [axis], [sweep.stride]) for at in starts]
