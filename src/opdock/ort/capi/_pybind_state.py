"""The native module, under its other name."""

from opdock.ort.capi.onnxruntime_pybind11_state import *  # noqa: F403
from opdock.ort.capi.onnxruntime_pybind11_state import __getattr__ as __getattr__
