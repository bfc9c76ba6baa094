"""Bodies for standard operators to which ONNX gives none, so that few kernels run whole models.

With ONNX's own bodies they all lead down to `PRIMITIVES`, and none leads back to itself.
"""

from opdock_core import Registry
from opdock_graph._bodies.standard import (
    arithmetic,
    classic,
    convolution,
    gradients,
    indexing,
    layout,
    logic,
    normalization,
    pooling,
    reductions,
)

#: The operators that a new device needs kernels for.
PRIMITIVES = frozenset(
    [
        *("Add", "Sub", "Mul", "Div", "Pow", "Max"),
        *("Exp", "Expm1", "Log", "Log1p", "Sqrt", "Erf", "Tanh", "Sin", "Cos", "Floor"),
        *("Equal", "Less", "Where", "Cast"),
        *("Reshape", "Transpose", "Expand", "Slice", "Concat", "Gather", "Range"),
        *("ReduceSum", "ReduceMax", "MatMul"),
    ]
)
_FAMILIES = arithmetic, convolution, indexing, layout, logic, normalization, pooling, reductions
BODIES = {op: body for family in (*_FAMILIES, gradients) for op, body in family.BODIES.items()}


def register(registry: Registry) -> None:
    for op, body in BODIES.items():
        # The first release left these to plugins, which may still bring their own.
        registry.body(op, default=op in gradients.BODIES)(body)
    for op, body in classic.BODIES.items():
        registry.body(op, default=True)(body)
