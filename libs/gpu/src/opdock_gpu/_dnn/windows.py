"""ONNX's window attributes, resolved for convolution and pooling."""

from collections.abc import Sequence

import attrs

from opdock_gpu._dnn.operator import Attributes, UnsupportedError, check_ints
from opdock_gpu._dnn.problems import Shape


@attrs.frozen
class Axis:
    """How a window moves along one spatial axis."""

    size: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    steps: int = 1

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the end of the input."""
        return (self.steps - 1) * self.stride + self.extent - self.before - self.size

    @property
    def pads_evenly(self) -> bool:
        """Whether padding both ends by `before`, and rounding down, gives the same windows."""
        return (self.size + 2 * self.before - self.extent) // self.stride + 1 == self.steps


def spatial_axes(shape: Shape, window: Sequence[int], attributes: Attributes) -> list[Axis]:
    """Return two or three axes: the libraries do not all take one, so a line becomes a row."""
    rank, auto_pad = len(shape) - 2, attributes.get("auto_pad") or "NOTSET"
    if not 1 <= rank <= 3:
        raise UnsupportedError("takes one to three spatial axes")
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise UnsupportedError(f"does not know the auto_pad {auto_pad!r}")
    taps = _per_axis("window sizes", window, rank, 1)
    strides = _per_axis("strides", attributes.get("strides"), rank, 1)
    dilations = _per_axis("dilations", attributes.get("dilations"), rank, 1)
    pads = _per_axis("pads", attributes.get("pads") if auto_pad == "NOTSET" else None, 2 * rank, 0)
    rows = zip(shape[2:], taps, strides, dilations, pads[:rank], pads[rank:], strict=True)
    axes = [_stepped(Axis(*row), auto_pad, attributes.get("ceil_mode", 0)) for row in rows]
    check_ints([*strides, *dilations, *(a.size + 2 * max(a.before, a.after) for a in axes)])
    return axes if rank > 1 else [Axis(1), *axes]


def unlifted(shape: Shape, rank: int) -> Shape:
    """Drop the axis that `spatial_axes` adds to a line."""
    return shape[:2] + shape[2 - rank :]


def _per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> Sequence[int]:
    if values and (len(values) != count or min(values) < least):
        raise UnsupportedError(f"needs {count} {name} of at least {least}")
    return values or [least] * count


def _stepped(axis: Axis, auto_pad: str, ceil_mode: int) -> Axis:
    if axis.size == 0:
        raise UnsupportedError("takes no empty spatial axis")
    if auto_pad.startswith("SAME"):
        steps = -(-axis.size // axis.stride)
        total = max((steps - 1) * axis.stride + axis.extent - axis.size, 0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return attrs.evolve(axis, before=before, after=total - before, steps=steps)
    slack = axis.before + axis.size + axis.after - axis.extent
    if slack < 0:
        raise UnsupportedError("needs a window that fits the padded input")
    steps = slack // axis.stride + 1
    if ceil_mode and auto_pad != "VALID":
        steps += slack % axis.stride > 0
        # A window that would start in the trailing padding is dropped.
        steps -= (steps - 1) * axis.stride >= axis.before + axis.size
    return attrs.evolve(axis, steps=steps)
