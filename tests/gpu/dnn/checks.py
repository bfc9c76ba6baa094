"""Run a call on the vendor's library, and hold it to the CPU's answer."""

import ml_dtypes
import numpy as np

import opdock

ENGINES = {"cuda": "CUDNN", "hip": "MIOPEN"}
PREFIXES = {"cuda": "cudnn", "hip": "miopen"}


def on_library(gpu, op, *inputs, **attributes):
    """The engine is named CUDNN on both vendors."""
    y = gpu.functional[op](*inputs, device_option=gpu.option, engine="CUDNN", **attributes)
    return gpu.to_numpy(y)


def on_cpu(op, *inputs, **attributes):
    """In float64, so that the reference adds no rounding of its own."""
    wide = [np.asarray(x).astype(np.float64) for x in inputs]
    return opdock.Functional[op](*wide, engine="NUMPY", **attributes)


def assert_close(actual, expected, dtype):
    """Allow four roundings, at the scale of the largest result, since sums cancel."""
    assert actual.dtype == dtype and actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1.0)
    bound = 4 * float(ml_dtypes.finfo(dtype).eps) * scale
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=0, atol=bound)


def check(gpu, op, *inputs, **attributes):
    actual = on_library(gpu, op, *inputs, **attributes)
    assert_close(actual, on_cpu(op, *inputs, **attributes), inputs[0].dtype)


def explain(gpu, op, *inputs, **keywords):
    return gpu.registry.explain(op, *inputs, device_option=gpu.option, **keywords)


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def random_window(rng, *, dilated):
    """Return spatial sizes, a window that fits them, and its attributes."""
    rank = int(rng.integers(1, 4))
    taps, strides = rng.integers(1, 4, (2, rank))
    dilations = rng.integers(1, 3 if dilated else 2, rank)
    attributes = {"strides": strides.tolist(), "dilations": dilations.tolist()}
    match rng.integers(4):
        case 0:
            attributes["auto_pad"] = str(rng.choice(["VALID", "SAME_UPPER", "SAME_LOWER"]))
        case 1:
            attributes["pads"] = rng.integers(0, 3, 2 * rank).tolist()
        case _:
            attributes["pads"] = rng.integers(0, taps).tolist() * 2
    sizes = (taps - 1) * dilations + rng.integers(1, 6, rank)
    return sizes.tolist(), taps.tolist(), attributes
