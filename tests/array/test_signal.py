import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from one_node import assert_agrees, assert_same, normal, onnx_runtime, run, run_everywhere
from opdock import Functional, OpdockError


def by_definition(x, length, sign=-1):
    """The transform of x[length, ..., 1 or 2] along its first axis, as a matrix product."""
    z = x[:length].astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]
    matrix = np.exp(sign * 2j * np.pi * np.outer(range(length), range(len(z))) / length)
    y = np.tensordot(matrix, z, 1) / (length if sign > 0 else 1)
    return np.stack([y.real, y.imag], axis=-1).astype(x.dtype)


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("length", [1, 5, 7, 12])
@pytest.mark.parametrize("inverse", [0, 1])
def test_the_transform_cuts_or_pads_to_its_length(parts, length, inverse):
    x = normal(parts, 3, 7).T
    y = run_everywhere("DFT", x, length, -3, inverse=inverse)
    assert_same(y, by_definition(x, length, 1 if inverse else -1), 1e-5)


@pytest.mark.parametrize("length", [8, 9])
def test_a_one_sided_spectrum_gives_back_its_signal(length):
    x = normal(2, length, 1)
    spectrum = run_everywhere("DFT", x, onesided=1)
    assert spectrum.shape == (2, 5, 2)
    given = length if length % 2 else None
    assert_same(run_everywhere("DFT", spectrum, given, onesided=1, inverse=1), x, 1e-5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_the_transform_keeps_its_dtype(dtype):
    y = run("DFT", np.ones((4, 1), dtype))
    assert_same(y, np.array([[4, 0], [0, 0], [0, 0], [0, 0]], dtype))


def test_an_empty_batch_has_an_empty_spectrum():
    assert run("DFT", np.zeros((0, 4, 1), np.float32)).shape == (0, 4, 2)


@pytest.mark.parametrize(("parts", "onesided"), [(1, 1), (1, 0), (2, 0)])
def test_frames_are_windowed_and_an_incomplete_one_is_dropped(parts, onesided):
    x, window = normal(2, 20, parts), normal(7)
    y = run_everywhere("STFT", x, 5, window, onesided=onesided)
    frames = np.stack([x[:, start : start + 7] for start in (0, 5, 10)], axis=1) * window[:, None]
    expected = np.moveaxis(by_definition(np.moveaxis(frames, 2, 0), 7), 0, 2)
    assert_same(y, expected[:, :, : 4 if onesided else 7], 1e-5)


def test_a_real_signal_may_lack_its_last_axis_as_pytorch_exports_it():
    assert_agrees("STFT", normal(2, 32), np.int64(4), None, np.int64(8), tolerance=1e-5)


@pytest.mark.parametrize(
    ("op", "inputs", "keywords", "message"),
    [
        ("DFT", (normal(4, 3),), {}, "last axis of 1"),
        ("DFT", (normal(4, 2), None, -1), {}, "earlier axis"),
        ("DFT", (normal(4, 2), 0), {}, "positive dft_length"),
        ("DFT", (normal(4, 2),), {"onesided": 1}, "onesided=0"),
        ("STFT", (normal(1, 4, 1), 0), {}, "must be positive"),
        ("STFT", (normal(1, 4, 1), 1, None, 5), {}, "at least one frame"),
        ("STFT", (normal(1, 8, 1), 1, normal(3), 4), {}, "frames have length 4"),
        ("HannWindow", (-1,), {}, "negative"),
        ("MelWeightMatrix", (4, 16, 8000, 0.0, 9000.0), {}, "half the sample rate"),
    ],
)
def test_mistakes_are_named(op, inputs, keywords, message):
    with pytest.raises(OpdockError, match=message):
        run(op, *inputs, **keywords)


@pytest.mark.parametrize(
    ("op", "peer"), [("HannWindow", np.hanning), ("BlackmanWindow", np.blackman)]
)
@pytest.mark.parametrize("size", [0, 1, 2, 9])
def test_windows_are_numpys(op, peer, size):
    double = TensorProto.DOUBLE
    assert_same(run_everywhere(op, size, periodic=0, output_datatype=double), peer(size), 1e-14)
    assert_same(run(op, size), peer(size + 1)[:-1].astype(np.float32), 1e-7)


def test_the_hamming_window_changed_its_coefficients_at_opset_29():
    assert_same(run("HammingWindow", 11, periodic=0), np.hamming(11).astype(np.float32), 1e-6)
    (expected,) = onnx_runtime("HammingWindow", np.int32(11))
    assert_same(Functional.opset(28).HammingWindow(11, engine="NUMPY"), expected, 1e-6)


@pytest.mark.parametrize(
    ("sizes", "edges"),
    [((80, 400, 16000), (0, 8000)), ((40, 511, 22050), (20, 7600)), ((30, 16, 8000), (90, 3000))],
)
def test_mel_filters_agree_with_onnx_runtime(sizes, edges):
    assert_agrees("MelWeightMatrix", *np.int64(sizes), *np.float32(edges), tolerance=1e-6)
