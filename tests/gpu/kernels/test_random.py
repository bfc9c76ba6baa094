"""The random calls and graphs that the CPU's JIT is held to. Each needs builds of its own."""

import numpy as np
import pytest

from gpu.kernels.checking import check, host_of, run
from jit.cases import samples
from jit.comparing import call, seeds
from jit.random_graphs import RandomGraph
from opdock_core import as_dtype
from opdock_graph import compiling

pytestmark = pytest.mark.toolchains
OPS = sorted(compiling.OPS - {"Gather"})
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


@pytest.mark.parametrize("seed", seeds())
@pytest.mark.parametrize("op", OPS)
def test_each_operator_agrees_with_numpy(gpu, op, seed):
    calls, attributes = samples(op, 2 * seed + (gpu.device_type == "hip"), 3)
    for inputs in calls:
        check(gpu, op, *inputs, **attributes)


@pytest.mark.parametrize("seed", seeds())
@pytest.mark.parametrize("op", OPS)
def test_a_narrow_result_is_the_rounded_float32_one(gpu, op, seed):
    dtype = list(EPSILON)[(seed + (gpu.device_type == "hip")) % 2]
    (inputs,), attributes = samples(op, 100 + seed, 1)
    floats = [x is not None and x.dtype == np.float32 for x in inputs]
    narrow = [x.astype(as_dtype(dtype)) if f else x for x, f in zip(inputs, floats, strict=True)]
    wide = [x.astype(np.float32) if f else x for x, f in zip(narrow, floats, strict=True)]
    kinds, exact = (call(op, given, attributes, "NUMPY") for given in (narrow, wide))
    # Clip's default bounds depend on the dtype.
    exact = kinds if op == "Clip" else exact
    for found, kind, value in zip(run(gpu, op, *narrow, **attributes), kinds, exact, strict=True):
        assert (found.dtype, found.shape) == (kind.dtype, kind.shape)
        with np.errstate(over="ignore"):
            rounded = value.astype(kind.dtype).astype(np.float32)
        np.testing.assert_allclose(found.astype(np.float32), rounded, EPSILON[dtype], atol=5e-5)


@pytest.mark.parametrize("seed", seeds(12))
def test_random_graphs_agree_with_numpy(gpu, seed):
    made = RandomGraph(2 * seed + (gpu.device_type == "hip"), 3)
    if gpu.machine:
        host_of(gpu).backwards = bool(seed % 2)
    made.check(gpu.session(made.graph))
