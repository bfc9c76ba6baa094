"""What the CUDA and HIP back ends share. Importing it does not import CuPy."""

from opdock_gpu._array_engine import register_array_kernels

__all__ = ["register_array_kernels"]
