"""Operators whose result depends on each element's position."""

from typing import Any

from opdock_core import Call
from opdock_graph._fusion.expressions import call
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.ops.table import LoweringContext, lowers
from opdock_graph._shapes.rules._checks import scalar
from opdock_graph._sizes.reasoner import Reasoner
from opdock_kernel.scalar_ops import DTYPES, INTEGERS


def _counts_integers(node: Call) -> str | None:
    """Decline a Range of floats.

    The length of a range of floats is no size that the shape rules can follow.
    """
    fits = all(x and x.type_name in INTEGERS for x in node.inputs)
    return None if fits else "counts only integers"


@lowers("Range", check=_counts_integers, needs=["index"], fuses=True)
def _range(ctx: LoweringContext, *bounds: Tensor) -> Tensor:
    facts: Any = ctx.inputs
    start, _, delta = (scalar(ctx.schedule.reasoner, fact) for fact in facts)
    return Tensor.counting(ctx.shape, start, [delta]).cast(ctx.dtype)


def _has_matrices(node: Call) -> str | None:
    return None if node.inputs[0] and (node.inputs[0].ndim or 0) >= 2 else "needs rank 2 or more"


@lowers("Trilu", dtypes=DTYPES, check=_has_matrices, needs=["index"], fuses=True)
def _trilu(ctx: LoweringContext, x: Tensor, k: Tensor | None) -> Tensor:
    (rows, columns), general, given = x.shape[-2:], Reasoner(), ctx.inputs[1]
    offset = 0 if given is None else scalar(ctx.schedule.reasoner, given)
    offset = general.minimum(general.maximum(offset, -rows), columns)
    above = Tensor.counting([rows, columns], -offset, [-1, 1])
    relation = ">=" if ctx.attributes["upper"] else "<="
    return ctx.schedule.elementwise(
        lambda x, d: call("where", call(relation, d, 0), x, 0), x, above
    )
