"""A whole plugin: one operator that runs on any device, and kernels for the CPU and GPUs."""

import numpy as np

from opdock_core import CPU, CUDA, HIP, Functional, hookimpl

OPDOCK_API = 1


@hookimpl
def opdock_register_ops(registry):
    @registry.op("acme.Swish")
    def swish(x, *, beta: float = 1.0):
        """x * sigmoid(beta * x)"""
        return Functional.Mul(x, Functional.Sigmoid(Functional.Mul(x, beta)))


@hookimpl
def opdock_register_kernels(registry, device_type):
    if device_type == CPU:

        @registry.kernel("acme.Swish", CPU, engine="ACME", dtypes=["float32"])
        def swish(x, *, beta):
            return x / (1 + np.exp(-beta * x))

    elif device_type in (CUDA, HIP):
        # It comes with either GPU plugin, and may be absent without them.
        from opdock_gpu.kernels import launcher

        launch = launcher(SOURCE, "swish")

        @registry.kernel("acme.Swish", device_type, engine="ACME", dtypes=["float32"])
        def swish(x, *, beta, ctx):
            y = ctx.output(0, x.shape, x.dtype)
            launch(ctx, (x.size + 255) // 256, 256, y, x, np.float32(beta), x.size)
            return y


SOURCE = """
extern "C" __global__ void swish(float* y, const float* x, float beta, long long count) {
  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = x[i] / (1.0f + expf(-beta * x[i]));
}
"""
