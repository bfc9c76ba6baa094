"""The gradients of the primitives, and of operators whose bodies would give slow or inexact ones.

Any other operator is differentiated through its body.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opdock_core import Functional as F
from opdock_graph._tracing.builder import Traced

Value: TypeAlias = Any
#: From the output's gradient, the output, the inputs and the attributes to one input's gradient.
Rule: TypeAlias = Callable[..., Value]


def filled(like: Value, number: float) -> Value:
    return F.Expand(F.CastLike(np.float32(number), like), F.Shape(like))


def _shaped(x: Value, like: Value) -> Value:
    return F.Reshape(x, F.Shape(like), allowzero=1)


def _dims(x: Traced) -> Any:
    return x.builder.facts[x.name].shape


def _ones_up_to(rank: Value, x: Value) -> Value:
    """Return a size of 1 for each axis that `x` lacks of `rank`."""
    return F.ConstantOfShape(F.Max(rank - F.Shape(F.Shape(x)), 0), value=np.ones(1, np.int64))


def summed_to(g: Value, like: Value) -> Value:
    """Undo broadcasting. Where a size that is not fixed may be 1, the run finds the axes."""
    have, want = _dims(g), _dims(like)
    if have is not None and want is not None:
        padded = (1,) * (len(have) - len(want)) + want
        if all(isinstance(n, int) or n == m for m, n in zip(have, padded, strict=True)):
            axes = [axis for axis, n in enumerate(padded) if n == 1 and have[axis] != 1]
            g = F.ReduceSum(g, axes) if axes else g
            return g if len(have) == len(want) else _shaped(g, like)
    sizes = F.Concat(_ones_up_to(F.Shape(F.Shape(g)), like), F.Shape(like), axis=0)
    found = F.Reshape(F.NonZero(sizes == 1), [-1])
    return _shaped(F.ReduceSum(g, found, noop_with_empty_axes=1), like)


def _broadcasting(*rules: Rule | None) -> list[Rule | None]:
    def summing(position: int, rule: Rule) -> Rule:
        return lambda g, y, *xs, **_: summed_to(rule(g, y, *xs), xs[position])

    return [rule and summing(position, rule) for position, rule in enumerate(rules)]


def _as_matrices(g: Value, a: Value, b: Value) -> tuple[Value, Value, Value]:
    """MatMul takes a vector as a row on its left and as a column on its right."""
    two = np.array([2])
    rows = F.Reshape(a, F.Concat(_ones_up_to(two, a), F.Shape(a), axis=0), allowzero=1)
    columns = F.Reshape(b, F.Concat(F.Shape(b), _ones_up_to(two, b), axis=0), allowzero=1)
    return _shaped(g, rows @ columns), rows, columns


def _are_matrices(*operands: Value) -> bool:
    return all((x.spec.ndim or 0) >= 2 for x in operands)


def _left_factor(g: Value, y: Value, a: Value, b: Value) -> Value:
    if _are_matrices(g, a, b):
        return summed_to(g @ b.mT, a)
    g, rows, columns = _as_matrices(g, a, b)
    return _shaped(summed_to(F.Einsum(g, columns, equation="...ik,...jk->...ij"), rows), a)


def _right_factor(g: Value, y: Value, a: Value, b: Value) -> Value:
    if _are_matrices(g, a, b):
        # One product over all rows, and not one for each batch that are then summed.
        flat = [F.Flatten(x, axis=-1) if b.ndim == 2 else x for x in (a, g)]
        return summed_to(flat[0].mT @ flat[1], b)
    g, rows, columns = _as_matrices(g, a, b)
    return _shaped(summed_to(F.Einsum(rows, g, equation="...ij,...ik->...jk"), columns), b)


def _by_base(g: Value, y: Value, x: Value, exponent: Value) -> Value:
    power = F.CastLike(exponent, x)
    return F.Where(power == 0, 0, g * power * x ** (power - 1))


def _by_exponent(g: Value, y: Value, x: Value, exponent: Value) -> Value:
    return F.CastLike(F.Where(x == 0, 0, g * y * F.Log(x)), exponent)


def _moved(op: str) -> list[Rule | None]:
    """An operator that only picks elements can pick their positions too."""

    def rule(g: Value, y: Value, x: Value, *others: Value, **attributes: Any) -> Value:
        positions = F[op](_shaped(F.Range(0, F.Size(x), 1), x), *others, **attributes)
        flat = [F.Reshape(each, [-1]) for each in (filled(x, 0), positions, g)]
        return _shaped(F.ScatterElements(*flat, reduction="add"), x)

    return [rule]


def _unreduced(g: Value, x: Value, axes: Value, keepdims: int, noop_with_empty_axes: int) -> Value:
    """Give a reduction's result the axes that it dropped."""
    if keepdims:
        return g
    return _shaped(g, F.ReduceSum(x, axes, noop_with_empty_axes=noop_with_empty_axes))


def _of_sum(g: Value, y: Value, x: Value, axes: Value, **attributes: int) -> Value:
    return F.Expand(_unreduced(g, x, axes, **attributes), F.Shape(x))


