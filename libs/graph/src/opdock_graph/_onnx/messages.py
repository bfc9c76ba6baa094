"""ONNX's protobuf classes, without the rest of its package, which takes twice as long to import."""

import functools
import importlib.machinery
import importlib.util
from typing import Any


@functools.cache
def model_class() -> Any:
    """Return `onnx.ModelProto`. Protobuf makes one class for a message, whoever asks for it."""
    package: Any = importlib.util.find_spec("onnx")
    if package is None:
        raise ModuleNotFoundError("No module named 'onnx'", name="onnx")
    spec: Any = importlib.machinery.PathFinder.find_spec(
        "onnx.onnx_ml_pb2", package.submodule_search_locations
    )
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.ModelProto
