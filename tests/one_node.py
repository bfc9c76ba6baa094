"""Run a single operator on the portable kernels, on the strict device, or on ONNX Runtime."""

import os

import numpy as np
from onnx import helper

import opdock
from standins.strict_device import STRICT, strict_registry

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

OPSETS = {"": 23, "ai.onnx.ml": 3, "com.microsoft": 1}


def run(op, *inputs, **keywords):
    """Inputs are passed read-only, so a kernel that writes to one fails."""
    inputs = [x.view() if isinstance(x, np.ndarray) else x for x in inputs]
    for x in inputs:
        if isinstance(x, np.ndarray):
            x.flags.writeable = False
    return opdock.Functional[op](*inputs, engine="NUMPY", **keywords)


def run_everywhere(op, *inputs, **keywords):
    """Like `run`, but the kernel must also give the same with only what CuPy offers."""
    results = run(op, *inputs, **keywords)
    others = strict_registry().functional[op](*inputs, device_option=STRICT, **keywords)
    for result, other in zip(_several(results), _several(others), strict=True):
        np.testing.assert_array_equal(other.get(), result, strict=True)
    return results


def _several(results):
    return results if isinstance(results, tuple) else (results,)


def session_of(model, options=None):
    if options is None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def model_of(op, *inputs, num_outputs=1, opsets=None, **attributes):
    """Return a model of one node, and its feeds."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    outputs = [f"y{i}" for i in range(num_outputs)]
    domain, _, name = op.rpartition(".")
    graph = helper.make_graph(
        [helper.make_node(name, names, outputs, domain=domain, **attributes)],
        name,
        [
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for key, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(key) for key in outputs],
    )
    imports = [helper.make_opsetid(*item) for item in (OPSETS | (opsets or {})).items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def onnx_runtime(op, *inputs, **keywords):
    model, feeds = model_of(op, *inputs, **keywords)
    return session_of(model).run(None, feeds)


def assert_same(actual, expected, tolerance=0):
    """Dtypes and shapes must be equal; floats may differ by `tolerance`, relative or absolute."""
    expected = np.asarray(expected)
    if tolerance and expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def assert_agrees(op, *inputs, tolerance=0, runner=run_everywhere, opsets=None, **keywords):
    """Check an operator against ONNX Runtime."""
    expected = onnx_runtime(op, *inputs, opsets=opsets, **keywords)
    for pair in zip(_several(runner(op, *inputs, **keywords)), expected, strict=True):
        assert_same(*pair, tolerance)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def codes(dtype, *shape, seed=0):
    """Integers over the whole range of `dtype`."""
    limits, generator = np.iinfo(dtype), np.random.default_rng([seed, *shape])
    return generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def strings(items):
    return np.array(items, object)
