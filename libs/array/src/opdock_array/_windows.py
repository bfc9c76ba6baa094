"""The geometry of a sliding window, shared by convolution and pooling."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._table import Array, Namespace
from opdock_kernel.classes import frozen

#: How many elements a kernel's largest temporary should hold, where the work can be cut up.
BLOCK_ELEMENTS = 1 << 22
#: Up to this many elements, padding costs less than any way around it.
_SMALL = 1 << 14


@frozen
class Sweep:
    """How a window moves along one spatial axis."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    steps: int

    @property
    def reach(self) -> int:
        """The length that all the windows together cover, from the start of the padding."""
        return (self.steps - 1) * self.stride + extent(self.taps, self.dilation)

    @property
    def padded_size(self) -> int:
        return max(self.reach, self.before + self.size)

    @property
    def busy_steps(self) -> range:
        """The steps whose windows are neither wholly before the input nor wholly after it."""
        return self._meeting(self.stride, self.steps, 0, extent(self.taps, self.dilation))

    def _meeting(self, pitch: int, count: int, offset: int, length: int) -> range:
        """Those of `count` spans, `pitch` apart from `offset` on, that meet the input."""
        first = max(-((offset + length - 1 - self.before) // pitch), 0)
        return range(first, max(min(-((offset - self.before - self.size) // pitch), count), first))

    def taps_within(self, steps: range, low: int, high: int) -> tuple[Any, Any]:
        """For each step, where its first tap from `low` on lies, and how many lie before `high`."""
        fits = max(self.padded_size, self.after, self.stride, self.dilation) < 1 << 61
        numbers = np.arange(len(steps), dtype=np.int64 if fits else object) + steps.start
        starts = numbers * self.stride - self.before
        first, stop = (np.clip(-((starts - n) // self.dilation), 0, self.taps) for n in (low, high))
        return starts + first * self.dilation, stop - first

    def overlaps(self) -> list[tuple[int, slice, slice]]:
        """Each tap that ever lies on the input, with the steps at which it does, and where."""
        found = []
        for tap in self._meeting(self.dilation, self.taps, 0, extent(self.steps, self.stride)):
            if steps := self._meeting(self.stride, self.steps, tap * self.dilation, 1):
                at = steps.start * self.stride + tap * self.dilation - self.before
                stride = self.stride if len(steps) > 1 else 1
                seen = slice(at, at + extent(len(steps), stride), stride)
                found.append((tap, slice(steps.start, steps.stop), seen))
        return found


def extent(taps: int, dilation: int) -> int:
    return (taps - 1) * dilation + 1


def spatial_shape(x: Array) -> tuple[int, ...]:
    if x.ndim < 3:
        raise ValueError(
            f"the input has shape {x.shape}; give it a batch axis, a channel axis "
            "and at least one spatial axis"
        )
    return tuple(x.shape[2:])


def per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> list[int]:
    """Check an attribute that has `count` entries, each `least` unless it says more."""
    if values is None or len(values) == 0:
        return [least] * count
    if len(values) != count or min(values) < least:
        raise ValueError(f"{name} is {list(values)}; give {count} values of at least {least}")
    return list(values)


def explicit_pads(auto_pad: str, pads: Sequence[int] | None, rank: int) -> list[tuple[int, int]]:
    """The padding before and after each axis, which is none unless `auto_pad` is unset."""
    if auto_pad not in ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"auto_pad is {auto_pad!r}; use NOTSET, VALID, SAME_UPPER or SAME_LOWER")
    amounts = per_axis("pads", pads if auto_pad in ("NOTSET", "") else None, 2 * rank, 0)
    return list(zip(amounts[:rank], amounts[rank:], strict=True))


def split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    total = max(total, 0)
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def plan_sweeps(
    sizes: Sequence[int],
    kernel_shape: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
) -> list[Sweep]:
    """Resolve ONNX's window attributes, for an input whose spatial shape is `sizes`."""
    rank = len(sizes)
    sweeps = []
    for size, taps, stride, dilation, (before, after) in zip(
        sizes,
        per_axis("the kernel's shape", kernel_shape, rank, 1),
        per_axis("strides", strides, rank, 1),
        per_axis("dilations", dilations, rank, 1),
        explicit_pads(auto_pad, pads, rank),
        strict=True,
    ):
        width = extent(taps, dilation)
        slack = size + before + after - width
        if auto_pad.startswith("SAME"):
            steps = -(-size // stride)
            before, after = split_padding((steps - 1) * stride + width - size, auto_pad)
        elif ceil_mode and auto_pad != "VALID":
            # Windows that would start in the trailing padding are dropped.
            steps = min(-(-slack // stride) + 1, -(-(size + before) // stride))
        else:
            steps = slack // stride + 1
        if steps < 0:
            raise ValueError(
                f"a window of {width} does not fit an axis of {size + before + after}, padding "
                "included; use a larger input or more padding"
            )
        sweeps.append(Sweep(size, taps, stride, dilation, before, after, steps))
    return sweeps


def is_mostly_padding(images: int, sweeps: Sequence[Sweep]) -> bool:
    """Whether padding so many images would take enough to be worth a slower way without it."""
    padded = math.prod(sweep.padded_size for sweep in sweeps)
    return (
        padded > 4 * math.prod(sweep.size for sweep in sweeps) and max(images, 1) * padded > _SMALL
    )


def overlaps(sweeps: Sequence[Sweep]) -> Iterator[tuple[Any, ...]]:
    """Yield `Sweep.overlaps` of all axes at once: a tap's index, and two tuples of slices."""
    for axes in itertools.product(*(sweep.overlaps() for sweep in sweeps)):
        yield tuple(zip(*axes, strict=True))


def pad_to_reach(xp: Namespace, x: Array, sweeps: Sequence[Sweep], fill: float = 0) -> Array:
    """Pad the trailing axes of `x` until every window lies inside."""
    if all(sweep.before == 0 and sweep.reach <= sweep.size for sweep in sweeps):
        return x
    sizes = [sweep.padded_size for sweep in sweeps]
    check_allocation(xp, [*x.shape[: -len(sweeps)], *sizes], x.itemsize, "the padded input")
    padded = xp.full((*x.shape[: -len(sweeps)], *sizes), fill, dtype=x.dtype)
    padded[(..., *(slice(sweep.before, sweep.before + sweep.size) for sweep in sweeps))] = x
    return padded


def window_view(xp: Namespace, padded: Array, sweeps: Sequence[Sweep]) -> Array:
    """View an array that covers every sweep's reach as (..., *taps, *steps), with no copy."""
    rank = len(sweeps)
    pairs = list(zip(padded.strides[-rank:], sweeps, strict=True))
    shape = (*padded.shape[:-rank], *(s.taps for s in sweeps), *(s.steps for s in sweeps))
    # The distance to a second tap or step that does not exist may overflow, so it is left at 0.
    strides = (
        *padded.strides[:-rank],
        *(pitch * sweep.dilation * (sweep.taps > 1) for pitch, sweep in pairs),
        *(pitch * sweep.stride * (sweep.steps > 1) for pitch, sweep in pairs),
    )
    return xp.lib.stride_tricks.as_strided(padded, shape=shape, strides=strides)


def blocks(shape: Sequence[int], cost: int) -> Iterator[tuple[slice, ...]]:
    """Cut `shape` into boxes that fit the budget, if each position needs `cost` elements."""
    budget = max(BLOCK_ELEMENTS // max(cost, 1), 1)
    cuts = []
    for axis, size in enumerate(shape):
        length = max(budget // max(math.prod(shape[axis + 1 :]), 1), 1)
        cuts.append([slice(at, min(at + length, size)) for at in range(0, size, length)])
    return itertools.product(*cuts)
