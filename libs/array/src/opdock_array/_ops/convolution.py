"""Convolutions, as matrix products over unfolded windows."""

import itertools
import math
from collections.abc import Sequence

from opdock_array._numeric import widen
from opdock_array._room import check_allocation
from opdock_array._special import sigmoid
from opdock_array._table import Array, Namespace, kernel
from opdock_array._windows import (
    Sweep,
    blocks,
    explicit_pads,
    extent,
    pad_to_reach,
    per_axis,
    plan_sweeps,
    spatial_shape,
    split_padding,
    window_view,
)


def check_filters(x: Array, w: Array, group: int, *, transposed: bool = False) -> None:
    if w.ndim != x.ndim:
        raise ValueError(f"X has shape {x.shape} and W {w.shape}; give them the same rank")
    if group < 1 or w.shape[0] % group:
        raise ValueError(f"group is {group}; it must divide the first axis of W, {w.shape[0]}")
    channels = w.shape[0] if transposed else w.shape[1] * group
    if x.shape[1] != channels:
        raise ValueError(
            f"X has {x.shape[1]} channels, but W of shape {w.shape} with group={group} "
            f"needs {channels}"
        )


def check_kernel_shape(w: Array, kernel_shape: Sequence[int] | None) -> None:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ValueError(
            f"kernel_shape is {list(kernel_shape)}, but W has shape {w.shape}; "
            "make them agree, or leave kernel_shape out"
        )


def add_bias(y: Array, bias: Array | None) -> Array:
    """Add one value to each channel of `y`, in place."""
    if bias is not None:
        if bias.shape != (y.shape[1],):
            raise ValueError(f"the bias has shape {bias.shape}; it must be ({y.shape[1]},)")
        y += widen(bias).reshape(y.shape[1], *[1] * (y.ndim - 2))
    return y


def convolve(
    xp: Namespace,
    x: Array,
    w: Array,
    *,
    auto_pad: str,
    dilations: Sequence[int] | None,
    group: int,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
) -> Array:
    """Conv without its bias, as a new array. `x` and `w` share a dtype, which the result keeps."""
    sizes = spatial_shape(x)
    check_filters(x, w, group)
    sweeps = plan_sweeps(
        sizes, w.shape[2:], auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides
    )
    batch, maps, depth = x.shape[0], w.shape[0], math.prod(w.shape[1:])
    steps = [sweep.steps for sweep in sweeps]
    check_allocation(xp, [batch, maps, *steps], x.itemsize)
    if 0 in (batch, maps, depth, *steps):
        return xp.zeros((batch, maps, *steps), dtype=x.dtype)

    # As (channel, *taps, batch, *steps), one product serves a whole block of the batch.
    windows = xp.moveaxis(window_view(xp, pad_to_reach(xp, x, sweeps), sweeps), 0, x.ndim - 1)
    filters = xp.ascontiguousarray(w).reshape(group, maps // group, depth)

    def product(box: tuple[slice, ...]) -> Array:
        part = windows[(..., *box)]
        columns = xp.ascontiguousarray(part).reshape(group, depth, -1)
        return xp.matmul(filters, columns).reshape(maps, *part.shape[-len(box) :]).swapaxes(0, 1)

    boxes = list(blocks((batch, *steps), group * depth))
    if len(boxes) == 1:
        return xp.ascontiguousarray(product(boxes[0]))
    y = xp.empty((batch, maps, *steps), dtype=x.dtype)
    for box in boxes:
        y[(box[0], slice(None), *box[1:])] = product(box)
    return y


@kernel("Conv")
def conv(
    xp: Namespace,
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    auto_pad: str,
    dilations: list[int] | None,
    group: int,
    kernel_shape: list[int] | None,
    pads: list[int] | None,
    strides: list[int] | None,
) -> Array:
    check_kernel_shape(w, kernel_shape)
    y = convolve(
        xp,
        widen(x),
        widen(w),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        pads=pads,
        strides=strides,
    )
    return add_bias(y, b).astype(x.dtype, copy=False)


def _canvas(
    xp: Namespace, like: Array, channels: int, sweeps: Sequence[Sweep]
) -> tuple[Array, Array]:
    """A padded image of zeros to add windows into: its window view, and its unpadded part."""
    sizes = [max(sweep.reach, sweep.before + sweep.size) for sweep in sweeps]
    check_allocation(xp, [like.shape[0], channels, *sizes], like.itemsize)
    padded = xp.zeros((like.shape[0], channels, *sizes), dtype=like.dtype)
    inside = (slice(sweep.before, sweep.before + sweep.size) for sweep in sweeps)
    return window_view(xp, padded, sweeps), padded[(..., *inside)]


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
    windows, y = _canvas(xp, wide, maps, sweeps)
    filters = xp.ascontiguousarray(widen(w)).reshape(group, depth, spread).swapaxes(1, 2)
    for box in blocks((x.shape[0], *sizes), group * spread):
        part = xp.ascontiguousarray(wide[(box[0], slice(None), *box[1:])])
        count, _, *steps = part.shape
        columns = xp.matmul(filters, part.reshape(count, group, depth, math.prod(steps)))
        columns = columns.reshape(count, maps, *w.shape[2:], *steps)
        _overlap_add(xp, windows[(box[0], ..., *box[1:])], columns, sweeps)
    return xp.ascontiguousarray(add_bias(y, b)).astype(x.dtype, copy=False)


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
    windows, y = _canvas(xp, columns, columns.shape[1], sweeps)
    _overlap_add(xp, windows, columns, sweeps)
    return y.astype(x.dtype, copy=False)


@kernel("CausalConvWithState")
def causal_conv_with_state(
    xp: Namespace,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    past_state: Array | None = None,
    *,
    activation: str,
    dilation: int,
) -> tuple[Array, Array]:
    if activation not in ("none", "silu", "swish"):
        raise ValueError(f"activation is {activation!r}; use none, silu or swish")
    if dilation < 1:
        raise ValueError(f"dilation is {dilation}; it must be at least 1")
    if x.ndim != 3 or weight.shape[:-1] != (x.shape[1], 1) or weight.shape[2] < 1:
        raise ValueError(
            f"the input has shape {x.shape} and the weight {weight.shape}; "
            "they must be (B, C, L) and (C, 1, K)"
        )
    batch, channels, length = x.shape
    state_shape = (batch, channels, (weight.shape[2] - 1) * dilation)
    if past_state is None:
        check_allocation(xp, state_shape, x.itemsize, "the state")
        past_state = xp.zeros(state_shape, dtype=x.dtype)
    if past_state.shape != state_shape:
        raise ValueError(f"past_state has shape {past_state.shape}; it must be {state_shape}")
    if x.size == 0:
        return x, past_state
    history = xp.concatenate((past_state, x), axis=2)
    y = convolve(
        xp,
        widen(history),
        widen(weight),
        auto_pad="VALID",
        dilations=[dilation],
        group=channels,
        pads=None,
        strides=None,
    )
    y = add_bias(y, bias)
    if activation != "none":
        y = y * sigmoid(xp, y)
    return y.astype(x.dtype, copy=False), history[:, :, length:]
