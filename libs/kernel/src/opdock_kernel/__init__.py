"""The kernel language: a subset of Python that runs natively where its arrays are."""

from opdock_kernel._jit import JitFunction as JitFunction
from opdock_kernel._jit import jit, parallel
from opdock_kernel._library_launches import LIBRARY_LAUNCHES as LIBRARY_LAUNCHES

# The others serve opdock's own libraries, and are not stable.
__all__ = ["jit", "parallel"]
