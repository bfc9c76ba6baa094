"""Activations, pooling, softmax and batch norm. Enum values are those of miopen.h."""

from contextlib import ExitStack
from ctypes import byref, c_float, c_int
from typing import Any

from opdock_gpu.dnn import Activation, Api, BatchNorm, Plan, Pooling, Softmax
from opdock_kernel.classes import frozen

DATA_TYPES = {"float16": 0, "float32": 1, "bfloat16": 5}
POOLINGS = {"max": 0, "average": 1, "average with padding": 2}
_LOGISTIC, _TANH, _RELU, _ELU = 1, 2, 3, 9
_SOFTMAX_ACCURATE, _SOFTMAX_LOG = 1, 2
_SOFTMAX_INSTANCE, _SOFTMAX_CHANNEL = 0, 1
_BATCH_NORM_SPATIAL = 1
#: MIOpen refuses any other scales.
_ONE, _ZERO = byref(c_float(1)), byref(c_float(0))


@frozen
class Function:
    forward: int
    backward: int
    #: None takes the operator's own.
    alpha: float | None = 0.0
    beta: float = 0.0


ACTIVATIONS = {
    # MIOpen's Relu is x * (x > 0), which makes NaN of -inf. Its Elu with a slope of 0 does not,
    # and with -0 it gives +0 below zero.
    "Relu": Function(_ELU, _RELU, alpha=-0.0),
    "Elu": Function(_ELU, _ELU, alpha=None),
    # It computes beta * tanh(alpha * x).
    "Tanh": Function(_TANH, _TANH, alpha=1.0, beta=1.0),
    "Sigmoid": Function(_LOGISTIC, _LOGISTIC),
}


def tensor(api: Api, owner: ExitStack, dtype: str, shape: tuple[int, ...]) -> Any:
    descriptor = api.create("TensorDescriptor", owner)
    sizes, strides = api.array(c_int, shape), api.array(c_int, api.strides(shape))
    api.call("SetTensorDescriptor", descriptor, DATA_TYPES[dtype], len(shape), sizes, strides)
    return descriptor


def activation(api: Api, handle: Any, problem: Activation, owner: ExitStack) -> Plan:
    t, row = tensor(api, owner, problem.dtype, problem.x), ACTIVATIONS[problem.function]
    function = api.create("ActivationDescriptor", owner)
    mode = row.backward if problem.gradient else row.forward
    alpha = problem.alpha if row.alpha is None else row.alpha
    api.call("SetActivationDescriptor", function, mode, alpha, row.beta, 0.0)

    def forward(x: int, y: int, workspace: None) -> None:
        api.call("ActivationForward", handle, function, _ONE, t, x, _ZERO, t, y)

    def backward(y: int, dy: int, dx: int, workspace: None) -> None:
        # These gradients need only the sign of x, so y stands in for it.
        api.call("ActivationBackward", handle, function, _ONE, t, y, t, dy, t, y, _ZERO, t, dx)

    return Plan(backward if problem.gradient else forward)


def pooling(api: Api, handle: Any, problem: Pooling, owner: ExitStack) -> Plan:
    source, target = (tensor(api, owner, problem.dtype, s) for s in (problem.x, problem.y))
    pool = api.create("PoolingDescriptor", owner)
    geometry = [api.array(c_int, v) for v in (problem.window, problem.pads, problem.strides)]
    api.call("SetNdPoolingDescriptor", pool, POOLINGS[problem.mode], len(problem.window), *geometry)

    def run(x: int, y: int, workspace: None) -> None:
        api.call("PoolingForward", handle, pool, _ONE, source, x, _ZERO, target, y, False, None, 0)

    return Plan(run)


def softmax(api: Api, handle: Any, problem: Softmax, owner: ExitStack) -> Plan:
    t = tensor(api, owner, problem.dtype, problem.x)
    algorithm = _SOFTMAX_LOG if problem.log else _SOFTMAX_ACCURATE
    mode = _SOFTMAX_INSTANCE if problem.x[2] == 1 else _SOFTMAX_CHANNEL

    def run(x: int, y: int, workspace: None) -> None:
        api.call("SoftmaxForward_V2", handle, _ONE, t, x, _ZERO, t, y, algorithm, mode)

    return Plan(run)


def batch_norm(api: Api, handle: Any, problem: BatchNorm, owner: ExitStack) -> Plan:
    t = tensor(api, owner, problem.dtype, problem.x)
    channels = tensor(api, owner, problem.parameter_dtype, (1, problem.x[1], 1, 1))
    fixed = handle, _BATCH_NORM_SPATIAL, _ONE, _ZERO

    def run(x: int, scale: int, bias: int, mean: int, var: int, y: int, workspace: None) -> None:
        parameters = channels, scale, bias, mean, var, problem.epsilon
        api.call("BatchNormalizationForwardInference", *fixed, t, x, t, y, *parameters)

    return Plan(run)
