"""The kernels, one family of operators to a module."""
