"""A sliding window, as one strided slice for each of its taps along each axis."""

from collections.abc import Sequence

import attrs

from opdock_core import Functional
from opdock_graph._bodies._table import Length, Value, at_least, is_zero
from opdock_graph._bodies.layout import bordered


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
    overhang: int = 0


def sweeps_of(
    x: Value,
    kernel_shape: Sequence[int],
    auto_pad: str,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
    ceil_mode: int = 0,
) -> list[Sweep]:
    rank = x.ndim - 2
    pads = pads if pads and auto_pad in ("NOTSET", "") else [0] * 2 * rank
    columns = kernel_shape, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:]
    rounds_up = bool(ceil_mode) and auto_pad != "VALID"
    return [_sweep(auto_pad, rounds_up, *row) for row in zip(x.shape[2:], *columns, strict=True)]


def _sweep(
    auto_pad: str,
    rounds_up: bool,
    size: Length,
    taps: int,
    stride: int,
    dilation: int,
    before: int,
    after: int,
) -> Sweep:
    width = (taps - 1) * dilation + 1
    if auto_pad.startswith("SAME"):
        steps = (size + stride - 1) // stride
        total = at_least((steps - 1) * stride + width - size, 0)
        first = (total + (auto_pad == "SAME_LOWER")) // 2
        return Sweep(taps, stride, dilation, first, total - first, steps)
    overhang = stride - 1 if rounds_up else 0
    steps = (size + before + after + overhang - width) // stride + 1
    if rounds_up:
        # The last window is dropped if it would start in the trailing padding.
        excess = at_least(steps - (size + before + stride - 1) // stride, 0)
        steps = steps - 1 + at_least(1 - excess, 0)
    return Sweep(taps, stride, dilation, before, after, steps, overhang)


def padded(x: Value, axis: int, sweep: Sweep, fill: Value) -> Value:
    return bordered(x, axis, sweep.before, sweep.after + sweep.overhang, fill)


def taps_of(x: Value, axis: int, sweep: Sweep) -> list[Value]:
    """Return what each tap sees of an axis that is already padded."""
    if sweep.taps == sweep.stride == 1 and is_zero(sweep.after):
        return [x]
    starts, span = (tap * sweep.dilation for tap in range(sweep.taps)), sweep.steps * sweep.stride
    return [Functional.Slice(x, [at], [at + span], [axis], [sweep.stride]) for at in starts]
