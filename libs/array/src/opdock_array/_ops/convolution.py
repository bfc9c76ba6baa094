"""Convolutions, as matmuls over unfolded windows (im2col)."""

import math
from collections.abc import Sequence

from opdock_array._allocation_check import check_allocation
from opdock_array._numeric import multiplied, widen
from opdock_array._special import sigmoid
from opdock_array._table import Array, Namespace, kernel
from opdock_array._windows import (
    Sweep,
    blocks,
    is_mostly_padding,
    overlaps,
    pad_to_reach,
    plan_sweeps,
    spatial_shape,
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
    if is_mostly_padding(batch * x.shape[1], sweeps):
        return _tap_by_tap(xp, x, w, group, sweeps)

    # As (channel, *taps, batch, *steps), one matmul serves a whole block of the batch.
    windows = xp.moveaxis(window_view(xp, pad_to_reach(xp, x, sweeps), sweeps), 0, x.ndim - 1)
    filters = xp.ascontiguousarray(w).reshape(group, maps // group, depth)

    def matmul(box: tuple[slice, ...]) -> Array:
        part = windows[(..., *box)]
        columns = xp.ascontiguousarray(part).reshape(group, depth, -1)
        return multiplied(filters, columns).reshape(maps, *part.shape[-len(box) :]).swapaxes(0, 1)

    boxes = list(blocks((batch, *steps), group * depth))
    if len(boxes) == 1:
        return xp.ascontiguousarray(matmul(boxes[0]))
    y = xp.empty((batch, maps, *steps), dtype=x.dtype)
    for box in boxes:
        y[(box[0], slice(None), *box[1:])] = matmul(box)
    return y


def _tap_by_tap(xp: Namespace, x: Array, w: Array, group: int, sweeps: Sequence[Sweep]) -> Array:
    """Multiply each tap by only the part of the input that it lies on."""
    batch, (maps, depth) = x.shape[0], w.shape[:2]
    y = xp.zeros((batch, maps, *(sweep.steps for sweep in sweeps)), dtype=x.dtype)
    for tap, steps, seen in overlaps(sweeps):
        filters = xp.ascontiguousarray(w[(..., *tap)]).reshape(group, maps // group, depth)
        part = xp.ascontiguousarray(x[(..., *seen)]).reshape(batch, group, depth, -1)
        target = y[(..., *steps)]
        xp.add(target, multiplied(filters, part).reshape(target.shape), out=target)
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
