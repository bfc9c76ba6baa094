import numpy as np
import pytest

import opdock
from jit.comparing import session_of
from opdock import Functional as F

RNG = np.random.default_rng(0)


def _exactly(x, w, x_zero, w_zero, group=1):
    """Convolve with a border of 1, in float64."""
    x, w = x - np.float64(x_zero), w - np.float64(w_zero).reshape(-1, 1, 1, 1)
    return F.Conv(x, w, pads=[1] * 4, group=group, engine="NUMPY").astype(np.int64)


def _session(w, x_zero, w_zero, seed, size, group=1):
    graph = opdock.trace(
        lambda x: F.ConvInteger(x, w, x_zero, w_zero, pads=[1] * 4, group=group),
        x=(x_zero.dtype, ["n", w.shape[1] * group, *size]),
    )
    return session_of(graph, seed, engine="JIT")


@pytest.mark.parametrize(
    ("seed", "channels", "size"), [(0, 17, ["h", "w"]), (1, 40, [7, 9]), (2, 16, [13, 12])]
)
def test_winograds_method_is_exact(seed, channels, size):
    w, w_zero = RNG.integers(0, 256, (21, channels, 3, 3), np.uint8), np.arange(21, dtype="u1") * 12
    session = _session(w, np.int8(-101), w_zero, seed, size)
    for shape in [(2, 13, 210), (1, 1, 1)] if "h" in size else [(3, *size)]:
        x = RNG.integers(-128, 128, (shape[0], channels, *shape[1:]), np.int8)
        (y,) = session.run(None, {"x": x})
        np.testing.assert_array_equal(y, _exactly(x, w, -101, w_zero))


@pytest.mark.parametrize("channels", [57, 58, 920])
@pytest.mark.parametrize("zero", [0, 255])
def test_the_largest_sums_survive_the_transforms(channels, zero):
    """57 channels of 255 * 255 * 9 are the most that fit 26 bits, and 917 the most in 30."""
    w = np.full((16, channels, 3, 3), 255, np.uint8)
    w[1, :, 1], w[2, :, :, 1] = 0, 0
    x = np.full((3, channels, 12, 12), 255 - zero, np.uint8)
    x[1, :, 1::2], x[2, :, :, 2::3] = zero, zero
    (y,) = _session(w, np.uint8(zero), np.uint8(0), 1, [12, 12]).run(None, {"x": x})
    np.testing.assert_array_equal(y, _exactly(x, w, zero, 0))


@pytest.mark.parametrize(("seed", "dtype"), [(0, np.uint8), (1, np.int8), (2, np.uint8)])
def test_many_weights_stay_bytes_whatever_their_zero_points(seed, dtype):
    limits = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
    w, w_zero = (RNG.integers(*limits, shape, dtype) for shape in ((38, 261, 3, 3), 38))
    x = RNG.integers(0, 256, (2, 522, 4, 5), np.uint8)
    session = _session(w, np.uint8(9), w_zero, seed, [4, 5], group=2)
    for batch in (x, x[:1]):
        (y,) = session.run(None, {"x": batch})
        np.testing.assert_array_equal(y, _exactly(batch, w, 9, w_zero, group=2))
