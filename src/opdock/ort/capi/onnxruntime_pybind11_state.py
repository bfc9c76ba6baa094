"""opdock's errors, under ONNX Runtime's names."""

from opdock_core import ArgumentError

InvalidArgument = ArgumentError

__all__ = ["InvalidArgument"]
