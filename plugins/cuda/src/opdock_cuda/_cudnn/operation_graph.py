"""A convolution, and any operations that are fused with it, as cuDNN's descriptors."""

from contextlib import ExitStack
from ctypes import c_void_p

from opdock_cuda._cudnn import backend, enums
from opdock_cuda._cudnn.backend import Settings, integers, link
from opdock_gpu.dnn import Api, Convolution, FusedConvolution

_X, _W, _Y, _BIAS, _RESIDUAL, _FIRST_VIRTUAL = range(1, 7)
#: The ids of the tensors, in the order in which a plan takes their addresses.
PLAIN_IDS, FUSED_IDS = (_X, _W, _Y), (_X, _W, _BIAS, _RESIDUAL, _Y)


def operations(api: Api, fused: FusedConvolution, owner: ExitStack) -> list[c_void_p]:
    problem = fused.convolution

    def tensor(unique_id: int, shape: tuple[int, ...]) -> c_void_p:
        is_virtual = unique_id >= _FIRST_VIRTUAL
        dtype = _sums(problem) if is_virtual else enums.DATA_TYPES[problem.dtype]
        settings = {
            enums.ATTR_TENSOR_DATA_TYPE: (enums.TYPE_DATA_TYPE, [dtype]),
            enums.ATTR_TENSOR_DIMENSIONS: integers(*shape),
            enums.ATTR_TENSOR_STRIDES: integers(*api.strides(shape)),
            enums.ATTR_TENSOR_UNIQUE_ID: integers(unique_id),
            enums.ATTR_TENSOR_BYTE_ALIGNMENT: integers(16 if is_virtual else problem.alignment),
            enums.ATTR_TENSOR_IS_VIRTUAL: (enums.TYPE_BOOLEAN, [is_virtual]),
        }
        return backend.build(api, owner, enums.BACKEND_TENSOR_DESCRIPTOR, settings)

    # In the order that cuDNN's precompiled engines know. None stands for the Relu.
    channels = (1, problem.y[1], *[1] * len(problem.strides))
    addends: list[c_void_p | None] = [tensor(_RESIDUAL, problem.y)] if fused.residual else []
    addends += [tensor(_BIAS, channels)] if fused.bias else []
    addends += [None] * fused.relu
    ids = *range(_FIRST_VIRTUAL, _FIRST_VIRTUAL + len(addends)), _Y
    results = [tensor(unique_id, problem.y) for unique_id in ids]

    scalar = enums.TYPE_DOUBLE if problem.dtype == "float64" else enums.TYPE_FLOAT
    # There is no setting for groups: cuDNN divides the channels of x by those of w.
    settings: Settings = {
        enums.ATTR_OPERATION_CONVOLUTION_FORWARD_X: link(tensor(_X, problem.x)),
        enums.ATTR_OPERATION_CONVOLUTION_FORWARD_W: link(tensor(_W, problem.w)),
        enums.ATTR_OPERATION_CONVOLUTION_FORWARD_Y: link(results[0]),
        enums.ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC: link(_window(api, problem, owner)),
        enums.ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA: (scalar, [1.0]),
        enums.ATTR_OPERATION_CONVOLUTION_FORWARD_BETA: (scalar, [0.0]),
    }
    kind = enums.BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR
    steps = zip(results, addends, results[1:], strict=False)
    return [
        backend.build(api, owner, kind, settings),
        *(_pointwise(api, problem, owner, *step) for step in steps),
    ]


def _pointwise(
    api: Api, problem: Convolution, owner: ExitStack, x: c_void_p, b: c_void_p | None, y: c_void_p
) -> c_void_p:
    mode = enums.POINTWISE_RELU_FWD if b is None else enums.POINTWISE_ADD
    settings: Settings = {
        enums.ATTR_POINTWISE_MODE: (enums.TYPE_POINTWISE_MODE, [mode]),
        enums.ATTR_POINTWISE_MATH_PREC: (enums.TYPE_DATA_TYPE, [_sums(problem)]),
        enums.ATTR_POINTWISE_NAN_PROPAGATION: (enums.TYPE_NAN_PROPOGATION, [enums.PROPAGATE_NAN]),
    }
    function = backend.build(api, owner, enums.BACKEND_POINTWISE_DESCRIPTOR, settings)
    settings = {
        enums.ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR: link(function),
        enums.ATTR_OPERATION_POINTWISE_XDESC: link(x),
        **({} if b is None else {enums.ATTR_OPERATION_POINTWISE_BDESC: link(b)}),
        enums.ATTR_OPERATION_POINTWISE_YDESC: link(y),
    }
    return backend.build(api, owner, enums.BACKEND_OPERATION_POINTWISE_DESCRIPTOR, settings)


def _sums(problem: Convolution) -> int:
    return enums.DATA_DOUBLE if problem.dtype == "float64" else enums.DATA_FLOAT


def _window(api: Api, problem: Convolution, owner: ExitStack) -> c_void_p:
    settings = {
        enums.ATTR_CONVOLUTION_COMP_TYPE: (enums.TYPE_DATA_TYPE, [_sums(problem)]),
        enums.ATTR_CONVOLUTION_CONV_MODE: (enums.TYPE_CONVOLUTION_MODE, [enums.CROSS_CORRELATION]),
        enums.ATTR_CONVOLUTION_SPATIAL_DIMS: integers(len(problem.strides)),
        enums.ATTR_CONVOLUTION_PRE_PADDINGS: integers(*problem.before),
        enums.ATTR_CONVOLUTION_POST_PADDINGS: integers(*problem.after),
        enums.ATTR_CONVOLUTION_DILATIONS: integers(*problem.dilations),
        enums.ATTR_CONVOLUTION_FILTER_STRIDES: integers(*problem.strides),
    }
    return backend.build(api, owner, enums.BACKEND_CONVOLUTION_DESCRIPTOR, settings)
