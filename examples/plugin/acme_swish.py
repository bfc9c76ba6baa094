"""A whole plugin: one operator that runs on any device, and a kernel for the CPU."""

import numpy as np

from opdock_core import CPU, Functional, hookimpl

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
