"""Operators defined by other operators: the standard ones and ONNX Runtime's."""
