"""The operators that ONNX Runtime has beyond ONNX's, which its tools and old models hold."""

from opdock_core import Registry
from opdock_graph._bodies.microsoft import (
    attention,
    channels_last,
    embeddings,
    experimental,
    fused,
    gates,
    grouped_attention,
    near_standard,
    normalization,
    qlinear,
    quantized,
    without_bodies,
)

_FAMILIES = (
    *(attention, channels_last, embeddings, experimental, fused, gates, grouped_attention),
    *(near_standard, normalization, qlinear, quantized, without_bodies),
)


def register(registry: Registry) -> None:
    """Declare each operator, with its body if it has one."""
    for family in _FAMILIES:
        family.OPERATORS.register(registry)
