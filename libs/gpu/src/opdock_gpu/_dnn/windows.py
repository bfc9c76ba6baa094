"""ONNX's window attributes, as the axes that the libraries' convolutions and pools take."""

from collections.abc import Sequence

from opdock_gpu._dnn.operator import Attributes, UnsupportedError, check_ints
from opdock_gpu._dnn.problems import Shape
from opdock_graph.compiling import fixed_windows
from opdock_kernel.classes import frozen


@frozen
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
    sizes, rank = shape[2:], len(shape) - 2
    if not 1 <= rank <= 3:
        raise UnsupportedError("takes one to three spatial axes")
    if 0 in sizes:
        raise UnsupportedError("takes no empty spatial axis")
    try:
        windows = fixed_windows(sizes, window, attributes)
    except ValueError as error:
        raise UnsupportedError(f"needs valid windows, but {error}".removesuffix(".")) from None
    axes = [
        Axis(size, w.taps, w.stride, w.dilation, w.before, w.after, w.count)
        for size, w in zip(sizes, windows, strict=True)
    ]
    if any(a.extent > a.before + a.size + a.after for a in axes):
        raise UnsupportedError("needs a window that fits the padded input")
    check_ints([max(a.stride, a.dilation, a.size + 2 * max(a.before, a.after)) for a in axes])
    return axes if rank > 1 else [Axis(1), *axes]


def unlifted(shape: Shape, rank: int) -> Shape:
    """Drop the axis that `spatial_axes` adds to a line."""
    return shape[:2] + shape[2 - rank :]
