"""Classification losses."""

from typing import Any

from opdock_array._bounds import checked_indices
from opdock_array._numeric import widen
from opdock_array._special import log_softmax
from opdock_array._table import Array, Namespace, kernel


def _check(scores: Array, target: Array, weight: Array | None, reduction: str) -> None:
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"reduction is {reduction!r}; use none, sum or mean")
    if scores.ndim < 2 or target.shape != (scores.shape[0], *scores.shape[2:]):
        raise ValueError(
            f"the input has shape {scores.shape} and the target {target.shape}; "
            "they must be (N, C, ...) and (N, ...)"
        )
    if weight is not None and weight.shape != (scores.shape[1],):
        raise ValueError(f"the weights have shape {weight.shape}; it must be ({scores.shape[1]},)")


def _loss(
    xp: Namespace,
    op: str,
    log_prob: Array,
    target: Array,
    weight: Array | None,
    ignore_index: int | None,
    reduction: str,
) -> Array:
    target = target.astype("int64", copy=False)
    counted = xp.ones(target.shape, dtype=bool) if ignore_index is None else target != ignore_index
    classes = checked_indices(
        xp, xp.where(counted, target, 0), log_prob.shape[1], op, from_end=False
    )
    weights = counted.astype(log_prob.dtype)
    if weight is not None:
        weights = xp.where(counted, xp.take(widen(weight), classes), 0)
    picked = xp.take_along_axis(log_prob, classes[:, None], axis=1)[:, 0]
    # Selecting, where a product with zero would let an ignored -inf through as NaN.
    loss = xp.where(counted, -picked * weights, 0)
    if reduction == "none":
        return loss
    return xp.asarray(loss.sum() if reduction == "sum" else loss.sum() / weights.sum())


@kernel("NegativeLogLikelihoodLoss")
def negative_log_likelihood_loss(
    xp: Namespace,
    x: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int | None,
    reduction: str,
) -> Array:
    _check(x, target, weight, reduction)
    loss = _loss(xp, "NegativeLogLikelihoodLoss", widen(x), target, weight, ignore_index, reduction)
    return loss.astype(x.dtype, copy=False)


@kernel("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy_loss(
    xp: Namespace,
    scores: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    ignore_index: int | None,
    reduction: str,
    ctx: Any,
) -> tuple[Array, Array | None]:
    _check(scores, labels, weights, reduction)
    log_prob = log_softmax(xp, widen(scores), axis=1)
    loss = _loss(xp, "SoftmaxCrossEntropyLoss", log_prob, labels, weights, ignore_index, reduction)
    shown = log_prob.astype(scores.dtype, copy=False) if any(ctx.wanted[1:]) else None
    return loss.astype(scores.dtype, copy=False), shown
