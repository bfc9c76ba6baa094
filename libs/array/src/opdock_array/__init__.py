"""ONNX operators, written once against a NumPy-like namespace."""

from opdock_array._bounds import raise_deferred_errors
from opdock_array._register import register_kernels
from opdock_array._seeds import seed_unseeded_calls as seed_unseeded_calls

# `seed_unseeded_calls` serves `opdock.ort`, and is not stable.
__all__ = ["raise_deferred_errors", "register_kernels"]