def _of_mean(g: Value, y: Value, x: Value, axes: Value, **attributes: int) -> Value:
    count = F.CastLike(F.Div(F.Size(x), F.Max(F.Size(y), 1)), g)
    return _of_sum(g / count, y, x, axes, **attributes)


def _of_extreme(g: Value, y: Value, x: Value, axes: Value, **attributes: int) -> Value:
    """Equal elements share it."""
    hits = F.CastLike(x == _unreduced(y, x, axes, **attributes), g)
    count = F.ReduceSum(hits, axes, noop_with_empty_axes=attributes["noop_with_empty_axes"])
    return _unreduced(g, x, axes, **attributes) * hits / count


def _of_transpose(g: Value, y: Value, x: Value, *, perm: list[int] | None) -> Value:
    return F.Transpose(g, perm=perm and np.argsort(perm).tolist())


def _of_elu(g: Value, y: Value, x: Value, *, alpha: float) -> Value:
    # With a negative alpha, the sign of y does not tell that of x.
    return F.EluGradient(y, g, alpha=alpha) if alpha >= 0 else F.Where(x > 0, g, g * (y + alpha))


def _of_part(position: int, g: Value, y: Value, *xs: Value, axis: int) -> Value:
    sizes = [F.Gather(F.Shape(x), [axis]) for x in xs[: position + 1]]
    start = functools.reduce(F.Add, sizes[:-1], np.zeros(1, np.int64))
    return F.Slice(g, start, start + sizes[-1], [axis])


def _of_winner(position: int, g: Value, y: Value, *xs: Value) -> Value:
    hits = [F.CastLike(x == y, g) for x in xs]
    return summed_to(g * hits[position] / functools.reduce(F.Add, hits), xs[position])


_RULES: dict[str, Sequence[Rule | None]] = {
    "Add": _broadcasting(lambda g, y, a, b: g, lambda g, y, a, b: g),
    "Sub": _broadcasting(lambda g, y, a, b: g, lambda g, y, a, b: -g),
    "Mul": _broadcasting(lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "Div": _broadcasting(lambda g, y, a, b: g / b, lambda g, y, a, b: -(g * y / b)),
    "Pow": _broadcasting(_by_base, _by_exponent),
    "Where": _broadcasting(
        None, lambda g, y, c, a, b: F.Where(c, g, 0), lambda g, y, c, a, b: F.Where(c, 0, g)
    ),
    "Expand": _broadcasting(lambda g, y, x, shape: g),
    "MatMul": [_left_factor, _right_factor],
    "Identity": [lambda g, y, x: g],
    "Neg": [lambda g, y, x: -g],
    "Abs": [lambda g, y, x: g * F.Sign(x)],
    "Exp": [lambda g, y, x: g * y],
    "Expm1": [lambda g, y, x: g * (y + 1)],
    "Log": [lambda g, y, x: g / x],
    "Log1p": [lambda g, y, x: g / (x + 1)],
    "Sqrt": [lambda g, y, x: g / (y + y)],
    "Erf": [lambda g, y, x: g * F.Exp(-(x * x)) * (2 / math.sqrt(math.pi))],
    "Sin": [lambda g, y, x: g * F.Cos(x)],
    "Cos": [lambda g, y, x: -g * F.Sin(x)],
    "Relu": [lambda g, y, x: F.ReluGradient(y, g)],
    "Sigmoid": [lambda g, y, x: F.SigmoidGradient(y, g)],
    "Tanh": [lambda g, y, x: F.TanhGradient(y, g)],
    "Elu": [_of_elu],
    "Softplus": [lambda g, y, x: g * F.Sigmoid(x)],
    "Softmax": [lambda g, y, x, axis: y * (g - F.ReduceSum(g * y, [axis]))],
    "LogSoftmax": [lambda g, y, x, axis: g - F.Exp(y) * F.ReduceSum(g, [axis])],
    "Transpose": [_of_transpose],
    "ReduceSum": [_of_sum],
    "ReduceMean": [_of_mean],
    **{op: [_of_extreme] for op in ("ReduceMax", "ReduceMin")},
    **{op: [lambda g, y, x, *_, **__: F.CastLike(g, x)] for op in ("Cast", "CastLike")},
    **{
        op: [lambda g, y, x, *_, **__: _shaped(g, x)]
        for op in ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
    },
    **{
        op: _moved(op)
        for op in ("Compress", "Gather", "GatherElements", "GatherND", "Slice", "Tile")
    },
    **{op: [] for op in ("Ceil", "EyeLike", "Floor", "Hardmax", "Round", "Sign")},
}
_VARIADIC: dict[str, Rule] = {"Concat": _of_part, "Max": _of_winner, "Min": _of_winner}


def rules_for(op: str, count: int) -> Sequence[Rule | None] | None:
    """Return the rules of an operator's first inputs, if it has any. The rest have no gradient."""
    if op in _VARIADIC:
        return [functools.partial(_VARIADIC[op], position) for position in range(count)]
    return _RULES.get(op)
