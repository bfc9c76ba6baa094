"""Fourier transforms, windows and the mel filter bank. A last axis of 2 holds complex numbers."""

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._arguments import normalize_axis, scalar
from opdock_array._numeric import widen
from opdock_array._table import Array, Namespace, kernel
from opdock_core import dtype_from_code


def _numbers(xp: Namespace, x: Array) -> Array:
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ValueError(
            f"the signal has shape {x.shape}: add a last axis of 1 (real) or 2 (real, imaginary)"
        )
    x = widen(x)
    if x.shape[-1] == 2:
        x = xp.ascontiguousarray(x).view(np.result_type(x.dtype, np.complex64))
    return x[..., 0]


def _forward(xp: Namespace, signal: Array, length: int, axis: int, onesided: int) -> Array:
    if onesided and signal.dtype.kind == "c":
        raise ValueError("a complex signal has no one-sided spectrum: set onesided=0")
    return (xp.fft.rfft if onesided else xp.fft.fft)(signal, n=length, axis=axis)


def _pairs(xp: Namespace, z: Array, dtype: np.dtype) -> Array:
    pairs = xp.ascontiguousarray(z).view(z.real.dtype).reshape(*z.shape, 2)
    return pairs.astype(dtype, copy=False)


@kernel("DFT")
def dft(
    xp: Namespace,
    x: Array,
    dft_length: np.ndarray | None = None,
    axis: np.ndarray | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Array:
    signal = _numbers(xp, x)
    along = normalize_axis(-2 if axis is None else scalar("axis", axis), x.ndim)
    if along == signal.ndim:
        raise ValueError("the last axis holds real and imaginary parts: choose an earlier axis")
    size = signal.shape[along]
    default = 2 * (size - 1) if inverse and onesided else size
    length = default if dft_length is None else scalar("dft_length", dft_length)
    if length < 1:
        raise ValueError(f"the transform has length {length}: give a positive dft_length")
    check_allocation(
        xp, [*signal.shape[:along], length, *signal.shape[along + 1 :]], 4 * signal.itemsize
    )
    if not inverse:
        return _pairs(xp, _forward(xp, signal, length, along, onesided), x.dtype)
    if onesided:
        return xp.fft.irfft(signal, n=length, axis=along)[..., None].astype(x.dtype, copy=False)
    return _pairs(xp, xp.fft.ifft(signal, n=length, axis=along), x.dtype)


def _frames(xp: Namespace, signal: Array, length: int, step: int) -> Array:
    """Return [batch, frame, sample]. On the host, that is a view in which frames overlap."""
    batch, size = signal.shape
    if xp is not np or not batch:
        return signal[:, xp.arange(0, size - length + 1, step)[:, None] + xp.arange(length)]
    shape, item = (batch, (size - length) // step + 1, length), signal.itemsize
    strides = size * item, min(step, size) * item, item
    return np.ndarray(shape, signal.dtype, np.ascontiguousarray(signal), 0, strides)


@kernel("STFT")
def stft(
    xp: Namespace,
    x: Array,
    frame_step: np.ndarray,
    window: Array | None = None,
    frame_length: np.ndarray | None = None,
    *,
    onesided: int,
) -> Array:
    # PyTorch exports a real signal as [batch, length], and ONNX Runtime takes that.
    signal = widen(x) if x.ndim == 2 else _numbers(xp, x)
    if signal.ndim != 2:
        raise ValueError(f"the signal has shape {x.shape}: give [batch, length, 1 or 2]")
    size, step = signal.shape[1], scalar("frame_step", frame_step)
    default = size if window is None else window.size
    length = default if frame_length is None else scalar("frame_length", frame_length)
    if window is not None and window.shape != (length,):
        raise ValueError(f"the window has shape {window.shape}, but frames have length {length}")
    if step < 1 or not 1 <= length <= size:
        raise ValueError(
            f"cannot cut frames of {length} every {step} samples from a signal of {size}: "
            "both must be positive, and the signal padded to at least one frame"
        )
    check_allocation(xp, [len(signal), (size - length) // step + 1, length], 4 * signal.itemsize)
    frames = _frames(xp, signal, length, step)
    if window is not None:
        frames = frames * widen(window)
    return _pairs(xp, _forward(xp, frames, length, -1, onesided), x.dtype)


def _cosine_sum(
    xp: Namespace, size: np.ndarray, weights: tuple[float, ...], datatype: int, periodic: int
) -> Array:
    """A window made of cosines of 0, 1, 2 and so on turns over its length."""
    length = scalar("size", size)
    if length < 0:
        raise ValueError(f"size must not be negative, but is {length}")
    check_allocation(np, [length], 56)
    period = length if periodic else length - 1
    # For a period of 0 the formula gives 0 / 0. NumPy, SciPy and PyTorch all take the peak.
    angles = np.arange(length) * (2 * np.pi / period) if period else np.full(length, np.pi)
    values = np.cos(np.outer(angles, range(len(weights)))) @ weights
    return xp.asarray(values.astype(dtype_from_code(datatype)))


@kernel("HannWindow")
def hann_window(xp: Namespace, size: np.ndarray, *, output_datatype: int, periodic: int) -> Array:
    return _cosine_sum(xp, size, (0.5, -0.5), output_datatype, periodic)


@kernel("HammingWindow")
def hamming_window(
    xp: Namespace,
    size: np.ndarray,
    *,
    alpha: float,
    beta: float,
    output_datatype: int,
    periodic: int,
) -> Array:
    return _cosine_sum(xp, size, (alpha, -beta), output_datatype, periodic)


@kernel("BlackmanWindow")
def blackman_window(
    xp: Namespace, size: np.ndarray, *, output_datatype: int, periodic: int
) -> Array:
    return _cosine_sum(xp, size, (0.42, -0.5, 0.08), output_datatype, periodic)


@kernel("MelWeightMatrix")
def mel_weight_matrix(
    xp: Namespace,
    num_mel_bins: np.ndarray,
    dft_length: np.ndarray,
    sample_rate: np.ndarray,
    lower_edge_hertz: np.ndarray,
    upper_edge_hertz: np.ndarray,
    *,
    output_datatype: int,
) -> Array:
    bands, length = scalar("num_mel_bins", num_mel_bins), scalar("dft_length", dft_length)
    rate = scalar("sample_rate", sample_rate)
    low = scalar("lower_edge_hertz", widen(lower_edge_hertz))
    high = scalar("upper_edge_hertz", widen(upper_edge_hertz))
    if bands < 0 or length < 1 or rate < 1:
        raise ValueError(
            f"num_mel_bins ({bands}), dft_length ({length}) and sample_rate ({rate}) "
            "must be positive"
        )
    bins = length // 2 + 1
    if not 0 <= low <= high or (length + 1) * high // rate > bins:
        raise ValueError(
            f"the edges are {low} and {high} Hz: they must rise, from 0 to half the sample rate"
        )
    check_allocation(np, [bins, bands], 40)
    # ONNX's test data fix what its text does not: corners fall on whole bins, and the last one
    # is a step short of the upper edge.
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, endpoint=False)
    hertz = 700 * np.expm1(mels)
    hertz[0] = low
    corners = (length + 1) * hertz // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    at = np.arange(bins)[:, None]
    rising = (at - left) / np.maximum(peak - left, 1)
    falling = (right - at) / np.maximum(right - peak, 1)
    weights = np.where(at == peak, 1, np.where(at < peak, rising, falling).clip(0))
    return xp.asarray(weights.astype(dtype_from_code(output_datatype)))
