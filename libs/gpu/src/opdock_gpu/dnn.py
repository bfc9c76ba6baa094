"""The operators that run on a vendor's DNN library.

A plugin describes its library in a `Library`, with a function for each type of problem that turns
one into a `Plan`, and passes that to `register`.
"""

from opdock_gpu._dnn.library import Api, Library, Plan
from opdock_gpu._dnn.problems import (
    Activation,
    BatchNorm,
    Convolution,
    FusedConvolution,
    Pooling,
    Softmax,
)
from opdock_gpu._dnn.registration import register

__all__ = [
    "Activation",
    "Api",
    "BatchNorm",
    "Convolution",
    "FusedConvolution",
    "Library",
    "Plan",
    "Pooling",
    "Softmax",
    "register",
]
