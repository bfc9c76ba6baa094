"""The `onnx.backend` interface. Devices are "CPU", "CUDA:0", "HIP:0" and so on."""

from opdock_graph.backend import is_compatible, prepare, run_model, run_node, supports_device

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]
