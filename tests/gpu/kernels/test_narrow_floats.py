import numpy as np
import pytest

from gpu.kernels.checking import normal, on_cpu, run, traced
from opdock import Functional as F
from opdock_core import as_dtype, dtype_code

pytestmark = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
#: The gap between 1 and the next number.
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


def assert_same(found, expected):
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(found.astype(np.float32), expected.astype(np.float32))


def test_every_value_widens_exactly_and_narrows_to_the_nearest_even(gpu, dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(as_dtype(dtype))
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        ties = wide[:-1] / 2 + wide[1:] / 2
        near = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        odd = np.array([0x7FFFFFFF, 0x7F800001, 0x7F7FFFFF, 0x477FF000], np.uint32)
        near = np.concatenate([near, odd.view(np.float32)])
        assert_same(run(gpu, "Cast", every, to=1)[0], wide)
        assert_same(run(gpu, "Cast", near, to=dtype_code(dtype))[0], near.astype(every.dtype))


def test_a_fused_chain_rounds_only_its_casts_and_outputs_as_on_the_cpu(gpu, dtype):
    def chain(x, y):
        z = F.Div(F.Sub(F.Mul(x, y), 0.1), F.Add(F.Abs(y), 1.0))
        joined = F.Concat(F.Transpose(z), F.Clip(F.Transpose(x), -0.5), axis=0)
        return joined, F.Cast(F.Mul(F.Cast(z, to=1), 1.001), to=dtype_code(dtype)), F.Less(z, x)

    inputs = {"x": normal(9, 24, dtype=dtype), "y": normal(24, dtype=dtype)}
    graph = traced(chain, **inputs)
    results = gpu.session(graph, engine="JIT").run(None, inputs)
    for found, expected in zip(results, on_cpu(graph, inputs), strict=True):
        assert_same(found, expected)


def test_sums_and_softmax_are_computed_in_float32(gpu, dtype):
    (total,) = run(gpu, "ReduceSum", np.ones(1 << 15, as_dtype(dtype)))
    assert (total.dtype.name, total.tolist()) == (dtype, [1 << 15])
    x = normal(5, 64, dtype=dtype)
    exact = np.exp(x.astype(np.float64))
    found = run(gpu, "Softmax", x)[0].astype(np.float64)
    np.testing.assert_allclose(found, exact / exact.sum(1, keepdims=True), rtol=EPSILON[dtype])
