"""Layer normalisation, with the sums that come before it in a transformer."""

from typing import Any

from opdock_core import Functional, dtype_code
from opdock_graph._bodies.microsoft._table import (
    Family,
    Value,
    add_optional,
    count_to,
    require,
    size_of,
    wants,
)

OPERATORS = Family()

_SKIP_OUTPUTS = ("output", "mean?", "inv_std_var?", "input_skip_bias_sum?")


def _inverse_rms(x: Value, axis: int, epsilon: float, stash_type: int) -> Value:
    x = Functional.Cast(x, to=stash_type)
    axes = list(range(axis, 0 if axis < 0 else x.ndim))
    mean_square = Functional.ReduceMean(Functional.Mul(x, x), axes)
    return Functional.Reciprocal(Functional.Sqrt(Functional.Add(mean_square, epsilon)))


# ONNX Runtime writes this one in the default domain.
@OPERATORS.add("SimplifiedLayerNormalization", "Y", "inv_std_var?")
@OPERATORS.add("com.microsoft.SimplifiedLayerNormalization", "Y", "inv_std_var?")
def simplified_layer_normalization(
    X: Value, scale: Value, *, ctx: Any, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Value, ...]:
    """RMSNormalization, under its name from before ONNX had it."""
    y = Functional.RMSNormalization(X, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return y, _inverse_rms(X, axis, epsilon, stash_type) if wants(ctx, 1) else None


@OPERATORS.add("com.microsoft.SkipLayerNormalization", *_SKIP_OUTPUTS)
def skip_layer_normalization(
    input: Value,
    skip: Value,
    gamma: Value,
    beta: Value = None,
    bias: Value = None,
    *,
    ctx: Any,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    """LayerNormalization of input + skip + bias."""
    total = add_optional(Functional.Add(input, skip), bias)
    if wants(ctx, 1, 2):
        results = Functional.LayerNormalization(total, gamma, beta, epsilon=epsilon, num_outputs=3)
        return (*results, total)
    return Functional.LayerNormalization(total, gamma, beta, epsilon=epsilon), None, None, total


@OPERATORS.add("com.microsoft.SkipSimplifiedLayerNormalization", *_SKIP_OUTPUTS)
def skip_simplified_layer_normalization(
    input: Value, skip: Value, gamma: Value, bias: Value = None, *, ctx: Any, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    """RMSNormalization of input + skip + bias. Nothing is subtracted, so `mean` is zero."""
    total = add_optional(Functional.Add(input, skip), bias)
    y = Functional.RMSNormalization(total, gamma, epsilon=epsilon)
    if not wants(ctx, 1, 2):
        return y, None, None, total
    inverse = _inverse_rms(total, -1, epsilon, dtype_code("float32"))
    return y, Functional.ConstantOfShape(Functional.Shape(inverse)), inverse, total


@OPERATORS.add("com.microsoft.EmbedLayerNormalization", "output", "mask_index?", "embedding_sum?")
def embed_layer_normalization(
    input_ids: Value,
    segment_ids: Value = None,
    word_embedding: Value = None,
    position_embedding: Value = None,
    segment_embedding: Value = None,
    gamma: Value = None,
    beta: Value = None,
    mask: Value = None,
    position_ids: Value = None,
    *,
    ctx: Any,
    epsilon: float = 1e-12,
    mask_index_type: int | None = None,
) -> tuple[Value, ...]:
    """BERT's embedding layer. `mask_index` counts the tokens that `mask` keeps in each row."""
    require(word_embedding=word_embedding, position_embedding=position_embedding, gamma=gamma)
    positions = count_to(size_of(input_ids, 1)) if position_ids is None else position_ids
    total = Functional.Add(
        Functional.Gather(word_embedding, input_ids),
        Functional.Gather(position_embedding, positions),
    )
    if segment_ids is not None:
        total = Functional.Add(total, Functional.Gather(segment_embedding, segment_ids))
    lengths = None
    if wants(ctx, 1):
        kept = Functional.Mul(input_ids, 0) if mask is None else mask
        lengths = Functional.ReduceSum(kept, [1], keepdims=0)
    return Functional.LayerNormalization(total, gamma, beta, epsilon=epsilon), lengths, total
