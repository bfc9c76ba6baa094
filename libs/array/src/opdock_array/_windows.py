"""The geometry of a sliding window, shared by convolution and pooling."""

import itertools
import math
from collections.abc import Iterator, Sequence

import attrs

from opdock_array._room import check_allocation
from opdock_array._table import Array, Namespace

#: How many elements a kernel's largest temporary should hold, where the work can be cut up.
BLOCK_ELEMENTS = 1 << 22


@attrs.frozen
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


def pad_to_reach(xp: Namespace, x: Array, sweeps: Sequence[Sweep], fill: float = 0) -> Array:
    """Pad the trailing axes of `x` until every window lies inside."""
    if all(sweep.before == 0 and sweep.reach <= sweep.size for sweep in sweeps):
        return x
    sizes = [max(sweep.reach, sweep.before + sweep.size) for sweep in sweeps]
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
    room = max(BLOCK_ELEMENTS // max(cost, 1), 1)
    cuts = []
    for axis, size in enumerate(shape):
        length = max(room // max(math.prod(shape[axis + 1 :]), 1), 1)
        cuts.append([slice(at, min(at + length, size)) for at in range(0, size, length)])
    return itertools.product(*cuts)
