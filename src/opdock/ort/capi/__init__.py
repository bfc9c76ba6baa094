"""The place from which programs import ONNX Runtime's errors."""

from opdock.ort.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
