"""Find cuDNN 9, and bind the functions that we call."""

import ctypes
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from ctypes import c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from opdock_core.planning import signal_error
from opdock_gpu.dnn import Api

_FILE = "libcudnn.so.9"
_REMEDY = (
    "Install it with `pip install nvidia-cudnn-cu13` (nvidia-cudnn-cu12 for CUDA 12), "
    "or set CUDNN_PATH to its folder."
)

_STATUS_FUNCTIONS: dict[str, Sequence[Any]] = {
    "Create": [c_void_p],
    "Destroy": [c_void_p],
    "SetStream": [c_void_p] * 2,
    **{
        f"{verb}{kind}Descriptor": [c_void_p]
        for verb in ("Create", "Destroy")
        for kind in ("Tensor", "Activation", "Pooling")
    },
    "SetTensorNdDescriptor": [c_void_p, c_int, c_int, c_void_p, c_void_p],
    "SetActivationDescriptor": [c_void_p, c_int, c_int, c_double],
    "ActivationForward": [c_void_p] * 8,
    "ActivationBackward": [c_void_p] * 12,
    "SetPoolingNdDescriptor": [c_void_p, c_int, c_int, c_int, c_void_p, c_void_p, c_void_p],
    "PoolingForward": [c_void_p] * 8,
    "SoftmaxForward": [c_void_p, c_int, c_int, *[c_void_p] * 6],
    "BatchNormalizationForwardInference": [c_void_p, c_int, *[c_void_p] * 11, c_double],
    "BackendCreateDescriptor": [c_int, c_void_p],
    "BackendDestroyDescriptor": [c_void_p],
    "BackendSetAttribute": [c_void_p, c_int, c_int, c_int64, c_void_p],
    "BackendGetAttribute": [c_void_p, c_int, c_int, c_int64, c_void_p, c_void_p],
    "BackendFinalize": [c_void_p],
    "BackendExecute": [c_void_p] * 3,
}
SIGNATURES: dict[str, tuple[Any, Sequence[Any]]] = {
    "GetErrorString": (c_char_p, [c_int]),
    "GetLastErrorString": (None, [c_void_p, c_size_t]),
    **{name: (c_int, arguments) for name, arguments in _STATUS_FUNCTIONS.items()},
}


def _paths(complaints: list[str]) -> Iterator[str]:
    """Yield the files to try. The finder loads what it finds, so it runs only in its turn."""
    if root := os.environ.get("CUDNN_PATH"):
        yield from (os.path.join(root, folder, _FILE) for folder in ("lib", "lib64", ""))
    try:
        yield importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cudnn").abs_path
    except (ImportError, OSError, RuntimeError) as error:
        if signal_error():
            raise
        complaints.append(f"; cuda.pathfinder: {str(error).partition(chr(10))[0]}")
    # The finder sees a conda environment only once it is activated.
    yield os.path.join(sys.prefix, "lib", _FILE)


def _explain(api: Api, status: int) -> str:
    details = ctypes.create_string_buffer(1024)
    api.unchecked("GetLastErrorString", details, len(details))
    words: bytes = api.unchecked("GetErrorString", status) + b" " + details.value
    return words.decode(errors="replace").strip()


def load() -> Api:
    complaints: list[str] = []
    try:
        return Api.load(_paths(complaints), "cudnn", SIGNATURES, _explain)
    except OSError as error:
        causes = str(error) + "".join(complaints)
        raise OSError(f"needs cuDNN 9, which did not load ({causes}). {_REMEDY}") from None
