"""What convolutions and pools share: an input with a border, and a view of it for each tap."""

import itertools
from collections.abc import Sequence

from opdock_graph._fusion.lazy_tensor import Tensor, channels_last
from opdock_graph._fusion.ops.matmul import with_unit_stride
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._shapes.rules.nn import Window
from opdock_graph._sizes import Dim
from opdock_graph._sizes.reasoner import Reasoner

#: A formula has a term for each tap, so a larger window is left to other means.
MAX_TAPS = 64


def with_border(
    schedule: Schedule,
    x: Tensor,
    windows: Sequence[Window],
    value: Tensor | float,
    more_channels: int = 0,
) -> Tensor:
    """Return `x` stored, padded as far as any window reaches; in NHWC order if that is wanted."""
    amounts: list[tuple[Dim, Dim]] = [(0, 0), (0, more_channels)]
    for size, window in zip(x.shape[2:], windows, strict=True):
        after = schedule.reasoner.maximum(window.after, 0)
        slack = size + window.before + after - window.span
        if window.count != slack // window.stride + 1:
            # This changes with each remainder of the size, so a guard on it would soon fail.
            after = Reasoner().maximum(after, after + (window.count - 1) * window.stride - slack)
        amounts.append((window.before, after))
    is_bare = all(pair == (0, 0) for pair in amounts)
    if not schedule.capabilities.channels_last:
        # With no matmuls to gain from it, moving the channels would only cost two transposes.
        order = schedule.order_of(x)
        return schedule.materialize(x) if is_bare else schedule.padded(x, amounts, value, order)
    if is_bare:
        return with_unit_stride(schedule, x, 1)
    ready = schedule.with_zeros(x, amounts) if value == 0 else None
    return ready or schedule.padded(x, amounts, value, channels_last(len(x.shape)))


def positions(schedule: Schedule, windows: Sequence[Window]) -> list[tuple[int, ...]]:
    """Return the index of each tap, in the order of the weights."""
    return list(itertools.product(*(range(schedule.reasoner.integer(w.taps)) for w in windows)))


def under_tap(padded: Tensor, windows: Sequence[Window], position: Sequence[int]) -> Tensor:
    """Return, for each element of the output, the one of the input that this tap lies on."""
    for axis, (window, index) in enumerate(zip(windows, position, strict=True), 2):
        padded = padded.sliced(axis, index * window.dilation, window.count, window.stride)
    return padded
