"""Write small ONNX models in few words."""

import numpy as np
from onnx import helper, numpy_helper


def node(op, inputs, outputs, **attributes):
    """Names are separated by spaces, and "-" is an absent one."""
    domain, _, name = op.rpartition(".")
    inputs, outputs = ([n.replace("-", "") for n in side.split()] for side in (inputs, outputs))
    return helper.make_node(name, inputs, outputs, domain=domain, **attributes)


def model(nodes, inputs, outputs, weights=None, opset=21, acme=1):
    """`inputs` maps a name to the shape of a float32 tensor, or to `(dtype, shape)`."""

    def declare(name, description):
        dtype, shape = description if isinstance(description, tuple) else ("float32", description)
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, code, shape)

    graph = helper.make_graph(
        nodes,
        "small",
        [declare(*item) for item in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs.split()],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in (weights or {}).items()],
    )
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("acme", acme)]
    return helper.make_model(graph, opset_imports=imports)


def ramp(*shape):
    """Distinct float32 values, of both signs."""
    return np.linspace(-2, 2, int(np.prod(shape)), dtype=np.float32).reshape(shape).copy()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def steps(session):
    return [(step.ops, step.engine) for step in session.placement()]


def ops_run(session):
    return sorted(op for step in session.placement() for op in step.ops)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, strict=True)
