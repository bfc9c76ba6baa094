"""Engine CUDNN: cuDNN 9, on ctypes."""

from opdock_cuda._cudnn import convolution, layers, loading
from opdock_gpu.dnn import (
    Activation,
    BatchNorm,
    Convolution,
    FusedConvolution,
    Library,
    Pooling,
    Softmax,
)

_FLOATS = ("float16", "float32", "float64")
#: The batch is one dimension of that kernel's grid.
_LARGEST_NORMALIZED_BATCH = 65535


def _refusal(problem: object) -> str | None:
    if isinstance(problem, BatchNorm) and problem.x[0] > _LARGEST_NORMALIZED_BATCH:
        return f"takes a batch of at most {_LARGEST_NORMALIZED_BATCH}"
    return None


def _deviation(problem: object) -> str | None:
    if isinstance(problem, Softmax) and problem.log:
        return "rounds the log-probability of a near certainty to 0"
    return None


LIBRARY = Library(
    engine="CUDNN",
    load=loading.load,
    planners={
        Activation: layers.activation,
        BatchNorm: layers.batch_norm,
        Convolution: convolution.convolution,
        FusedConvolution: convolution.convolution,
        Pooling: layers.pooling,
        Softmax: layers.softmax,
    },
    dtypes={
        Activation: _FLOATS,
        BatchNorm: _FLOATS,
        Convolution: (*_FLOATS, "bfloat16"),
        Pooling: _FLOATS,
        Softmax: _FLOATS,
    },
    pads_unevenly=True,
    refusal=_refusal,
    deviation=_deviation,
    # Some releases start from the lowest finite value.
    pools_finite_values=True,
)
