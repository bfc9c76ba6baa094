"""The kernel language: a subset of Python that runs natively where its arrays are."""

from opdock_kernel._jit import JitFunction as JitFunction
from opdock_kernel._jit import jit, parallel

# `JitFunction` serves opdock's own libraries, and is not stable.
__all__ = ["jit", "parallel"]
