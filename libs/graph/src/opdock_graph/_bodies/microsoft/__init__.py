"""ONNX Runtime's own operators, which optimised and quantised models hold."""

from opdock_core import Registry
from opdock_graph._bodies.microsoft import (
    attention,
    fused,
    grouped_attention,
    normalization,
    quantized,
    without_bodies,
)

_FAMILIES = (attention, fused, grouped_attention, normalization, quantized, without_bodies)


def register(registry: Registry) -> None:
    """Declare each operator, with its body if it has one."""
    for family in _FAMILIES:
        family.OPERATORS.register(registry)
