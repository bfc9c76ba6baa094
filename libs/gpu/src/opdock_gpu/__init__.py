"""What the CUDA and HIP back ends share. Importing it does not import CuPy."""

from opdock_gpu._array_engine import register_array_kernels
from opdock_gpu._device import register_device
from opdock_gpu._probe import Vendor

__all__ = ["Vendor", "register_array_kernels", "register_device"]
