"""ONNX operators, written once against a NumPy-like namespace."""

from opdock_array._bounds import raise_deferred_errors
from opdock_array._register import register_kernels

__all__ = ["raise_deferred_errors", "register_kernels"]
