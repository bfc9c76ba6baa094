"""Matmuls, determinants and inverses."""

import math
from collections.abc import Sequence

import numpy as np

from opdock_array._bounds import checked_indices
from opdock_array._numeric import is_long_sum, multiplied, summed, widen, widening
from opdock_array._table import Array, Namespace, kernel, only_as_declared


def batched_matmul(a: Array, b: Array) -> Array:
    if a.ndim > 2 and b.ndim == 2:  # One large matmul is faster than one for each batch.
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return multiplied(rows, b).reshape(*a.shape[:-1], b.shape[1])
    return multiplied(a, b)


@kernel("MatMul")
@widening
def matmul(xp: Namespace, a: Array, b: Array) -> Array:
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ValueError(
            f"shapes {a.shape} and {b.shape} cannot be multiplied: "
            "the first needs as many columns as the second has rows"
        )
    return batched_matmul(a, b)


def _scaled(x: Array, factor: float) -> Array:
    if factor == 1:
        return x
    if x.dtype.kind in "iu" and float(factor).is_integer():  # A float would round large integers.
        return x * np.int64(factor).astype(x.dtype)
    return x * factor


@kernel("Gemm")
@widening
def gemm(
    xp: Namespace,
    a: Array,
    b: Array,
    c: Array = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Array:
    if b.ndim != 2:
        raise ValueError(f"B has shape {b.shape}: pass a matrix, or use MatMul")
    if transA and a.ndim > 1:
        a = a.swapaxes(-1, -2)
    y = _scaled(matmul(xp, a, b.T if transB else b), alpha)
    if c is not None and beta != 0:
        sizes = zip(reversed(c.shape), reversed(y.shape), strict=False)
        if c.ndim > y.ndim or any(have not in (1, want) for have, want in sizes):
            raise ValueError(f"C has shape {c.shape}: it must broadcast to the product, {y.shape}")
        bias = _scaled(c, beta)
        y = y.astype(np.promote_types(y.dtype, bias.dtype), copy=False)
        y += bias
    return y.astype(a.dtype, copy=False)


@kernel("GroupedMatMul")
def grouped_matmul(
    xp: Namespace,
    x: Array,
    weights: Array,
    group_indices: Array,
    bias: Array = None,
    *,
    transB: int,
) -> Array:
    if transB and weights.ndim == 3:
        weights = weights.swapaxes(1, 2)
    ranks = x.ndim, weights.ndim, group_indices.ndim
    if ranks != (2, 3, 2) or x.shape != (group_indices.shape[0], weights.shape[1]):
        raise ValueError(
            f"input, weights and group_indices have shapes {x.shape}, {weights.shape} and "
            f"{group_indices.shape} after transB: they must be [M, K], [G, K, N] and [M, S]"
        )
    count, _, width = weights.shape
    if bias is not None and bias.shape != (count, width):
        raise ValueError(f"bias has shape {bias.shape}: it must be [G, N], here {(count, width)}")
    groups = checked_indices(xp, group_indices, count, "GroupedMatMul", from_end=False)
    tokens = widen(x)
    y = xp.zeros((*groups.shape, width), tokens.dtype)
    if xp is np:
        for group in np.unique(groups):
            rows, slots = np.nonzero(groups == group)
            y[rows, slots] = tokens[rows] @ widen(weights[group])
    # The host cannot see which rows a group has on a device. So few rows gather their weights,
    # and many are all multiplied by every group.
    elif groups.size <= count:
        y = xp.matmul(tokens[:, None, None], widen(weights[groups]))[:, :, 0]
    else:
        for group in range(count):
            product = xp.matmul(tokens, widen(weights[group]))
            y = xp.where(groups[..., None] == group, product[:, None], y)
    if bias is not None:
        y += widen(bias)[groups]
    return y.astype(x.dtype, copy=False)


@kernel("Einsum")
@widening
def einsum(xp: Namespace, *xs: Array, equation: str) -> Array:
    terms, arrow, output = equation.replace(" ", "").partition("->")
    # NumPy refuses to sum over an ellipsis, so it is kept and summed afterwards.
    drops_ellipsis = arrow and "..." in terms and "..." not in output
    kept = f"...{output}" if drops_ellipsis else output
    is_long = is_long_sum(xs[0].dtype, _count_terms(terms, output if arrow else None, xs))
    wide = [x.astype(np.float64) for x in xs] if is_long else xs
    y = xp.einsum(terms + arrow + kept, *wide, optimize=len(xs) > 1)
    if drops_ellipsis:
        lead = y.ndim - len(output)
        y = summed(xp, y, range(lead)).reshape(y.shape[lead:])
    return y.astype(xs[0].dtype, copy=False)


def _count_terms(terms: str, output: str | None, xs: Sequence[Array]) -> int:
    """The most terms that one operand gives to one element of an Einsum."""

    def is_summed(label: str) -> bool:
        return terms.count(label) > 1 if output is None else label not in output

    counts = [1]
    for term, x in zip(terms.split(","), xs, strict=False):
        head, _, tail = term.partition("...")
        sizes = dict(
            [*zip(head, x.shape, strict=False), *zip(tail[::-1], x.shape[::-1], strict=False)]
        )
        counts.append(math.prod(size for label, size in sizes.items() if is_summed(label)))
    return max(counts)


def _check_square(name: str, x: Array) -> None:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"{name} has shape {x.shape}: its last two sizes must be equal")


@kernel("Det")
@widening
def determinant(xp: Namespace, x: Array) -> Array:
    _check_square("the input", x)
    return xp.linalg.det(x)


@kernel("com.microsoft.Inverse", accepts=only_as_declared, host_only=True)
@widening
def inverse(xp: Namespace, x: Array) -> Array:
    _check_square("the input", x)
    return np.linalg.inv(x)


@kernel("com.microsoft.Solve", accepts=only_as_declared, host_only=True)
def solve(xp: Namespace, a: Array, y: Array, *, lower: int, transposed: int) -> Array:
    _check_square("A", a)
    return np.linalg.solve(a.swapaxes(-1, -2) if transposed else a, y)
