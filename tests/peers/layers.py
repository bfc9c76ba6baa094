"""Run one neural-network operator on our portable kernels, and on ONNX Runtime."""

import os

import numpy as np
from onnx import helper, numpy_helper

from opdock import Functional
from opdock_simulator import _strict_namespace as strict_namespace
from standins.strict_device import STRICT, strict_registry

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

#: The operators that read boxes on the host.
MAY_WAIT = {"MaxRoiPool", "NonMaxSuppression", "RoiAlign"}


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def integers(rng, low, high, count):
    """A list of values from `low` to `high`, both included."""
    return rng.integers(low, high + 1, count).tolist()


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _awkward(x):
    """The same values, read-only, and with gaps and reversed axes in memory."""
    if x is None or np.ndim(x) == 0:
        return x
    x = np.asarray(x)
    view = np.empty((*x.shape[::-1], 2), x.dtype)[..., 0].T
    view[...] = x
    view.flags.writeable = False
    return view


def _listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def assert_close(got, want, tolerance=2e-5):
    want = np.asarray(want)
    assert got.shape == want.shape
    if got.dtype.kind in "iubO":
        np.testing.assert_array_equal(got, want)
    else:
        wide = np.complex128 if got.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(got.astype(wide), want.astype(wide), tolerance, tolerance)


def run(op, *inputs, **keywords):
    """Call `op` on NumPy, and check that a GPU's namespace gives the same without waiting."""
    result = Functional[op](*map(_awkward, inputs), engine="NUMPY", **keywords)
    if _listed(result)[0].dtype in strict_namespace.DTYPES:
        strict_namespace.waits.clear()
        twins = strict_registry().functional[op](*inputs, device_option=STRICT, **keywords)
        assert op in MAY_WAIT or not strict_namespace.waits
        for twin, ours in zip(_listed(twins), _listed(result), strict=True):
            assert twin.dtype == ours.dtype
            assert_close(twin.get(), ours, 1e-4 if ours.itemsize > 2 else 1e-2)
    return result


def run_peer(op, *inputs, num_outputs=1, opset=22, **attributes):
    names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
    outputs = [f"y{at}" for at in range(num_outputs)]
    feed = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, numpy_helper.from_array(x).data_type, None)
            for name, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def assert_matches_peer(op, *inputs, opset=22, tolerance=2e-5, **keywords):
    ours = _listed(run(op, *inputs, **keywords))
    theirs = run_peer(op, *inputs, opset=opset, **{"num_outputs": len(ours), **keywords})
    for got, want in zip(ours, theirs, strict=True):
        assert got.dtype == want.dtype
        assert_close(got, want, tolerance)


def assert_keeps_precision(op, *inputs, dtype, opset=22, **attributes):
    """With float32 inputs cast to `dtype`, the result has that dtype and is about as close."""
    cast = [x.astype(dtype) if getattr(x, "dtype", None) == np.float32 else x for x in inputs]
    rounded = [
        x if new is x else new.astype(np.float32) for x, new in zip(inputs, cast, strict=True)
    ]
    got = _listed(run(op, *cast, **attributes))[0]
    assert got.dtype == dtype
    tolerance = {"float16": 2**-10, "bfloat16": 2**-7, "float64": 2e-5}[dtype]
    assert_close(got, run_peer(op, *rounded, opset=opset, **attributes)[0], tolerance)
