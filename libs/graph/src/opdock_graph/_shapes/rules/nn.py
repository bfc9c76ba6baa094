"""Matmuls, convolution, pooling and norms."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from opdock_core import dtype_from_code
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._checks import (
    listed_sizes,
    quotient,
    ranked,
    require_rank,
    require_shape,
)
from opdock_graph._shapes.rules._table import Several, Shape, dtype_rule, shape_rule
from opdock_graph._shapes.rules.elementwise import require_fits
from opdock_graph._sizes import Dim
from opdock_graph._sizes.reasoner import Reasoner, axis_of
from opdock_kernel.classes import frozen


@shape_rule("MatMul MatMulInteger")
def multiplied(r: Reasoner, a: Fact, b: Fact, *zero_points: Fact | None, **_: Any) -> Shape:
    r.require(min(len(a.dims), len(b.dims)), 1, "a matmul cannot take a scalar.")
    r.same(a.dims[-1], b.dims[-2:][0], "the inner sizes of the matmul")
    columns = b.dims[-1:] if len(b.dims) > 1 else ()
    return [*r.broadcast(a.dims[:-2], b.dims[:-2]), *a.dims[-2:-1], *columns]


@shape_rule("Gemm")
def _gemm(
    r: Reasoner, a: Fact, b: Fact, c: Fact | None, *, transA: int, transB: int, **_: Any
) -> Shape:
    other, columns = ranked(r, b, 2, "B")[:: -1 if transB else 1]
    left = list(require_rank(a, 1, "A"))
    *rows, inner = [*left[:-2], *left[-2:][::-1]] if transA else left
    r.same(inner, other, "the inner sizes of the matmul")
    require_fits(r, [*rows, columns], c, "C")
    return [*rows, columns]


@shape_rule("GroupedMatMul")
def _grouped_matmul(
    r: Reasoner, x: Fact, w: Fact, indices: Fact, bias: Fact | None, *, transB: int, **_: Any
) -> Shape:
    groups, *matrix = ranked(r, w, 3, "the weights")
    inner, columns = matrix[:: -1 if transB else 1]
    rows, slots = ranked(r, indices, 2, "group_indices")
    require_shape(r, x, [rows, inner], "the input")
    require_shape(r, bias, [groups, columns], "the bias")
    return [rows, slots, columns]


@shape_rule("Det")
def _det(r: Reasoner, x: Fact, **_: Any) -> Shape:
    *batch, rows, columns = require_rank(x, 2, "X")
    r.same(rows, columns, "the last two sizes")
    return batch


@frozen
class Window:
    """How a convolution or a pool moves along one axis."""

    taps: Dim
    stride: int
    dilation: int
    #: Padding at the start and the end. For a transposed convolution, what is cut off there.
    before: Dim
    after: Dim
    #: The size of the output.
    count: Dim

    @property
    def span(self) -> Dim:
        return (self.taps - 1) * self.dilation + 1


def _listed(values: Sequence[int] | None, count: int, default: int, name: str) -> Sequence[int]:
    values = values or [default] * count
    if len(values) != count or min(values, default=default) < default:
        raise ValueError(f"{name} must be {count} integers of at least {default}, not {values}.")
    return values


def _stated(r: Reasoner, sizes: Shape, taps: Shape, attributes: dict[str, Any]) -> list[Window]:
    rank = len(sizes)
    r.require(rank, 1, "the input needs a batch axis, a channel axis and a spatial one.")
    r.same(len(taps), rank, "the numbers of spatial axes of the kernel and of the input")
    if attributes["auto_pad"] not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""):
        raise ValueError("auto_pad must be NOTSET, VALID, SAME_UPPER or SAME_LOWER.")
    kernel_shape = attributes["kernel_shape"] or taps
    r.same(len(kernel_shape), rank, "the length of kernel_shape and the number of spatial axes")
    for size, stated in zip(taps, kernel_shape, strict=True):
        r.require(r.same(size, stated, "kernel_shape and the weights"), 1, "the kernel is empty.")
    strides = _listed(attributes["strides"], rank, 1, "strides")
    dilations = _listed(attributes["dilations"], rank, 1, "dilations")
    explicit = attributes["auto_pad"] in ("NOTSET", "")
    pads = _listed(attributes["pads"] if explicit else None, 2 * rank, 0, "pads")
    rows = zip(taps, strides, dilations, pads[:rank], pads[rank:], sizes, strict=True)
    return [Window(*row) for row in rows]


def _shared(window: Window, total: Dim, upper: bool, count: Dim) -> Window:
    before = total // 2 if upper else total - total // 2
    return attrs.evolve(window, before=before, after=total - before, count=count)


def windows_of(r: Reasoner, sizes: Shape, taps: Shape, attributes: dict[str, Any]) -> list[Window]:
    """Resolve the padding and the output size along each spatial axis.

    The reasoner is asked nothing whose answer changes with the remainder of a size by its stride.
    The fuser would make a guard of that, and compile again for most new sizes.
    """
    found, mode = [], attributes["auto_pad"]
    for size, window in zip(sizes, _stated(r, sizes, taps, attributes), strict=True):
        stride = window.stride
        if mode.startswith("SAME"):
            count = (size + stride - 1) // stride
            total = 0 if window.span == 1 else (count - 1) * stride + window.span - size
            total = total if r.at_least(window.span, stride) else Reasoner().maximum(total, 0)
            found.append(_shared(window, total, mode == "SAME_UPPER", count))
            continue
        slack = size + window.before + window.after - window.span
        count = slack // stride + 1
        if attributes.get("ceil_mode") and mode != "VALID":
            # A window that would start in the padding at the end is left out.
            short = r.maximum(window.span - stride - window.after, 0)
            count = (size + window.before - short + stride - 1) // stride
        r.require(count, 0, "the kernel is larger than the padded input.")
        found.append(attrs.evolve(window, count=count))
    return found


def fixed_windows(
    sizes: Sequence[int], taps: Sequence[int], attributes: Mapping[str, Any]
) -> list[Any]:
    """Return `windows_of` sizes that are known, so that every field is an integer."""
    unset = dict.fromkeys(["kernel_shape", "strides", "dilations", "pads"])
    return windows_of(Reasoner(), sizes, taps, {"auto_pad": "NOTSET", **unset, **attributes})


def transposed_windows(
    r: Reasoner, sizes: Shape, taps: Shape, attributes: dict[str, Any]
) -> list[Window]:
    """Resolve what a transposed convolution cuts off each end. A negative amount adds zeros."""
    found, mode = [], attributes["auto_pad"]
    stated = _stated(r, sizes, taps, attributes)
    extras = _listed(attributes["output_padding"], len(sizes), 0, "output_padding")
    wanted = attributes["output_shape"] or []
    # Against the operator's text, some exporters include the batch and the channels.
    wanted = wanted[2:] if len(wanted) == len(sizes) + 2 else wanted
    r.same(len(wanted or sizes), len(sizes), "the lengths of output_shape and of the input's")
    for axis, (size, window, extra) in enumerate(zip(sizes, stated, extras, strict=True)):
        full = (size - 1) * window.stride + window.span + extra
        if wanted or mode.startswith("SAME"):
            count = wanted[axis] if wanted else size * window.stride
            window = _shared(window, r.maximum(full - count, 0), mode == "SAME_UPPER", count)
        else:
            count = full - window.before - window.after
        r.require(count, 0, "the pads are larger than the output.")
        found.append(attrs.evolve(window, after=full - extra - window.before - count, count=count))
    return found


def _check_bias(r: Reasoner, bias: Fact | None, channels: Dim) -> None:
    if bias is not None and bias.shape is not None:
        r.same(len(bias.shape), 1, "the rank of a per-channel input and 1")
        r.same(bias.shape[0], channels, "the length of a per-channel input and the channels")


def _grouped(r: Reasoner, x: Fact, w: Fact, group: int) -> None:
    r.require(min(len(x.dims), len(w.dims)), 3, "the input and the weights need rank 3 or more.")
    r.require(group, 1, "group must be at least 1.")
    r.same(w.dims[0] % group, 0, "the remainder of the weights' first size by group, and 0")


@shape_rule("Conv")
def convolved(r: Reasoner, x: Fact, w: Fact, bias: Fact | None, **attributes: Any) -> Shape:
    _grouped(r, x, w, attributes["group"])
    r.same(x.dims[1], w.dims[1] * attributes["group"], "the channels of the input and the weights")
    _check_bias(r, bias, w.dims[0])
    windows = windows_of(r, x.dims[2:], w.dims[2:], attributes)
    return [x.dims[0], w.dims[0], *(window.count for window in windows)]


@shape_rule("ConvTranspose")
def _conv_transpose(r: Reasoner, x: Fact, w: Fact, bias: Fact | None, **attributes: Any) -> Shape:
    _grouped(r, x, w, attributes["group"])
    r.same(x.dims[1], w.dims[0], "the channels of the input and the weights")
    channels = w.dims[1] * attributes["group"]
    _check_bias(r, bias, channels)
    windows = transposed_windows(r, x.dims[2:], w.dims[2:], attributes)
    return [x.dims[0], channels, *(window.count for window in windows)]


@shape_rule("DeformConv")
def _deform_conv(r: Reasoner, x: Fact, w: Fact, offset: Fact, *rest: Any, **attributes: Any) -> Any:
    return convolved(r, x, w, rest[0], auto_pad="NOTSET", **attributes)


@shape_rule("MaxUnpool")
def _max_unpool(r: Reasoner, x: Fact, indices: Fact, shape: Fact | None, **given: Any) -> Shape:
    require_shape(r, indices, x.dims, "the indices")
    if shape is not None:
        return listed_sizes(r, shape, len(x.dims), "output_shape")
    unset = {"auto_pad": "NOTSET", "dilations": None, "output_padding": None, "output_shape": None}
    windows = transposed_windows(r, x.dims[2:], given["kernel_shape"], given | unset)
    return [*x.dims[:2], *(window.count for window in windows)]


@shape_rule("MaxPool AveragePool LpPool")
def _pool(r: Reasoner, x: Fact, **attributes: Any) -> Shape:
    windows = windows_of(r, x.dims[2:], attributes["kernel_shape"], attributes)
    return [*x.dims[:2], *(window.count for window in windows)]


@shape_rule("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _global_pool(r: Reasoner, x: Fact, **_: Any) -> Shape:
    r.require(len(x.dims), 2, "the input needs a batch axis and a channel axis.")
    return [*x.dims[:2], *[1] * len(x.dims[2:])]


@shape_rule("LayerNormalization RMSNormalization")
def _layer_norm(
    r: Reasoner, x: Fact, *weights: Fact | None, axis: int, stash_type: int, **_: Any
) -> Several:
    if "float" not in (stash := dtype_from_code(stash_type)).name:
        raise ValueError(f"stash_type is {stash_type}, which means {stash}, and no float.")
    axis = axis_of(axis, len(x.dims))
    for weight in weights:
        require_fits(r, x.dims, weight, "the scale or the bias")
    statistics = [*x.dims[:axis], *[1] * len(x.dims[axis:])]
    return Several([x.dims, statistics, statistics])


@dtype_rule("LayerNormalization")
def _stash(r: Reasoner, *inputs: Fact | None, stash_type: int, **_: Any) -> list[Any]:
    return [None, dtype_from_code(stash_type), dtype_from_code(stash_type)]


@shape_rule("BatchNormalization InstanceNormalization")
def _channel_norm(r: Reasoner, x: Fact, *weights: Fact, **_: Any) -> Several:
    channels = x.dims[1] if len(x.dims) > 1 else 1
    for weight in weights:
        _check_bias(r, weight, channels)
    return Several([x.dims, [channels], [channels]])


@shape_rule("GroupNormalization")
def _group_norm(r: Reasoner, x: Fact, *weights: Fact, num_groups: int, **_: Any) -> Shape:
    channels = require_rank(x, 2, "X")[1]
    quotient(r, channels, num_groups, "num_groups")
    for weight in weights:
        _check_bias(r, weight, channels)
    return x.dims


@shape_rule("LRN")
def _lrn(r: Reasoner, x: Fact, *, size: int, **_: Any) -> Shape:
    r.require(size, 1, "size must be at least 1.")
    return require_rank(x, 2, "X")


@shape_rule("MeanVarianceNormalization")
def _mean_variance_norm(r: Reasoner, x: Fact, *, axes: list[int], **_: Any) -> Shape:
    for axis in axes:
        axis_of(axis, len(x.dims))
    return x.dims


@shape_rule("RotaryEmbedding")
def _rotary(r: Reasoner, x: Fact, *tables: Fact | None, num_heads: int | None, **_: Any) -> Shape:
    if len(x.dims) == 3:
        quotient(r, x.dims[2], num_heads, "num_heads")
        return x.dims
    return ranked(r, x, 4, "X")
