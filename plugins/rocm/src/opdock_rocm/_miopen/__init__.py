"""Engine MIOPEN, on ctypes. It also answers to CUDNN, so that programs for NVIDIA run unchanged."""

from opdock_gpu.dnn import Activation, BatchNorm, Convolution, Library, Pooling, Softmax
from opdock_rocm._miopen import convolution, layers, loading

_FLOATS = ("float16", "float32")


def _refusal(problem: object, by_name: bool) -> str | None:
    """These differ from the other engines at values that are not finite, so they must be named."""
    if by_name:
        return None
    match problem:
        case Pooling(mode="max"):
            return "skips NaN in a window, so it runs this only when asked for by name"
        case Activation(function="Relu", gradient=True):
            return "makes NaN of an infinite dY, so it runs this only when asked for by name"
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
    refusal=_refusal,
)
