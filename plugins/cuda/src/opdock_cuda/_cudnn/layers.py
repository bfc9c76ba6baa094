"""Activations, pooling, softmax and batch norm, through cuDNN's fixed-function calls."""

import sys
from contextlib import ExitStack
from ctypes import byref, c_double, c_float, c_int
from typing import Any

from opdock_cuda._cudnn import enums
from opdock_gpu.dnn import Activation, Api, BatchNorm, Plan, Pooling, Softmax

ACTIVATIONS = {
    "Relu": enums.ACTIVATION_RELU,
    "Elu": enums.ACTIVATION_ELU,
    "Tanh": enums.ACTIVATION_TANH,
    "Sigmoid": enums.ACTIVATION_SIGMOID,
}
POOLINGS = {
    "max": enums.POOLING_MAX,
    "average": enums.POOLING_AVERAGE_COUNT_EXCLUDE_PADDING,
    "average with padding": enums.POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
}


def _tensor(api: Api, owner: ExitStack, dtype: str, shape: tuple[int, ...]) -> Any:
    tensor = api.create("TensorDescriptor", owner)
    sizes, strides = api.array(c_int, shape), api.array(c_int, api.strides(shape))
    api.call("SetTensorNdDescriptor", tensor, enums.DATA_TYPES[dtype], len(shape), sizes, strides)
    return tensor


def _scales(dtype: str) -> tuple[Any, Any]:
    """cuDNN reads them as doubles for float64 tensors, and as floats for all others."""
    scalar = c_double if dtype == "float64" else c_float
    return byref(scalar(1)), byref(scalar(0))


def activation(api: Api, handle: Any, problem: Activation, owner: ExitStack) -> Plan:
    t, (one, zero) = _tensor(api, owner, problem.dtype, problem.x), _scales(problem.dtype)
    function, mode = api.create("ActivationDescriptor", owner), ACTIVATIONS[problem.function]
    # cuDNN's reference calls a Relu's coefficient its upper bound.
    coefficient = sys.float_info.max if problem.function == "Relu" else problem.alpha
    api.call("SetActivationDescriptor", function, mode, enums.PROPAGATE_NAN, coefficient)

    def forward(x: int, y: int, workspace: None) -> None:
        api.call("ActivationForward", handle, function, one, t, x, zero, t, y)

    def backward(y: int, dy: int, dx: int, workspace: None) -> None:
        # These gradients need only the sign of x, so y stands in for it.
        api.call("ActivationBackward", handle, function, one, t, y, t, dy, t, y, zero, t, dx)

    return Plan(backward if problem.gradient else forward)


def pooling(api: Api, handle: Any, problem: Pooling, owner: ExitStack) -> Plan:
    source, target = (_tensor(api, owner, problem.dtype, s) for s in (problem.x, problem.y))
    pool, (one, zero) = api.create("PoolingDescriptor", owner), _scales(problem.dtype)
    geometry = [api.array(c_int, v) for v in (problem.window, problem.pads, problem.strides)]
    mode, rank = POOLINGS[problem.mode], len(problem.window)
    api.call("SetPoolingNdDescriptor", pool, mode, enums.PROPAGATE_NAN, rank, *geometry)

    def run(x: int, y: int, workspace: None) -> None:
        api.call("PoolingForward", handle, pool, one, source, x, zero, target, y)

    return Plan(run)


def softmax(api: Api, handle: Any, problem: Softmax, owner: ExitStack) -> Plan:
    t, (one, zero) = _tensor(api, owner, problem.dtype, problem.x), _scales(problem.dtype)
    algorithm = enums.SOFTMAX_LOG if problem.log else enums.SOFTMAX_ACCURATE
    mode = enums.SOFTMAX_MODE_INSTANCE if problem.x[2] == 1 else enums.SOFTMAX_MODE_CHANNEL

    def run(x: int, y: int, workspace: None) -> None:
        api.call("SoftmaxForward", handle, algorithm, mode, one, t, x, zero, t, y)

    return Plan(run)


def batch_norm(api: Api, handle: Any, problem: BatchNorm, owner: ExitStack) -> Plan:
    t = _tensor(api, owner, problem.dtype, problem.x)
    channels = _tensor(api, owner, problem.parameter_dtype, (1, problem.x[1], 1, 1))
    fixed = handle, enums.BATCHNORM_SPATIAL, *_scales(problem.dtype)

    def run(x: int, scale: int, bias: int, mean: int, var: int, y: int, workspace: None) -> None:
        parameters = channels, scale, bias, mean, var, problem.epsilon
        api.call("BatchNormalizationForwardInference", *fixed, t, x, t, y, *parameters)

    return Plan(run)
