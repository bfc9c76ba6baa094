"""ConvTranspose and Col2Im, which add overlapping windows into an image."""

import itertools
import math
from collections.abc import Sequence

import attrs

from opdock_array._allocation_check import check_allocation
from opdock_array._numeric import multiplied, widen
from opdock_array._ops.convolution import add_bias, check_filters, check_kernel_shape
from opdock_array._table import Array, Namespace, kernel
from opdock_array._windows import (
    Sweep,
    blocks,
    explicit_pads,
    extent,
    is_mostly_padding,
    overlaps,
    per_axis,
    plan_sweeps,
    spatial_shape,
    split_padding,
    window_view,
)


class _Canvas:
    """An image of zeros to add windows into. It has padding, unless that would be most of it."""

    def __init__(self, xp: Namespace, like: Array, channels: int, sweeps: Sequence[Sweep]) -> None:
        self._xp, self._sweeps = xp, sweeps
        lead = like.shape[0], channels
        is_padded = not is_mostly_padding(math.prod(lead), sweeps)
        shape = (*lead, *(sweep.padded_size if is_padded else sweep.size for sweep in sweeps))
        check_allocation(xp, shape, like.itemsize)
        self.image, self._windows = xp.zeros(shape, dtype=like.dtype), None
        if is_padded:
            self._windows = window_view(xp, self.image, sweeps)
            self.image = self.image[(..., *(slice(s.before, s.before + s.size) for s in sweeps))]

    def add(self, columns: Array, box: Sequence[slice]) -> None:
        """Add (batch, channels, *taps, *steps), which are this box of the batch and the steps."""
        if self._windows is not None:
            _overlap_add(self._xp, self._windows[(box[0], ..., *box[1:])], columns, self._sweeps)
            return
        sweeps = [
            attrs.evolve(s, before=s.before - part.start * s.stride, steps=part.stop - part.start)
            for s, part in zip(self._sweeps, box[1:], strict=True)
        ]
        for tap, steps, seen in overlaps(sweeps):
            target = self.image[(box[0], slice(None), *seen)]
            self._xp.add(target, columns[(..., *tap, *steps)], out=target)


def _overlap_add(xp: Namespace, windows: Array, columns: Array, sweeps: Sequence[Sweep]) -> None:
    """`windows += columns`, in runs of taps short enough that no two name the same element."""
    runs = []
    for sweep in sweeps:
        length = -(-sweep.stride // sweep.dilation) if sweep.steps > 1 else sweep.taps
        runs.append([slice(at, at + length) for at in range(0, sweep.taps, length)])
    for run in itertools.product(*runs):
        where = (slice(None), slice(None), *run)
        target = windows[where]
        xp.add(target, columns[where], out=target)


def _transposed_sweeps(
    sizes: Sequence[int],
    kernel_shape: Sequence[int],
    auto_pad: str,
    dilations: Sequence[int] | None,
    output_padding: Sequence[int] | None,
    output_shape: Sequence[int] | None,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
) -> list[Sweep]:
    """The sweeps of the forward convolution that takes the output back to the input."""
    rank = len(sizes)
    if output_shape and len(output_shape) == rank + 2:
        # Against the operator's text, some exporters include the batch and the channels.
        output_shape = output_shape[2:]
    sweeps = []
    for steps, taps, stride, dilation, extra, size, (before, after) in zip(
        sizes,
        per_axis("the kernel's shape", kernel_shape, rank, 1),
        per_axis("strides", strides, rank, 1),
        per_axis("dilations", dilations, rank, 1),
        per_axis("output_padding", output_padding, rank, 0),
        per_axis("output_shape", output_shape, rank, 0),
        explicit_pads(auto_pad, pads, rank),
        strict=True,
    ):
        full = (steps - 1) * stride + extent(taps, dilation) + extra
        if output_shape or auto_pad.startswith("SAME"):
            size = size if output_shape else steps * stride
            before, after = split_padding(full - size, auto_pad)
        else:
            size = full - before - after
        if size < 0:
            raise ValueError(f"pads remove {before + after} from an axis of {full}; pad less")
        sweeps.append(Sweep(size, taps, stride, dilation, before, after, steps))
    return sweeps


@kernel("ConvTranspose")
def conv_transpose(
    xp: Namespace,
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    auto_pad: str,
    dilations: list[int] | None,
    group: int,
    kernel_shape: list[int] | None,
    output_padding: list[int] | None,
    output_shape: list[int] | None,
    pads: list[int] | None,
    strides: list[int] | None,
) -> Array:
    sizes = spatial_shape(x)
    check_filters(x, w, group, transposed=True)
    check_kernel_shape(w, kernel_shape)
    sweeps = _transposed_sweeps(
        sizes, w.shape[2:], auto_pad, dilations, output_padding, output_shape, pads, strides
    )
    wide = widen(x)
    depth, maps, spread = w.shape[0] // group, w.shape[1] * group, math.prod(w.shape[1:])
    canvas = _Canvas(xp, wide, maps, sweeps)
    filters = xp.ascontiguousarray(widen(w)).reshape(group, depth, spread).swapaxes(1, 2)
    for box in blocks((x.shape[0], *sizes), group * spread):
        part = xp.ascontiguousarray(wide[(box[0], slice(None), *box[1:])])
        count, _, *steps = part.shape
        columns = multiplied(filters, part.reshape(count, group, depth, math.prod(steps)))
        columns = columns.reshape(count, maps, *w.shape[2:], *steps)
        canvas.add(columns, box)
    return xp.ascontiguousarray(add_bias(canvas.image, b)).astype(x.dtype, copy=False)


@kernel("Col2Im")
def col2im(
    xp: Namespace,
    x: Array,
    image_shape: Array,
    block_shape: Array,
    *,
    dilations: list[int] | None,
    pads: list[int] | None,
    strides: list[int] | None,
) -> Array:
    if x.dtype.kind in "OUST":
        raise ValueError("overlapping blocks are summed, which strings cannot be; pass numbers")
    sizes, block = image_shape.ravel().tolist(), block_shape.ravel().tolist()
    sweeps = plan_sweeps(sizes, block, dilations=dilations, pads=pads, strides=strides)
    taps, steps = [sweep.taps for sweep in sweeps], [sweep.steps for sweep in sweeps]
    if x.ndim != 3 or x.shape[1] % math.prod(taps) or x.shape[2] != math.prod(steps):
        raise ValueError(
            f"the input has shape {x.shape}; this image and block need "
            f"(N, C * {math.prod(taps)}, {math.prod(steps)})"
        )
    columns = widen(x).reshape(x.shape[0], x.shape[1] // math.prod(taps), *taps, *steps)
    canvas = _Canvas(xp, columns, columns.shape[1], sweeps)
    canvas.add(columns, [slice(0, size) for size in (x.shape[0], *steps)])
    return canvas.image.astype(x.dtype, copy=False)
