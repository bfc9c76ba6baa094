"""ONNX Runtime's own operators, which optimised and quantised models hold, as composites."""

from opdock_core import Registry
from opdock_graph._bodies.microsoft import (
    attention,
    fused,
    grouped_attention,
    normalization,
    quantized,
)

_FAMILIES = (attention, fused, grouped_attention, normalization, quantized)


def register(registry: Registry) -> None:
    """Declare each operator, with its body."""
    for family in _FAMILIES:
        for name, (body, outputs) in family.OPERATORS.items():
            registry.op(name, outputs=outputs)(body)
