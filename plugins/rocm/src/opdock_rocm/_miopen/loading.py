"""Load MIOpen, and bind the functions that we call. Signatures follow miopen.h of MIOpen 3.3."""

from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_double, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from opdock_gpu.dnn import Api
from opdock_rocm._installation import MIOPEN, USUAL_ROOT, find_library

_REMEDY = (
    "Install ROCm's package miopen-hip, and set ROCM_PATH to ROCm's folder "
    f"if that is not {USUAL_ROOT}."
)

_STATUS_FUNCTIONS: dict[str, Sequence[Any]] = {
    "GetVersion": [c_void_p] * 3,
    "Create": [c_void_p],
    "Destroy": [c_void_p],
    "SetStream": [c_void_p] * 2,
    **{
        f"{verb}{kind}Descriptor": [c_void_p]
        for verb in ("Create", "Destroy")
        for kind in ("Tensor", "Activation", "Pooling", "Convolution")
    },
    "SetTensorDescriptor": [c_void_p, c_int, c_int, c_void_p, c_void_p],
    "SetActivationDescriptor": [c_void_p, c_int, c_double, c_double, c_double],
    "ActivationForward": [c_void_p] * 8,
    "ActivationBackward": [c_void_p] * 12,
    "SetNdPoolingDescriptor": [c_void_p, c_int, c_int, c_void_p, c_void_p, c_void_p],
    "PoolingForward": [*[c_void_p] * 8, c_bool, c_void_p, c_size_t],
    "SoftmaxForward_V2": [*[c_void_p] * 7, c_int, c_int],
    "BatchNormalizationForwardInference": [c_void_p, c_int, *[c_void_p] * 11, c_double],
    "InitConvolutionNdDescriptor": [c_void_p, c_int, c_void_p, c_void_p, c_void_p, c_int],
    "SetConvolutionGroupCount": [c_void_p, c_int],
    "SetConvolutionAttribute": [c_void_p, c_int, c_int],
    "ConvolutionForwardGetSolutionCount": [c_void_p] * 6,
    "ConvolutionForwardGetSolution": [*[c_void_p] * 5, c_size_t, c_void_p, c_void_p],
    "ConvolutionForwardCompileSolution": [*[c_void_p] * 5, c_uint64],
    "ConvolutionForwardImmediate": [*[c_void_p] * 9, c_size_t, c_uint64],
}
_SIGNATURES: dict[str, tuple[Any, Sequence[Any]]] = {
    "GetErrorString": (c_char_p, [c_int]),
    **{name: (c_int, arguments) for name, arguments in _STATUS_FUNCTIONS.items()},
}


def _paths() -> list[str]:
    return [find_library(MIOPEN) or MIOPEN]


def _explain(api: Api, status: int) -> str:
    name = api.unchecked("GetErrorString", status).decode(errors="replace")
    return f"{name}. MIOpen writes the details to stderr."


def load() -> Api:
    try:
        return Api.load(_paths(), "miopen", _SIGNATURES, _explain)
    except OSError as error:
        raise OSError(f"needs MIOpen, which did not load ({error}). {_REMEDY}") from None
