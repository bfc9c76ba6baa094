"""The emitter of `opdock.jit` kernels for CUDA and HIP."""
