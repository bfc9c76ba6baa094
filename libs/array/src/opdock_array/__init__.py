"""ONNX operators, written once against a NumPy-like namespace."""

from opdock_array._bounds import bad_index_flag as bad_index_flag
from opdock_array._bounds import raise_deferred_errors
from opdock_array._bounds import raise_for_bad_indices as raise_for_bad_indices
from opdock_array._bounds import take_deferred_flags as take_deferred_flags
from opdock_array._native import NATIVE_OPERATORS as NATIVE_OPERATORS
from opdock_array._register import has_kernel as has_kernel
from opdock_array._register import register_kernels
from opdock_array._register import register_operator as register_operator
from opdock_array._seeds import seed_unseeded_calls as seed_unseeded_calls

# The others serve opdock's own libraries, and are not stable.
__all__ = ["raise_deferred_errors", "register_kernels"]
