"""ONNX Runtime's Python interface, served by opdock.

Write `import opdock.ort as onnxruntime`, or call `install()` before importing a library that uses
ONNX Runtime.
"""

import sys as _sys
import warnings as _warnings
from typing import NoReturn as _NoReturn

from opdock.ort import capi
from opdock.ort._options import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions
from opdock.ort._providers import get_available_providers, get_device
from opdock.ort._refusal import not_offered as _not_offered
from opdock.ort._session import InferenceSession

#: The release whose interface this follows, since programs compare it with ONNX Runtime's.
__version__ = "1.32.0"

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "RunOptions",
    "SessionOptions",
    "capi",
    "get_available_providers",
    "get_device",
    "install",
    "set_default_logger_severity",
]


def install() -> None:
    """Make `import onnxruntime` give this module, for the rest of this process."""
    ours = _sys.modules[__name__]
    if _sys.modules.get("onnxruntime") not in (None, ours):
        _warnings.warn(
            "onnxruntime is already imported, and whatever imported it will go on using it. "
            "Call opdock.ort.install() before those imports.",
            stacklevel=2,
        )
    for module in (ours, capi, capi.onnxruntime_pybind11_state):
        _sys.modules["onnxruntime" + module.__name__.removeprefix(__name__)] = module


def set_default_logger_severity(severity: int) -> None:
    """Do nothing: opdock keeps no log."""


def __getattr__(name: str) -> _NoReturn:
    raise _not_offered(name)
