"""Fourier transforms, windows and the mel filter bank."""

from typing import Any

from opdock_core import dtype_from_code
from opdock_graph._errors import UnknownError
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._checks import require_rank, scalar
from opdock_graph._shapes.rules._table import Shape, dtype_rule, shape_rule
from opdock_graph._sizes.reasoner import Reasoner, axis_of


@shape_rule("DFT")
def _dft(r: Reasoner, x: Fact, length: Fact | None, axis: Fact | None, **given: Any) -> Shape:
    shape = list(require_rank(x, 2, "the input"))
    real = given["inverse"] and given["onesided"]
    shape[-1] = 1 if real else 2
    try:
        along = axis_of(-2 if axis is None else r.integer(scalar(r, axis)), len(shape))
    except UnknownError:
        return [*(r.unknown() for _ in shape[1:]), shape[-1]]
    if along == len(shape) - 1:
        raise ValueError("the last axis holds real and imaginary parts. Choose an earlier axis.")
    size = scalar(r, length) if length else 2 * (shape[along] - 1) if real else shape[along]
    r.require(size, 1, "the length of the transform must be positive.")
    shape[along] = size // 2 + 1 if given["onesided"] and not real else size
    return shape


@shape_rule("STFT")
def _stft(
    r: Reasoner, x: Fact, step: Fact, window: Fact | None, length: Fact | None, **given: Any
) -> Shape:
    shape = (r.unknown(), r.unknown()) if x.shape is None else require_rank(x, 2, "the signal")
    batch, size = shape[:2]
    frame = size if window is None else (window.shape or [r.unknown()])[0]
    frame = frame if length is None else scalar(r, length)
    hop = scalar(r, step)
    r.require(hop, 1, "frame_step must be positive.")
    r.require(size, frame, "the signal is shorter than a frame.")
    return [batch, (size - frame) // hop + 1, frame // 2 + 1 if given["onesided"] else frame, 2]


@shape_rule("BlackmanWindow HammingWindow HannWindow")
def _window(r: Reasoner, size: Fact, **_: Any) -> Shape:
    length = scalar(r, size)
    r.require(length, 0, "a size cannot be negative.")
    return [length]


@shape_rule("MelWeightMatrix")
def _mel(r: Reasoner, bands: Fact, length: Fact, *rest: Fact, **_: Any) -> Shape:
    return [_window(r, length)[0] // 2 + 1, *_window(r, bands)]


@dtype_rule("BlackmanWindow HammingWindow HannWindow MelWeightMatrix")
def _stated(r: Reasoner, *inputs: Fact, output_datatype: int, **_: Any) -> Any:
    return dtype_from_code(output_datatype)
