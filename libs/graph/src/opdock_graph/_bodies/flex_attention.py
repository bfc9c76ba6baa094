"""The body of FlexAttention. It is not ONNX's own, whose builder takes graphs only as protobufs."""

import math
from typing import Any

from opdock_core import ArgumentError, Functional, dtype_code
from opdock_graph._bodies.onnx_functions import placer_of
from opdock_graph._ir.graph import Graph
from opdock_graph._tracing.builder import Traced

OP = "ai.onnx.preview.FlexAttention"
USES = ("Cast", "MatMul", "Mul", "Reshape", "Softmax", "Transpose")


def flex_attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    prob_mod: Graph | None,
    scale: float | None,
    score_mod: Graph | None,
    softmax_precision: int | None,
) -> Any:
    F, scope = Functional, placer_of(q).scope
    if (q.ndim, k.ndim, v.ndim) != (4, 4, 4):
        raise ArgumentError(f"FlexAttention takes rank 4, not {q.spec}, {k.spec} and {v.spec}.")
    (batch, heads, queries, size), (groups, keys) = q.shape, k.shape[1:3]
    precision = softmax_precision or dtype_code(q.dtype if q.dtype == "float64" else "float32")

    def by_group(x: Any, other: Any, width: Any) -> Any:
        """Multiply each head of `x` by the head of `other` that it shares with its neighbours."""
        rows = F.Reshape(x, [batch, groups, heads // groups * queries, x.shape[3]], allowzero=1)
        return F.Reshape(F.MatMul(rows, other), [batch, heads, queries, width], allowzero=1)

    def modified(x: Any, graph: Graph | None) -> Any:
        if graph is None:
            return x
        if len(graph.inputs) != 1 or len(graph.outputs) != 1:
            raise ArgumentError("score_mod and prob_mod must each have one input and one output.")
        for name in set(graph.captures()) - set(scope):
            raise ArgumentError(f"A modifier of FlexAttention reads {name!r}, which has no value.")
        (name,) = x.builder.add_graph(graph, {**scope, graph.inputs[0].name: x.name})
        return Traced(x.builder, name)

    if scale is not None:
        factor = scale
    elif isinstance(size, int):
        factor = 1 / math.sqrt(max(size, 1))
    else:
        factor = F.Reciprocal(F.Sqrt(F.Cast(F.Max(size, 1), to=precision)))
    wide_q, wide_k, wide_v = (F.Cast(x, to=precision) for x in (q, k, v))
    scores = F.Mul(by_group(wide_q, F.Transpose(wide_k, perm=[0, 1, 3, 2]), keys), factor)
    weights = modified(F.Softmax(modified(scores, score_mod)), prob_mod)
    return F.Cast(by_group(weights, wide_v, v.shape[3]), to=dtype_code(q.dtype))
