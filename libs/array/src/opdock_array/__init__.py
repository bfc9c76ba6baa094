"""ONNX operators, written once against a NumPy-like namespace."""

from opdock_array._register import register_kernels

__all__ = ["register_kernels"]
