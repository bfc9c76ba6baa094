"""Compute an elementwise function of constants once, in NumPy, instead of on every run."""

from typing import Any

import numpy as np

from opdock_graph._fusion.expressions import Expr
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.loop_ir import constant_value
from opdock_graph._fusion.weights import Weights, is_fixed
from opdock_kernel.scalar_ops import SCALAR_OPS, evaluate


def folded(weights: Weights, tensor: Tensor) -> Tensor:
    """Return a tensor as a constant in memory, or as it is if it depends on a run."""
    parts = list(tensor.expr.walk())
    sources = [Tensor(part, tensor.shape) for part in parts if part.op == "load"]
    is_plain = all(part.op in SCALAR_OPS or part.op in ("load", "constant") for part in parts)
    is_sized = all(isinstance(size, int) for size in tensor.shape)
    if not (is_plain and is_sized and all(map(is_fixed, sources))):
        return tensor
    shape: Any = tensor.shape

    def compute(*arrays: Any) -> Any:
        loads = iter(arrays)
        values: dict[Expr, Any] = {}
        for part in parts:
            if part.op == "load":
                values[part] = next(loads)
            elif part.op == "constant":
                values[part] = constant_value(part.detail, part.dtype)
            else:
                values[part] = evaluate(part.op, part.dtype, *map(values.get, part.arguments))
        return np.broadcast_to(values[tensor.expr], shape)

    formula = [(x.op, x.dtype, x.detail, *map(parts.index, x.arguments)) for x in parts]
    return weights.computed(sources, (shape, *formula), shape, tensor.dtype, compute)
