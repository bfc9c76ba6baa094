"""The errors, and every other name that ONNX Runtime's native module has."""

import importlib
from typing import Any

from opdock.ort._enums import ArenaExtendStrategy
from opdock.ort._errors import (
    DeviceReset,
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoadCanceled,
    ModelLoaded,
    ModelRequiresCompilation,
    NoModel,
    NoSuchFile,
    NotFound,
    NotImplemented,
    RuntimeException,
)
from opdock.ort._install import real_native_module
from opdock.ort._options import SessionOptions as get_default_session_options
from opdock.ort._refusal import not_offered
from opdock.ort._values import OrtValueVector

__all__ = [
    "ArenaExtendStrategy",
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "OrtValueVector",
    "RuntimeException",
    "get_default_session_options",
]

#: What the real package's tools need of its native code. None of it runs a model.
_FOR_TOOLS = ("quantize_", "pack_", "get_all_op", "schemadef", "opkernel")


def __getattr__(name: str) -> Any:
    top = importlib.import_module("opdock.ort")
    if name in top.__all__:
        return getattr(top, name)
    if name.startswith(_FOR_TOOLS) and (native := real_native_module()) is not None:
        return getattr(native, name)
    raise not_offered(name)
