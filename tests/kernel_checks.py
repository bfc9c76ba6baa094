"""Run an operator on NumPy, and hold other layouts and the strict device to the same answer."""

import numpy as np

from opdock import Functional
from opdock_array._bounds import raise_deferred_errors
from opdock_array._numeric import widen
from opdock_simulator._strict_namespace import DTYPES
from standins.strict_device import STRICT, strict_registry


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def assert_same(actual, expected, *, rtol=0.0, atol=0.0):
    """Dtype, shape and values match. NaN equals NaN."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    actual, expected = widen(actual), widen(expected)
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)
    else:
        assert actual.tolist() == expected.tolist()


def _awkward(x):
    """The same values, read-only, in column-major order and with gaps."""
    if not isinstance(x, np.ndarray):
        return x
    spread = np.empty((2, *x.shape), x.dtype, order="F")[0, ...]
    spread[...] = x
    spread.flags.writeable = False
    return spread


def _outputs(result):
    return list(result) if isinstance(result, tuple) else [result]


def on_device(op, inputs, attributes):
    """The emulator puts the real CuPy here."""
    return strict_registry().functional[op](*inputs, device_option=STRICT, **attributes)


def run(op, *inputs, **attributes):
    """The result of engine NUMPY."""
    result = Functional[op](*inputs, engine="NUMPY", **attributes)
    expected = _outputs(result)
    rivals = [_outputs(Functional[op](*map(_awkward, inputs), engine="NUMPY", **attributes))]
    dtypes = {x.dtype for x in (*inputs, *expected) if hasattr(x, "dtype")}
    if dtypes <= DTYPES:
        rivals.append([y.get() for y in _outputs(on_device(op, inputs, attributes))])
        raise_deferred_errors()
    for outputs in rivals:
        for y, wanted in zip(outputs, expected, strict=True):
            # Another layout may add in another order.
            assert_same(y, wanted, rtol=1e-5, atol=1e-6)
    return result
