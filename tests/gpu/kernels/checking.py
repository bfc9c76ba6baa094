"""Hold engine JIT on a GPU to engine NUMPY on the CPU."""

import numpy as np
import pytest

import opdock
from jit.comparing import assert_close, call
from opdock_core import as_dtype

#: Warps of 32 on both vendors and of 64 on AMD's, and any real card.
each_warp = pytest.mark.parametrize(
    "gpu",
    ["cuda", "hip", "hip-gfx1100"]
    + [pytest.param(f"{name}-card", marks=pytest.mark.gpu) for name in ("cuda", "hip")],
    indirect=True,
)


def normal(*shape, dtype="float32", seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return np.asarray(values, np.float32).astype(as_dtype(dtype))


def host_of(gpu):
    return gpu.stand_ins["kernels"]


def both_orders(gpu):
    """Yield with the stand-in running warps forwards, then backwards. A card has its own order."""
    for backwards in (False, True) if gpu.machine else (None,):
        if gpu.machine:
            host_of(gpu).backwards = backwards
        yield


def run(gpu, op, *inputs, **attributes):
    results = gpu.functional[op](*inputs, device_option=gpu.option, engine="JIT", **attributes)
    return [gpu.to_numpy(y) for y in (results if isinstance(results, tuple) else [results])]


def check(gpu, op, *inputs, **attributes):
    """A sum's error grows with the root of its length, and NumPy's sums too are only float32."""
    scale = max(1.0, inputs[0].size ** 0.5 / 10) if op.startswith(("Reduce", "Global")) else 1.0
    expected = call(op, inputs, attributes, "NUMPY")
    assert_close(run(gpu, op, *inputs, **attributes), expected, scale)


def traced(function, **inputs):
    """Return a graph that is generic in every size."""
    specs = {name: (x.dtype.name, [None] * x.ndim) for name, x in inputs.items()}
    return opdock.trace(function, **specs)


def on_cpu(graph, feeds):
    return opdock.Session(graph, engine="NUMPY").run(None, feeds)


def check_fused(gpu, function, options=None, **inputs):
    graph = traced(function, **inputs)
    session = gpu.session(graph, engine="JIT", engine_options={"JIT": options or {}})
    expected = on_cpu(graph, inputs)
    for _ in both_orders(gpu):
        assert_close(session.run(None, inputs), expected)
    return session
