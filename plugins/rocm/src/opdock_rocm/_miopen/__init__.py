"""Engine MIOPEN, on ctypes. It also answers to CUDNN, so that programs for NVIDIA run unchanged."""

from opdock_gpu.dnn import Activation, BatchNorm, Convolution, Library, Pooling, Softmax
from opdock_rocm._miopen import convolution, layers, loading

_FLOATS = ("float16", "float32")


def _deviation(problem: object) -> str | None:
    match problem:
        case Activation(function="Relu", gradient=True):
            return "makes NaN of an infinite dY"
        case Activation(function="Elu", gradient=False):
            return "loses the digits of a small negative X"
        case Softmax(dtype="float16"):
            return "sums in float16"
        case Softmax(log=True):
            return "rounds the log-probability of a near certainty to 0"
    return None


LIBRARY = Library(
    engine="MIOPEN",
    aliases=("CUDNN",),
    load=loading.load,
    planners={
        Activation: layers.activation,
        BatchNorm: layers.batch_norm,
        Convolution: convolution.convolution,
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
    pads_unevenly=False,
    deviation=_deviation,
    pools_finite_values=True,
)
