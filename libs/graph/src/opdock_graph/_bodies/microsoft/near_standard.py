"""Operators that differ from one or two of ONNX's only in how they are called."""

import math

from opdock_core import Functional, dtype_code
from opdock_graph._bodies.microsoft._table import FLOATS, Family, Value, refuse

OPERATORS = Family()

_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}


# ONNX Runtime writes these in the default domain, around what it placed on a GPU.
@OPERATORS.add("MemcpyFromHost")
@OPERATORS.add("MemcpyToHost")
def memcpy(X: Value) -> Value:
    """Identity. A session makes its own copies between devices."""
    return Functional.Identity(X)


@OPERATORS.add("com.microsoft.ExpandDims")
def expand_dims(X: Value, axis: Value) -> Value:
    """Unsqueeze of one axis."""
    axes = Functional.Reshape(Functional.Cast(axis, to=dtype_code("int64")), [1])
    return Functional.Unsqueeze(X, axes)


@OPERATORS.add("com.microsoft.GatherND", "output")
def gather_nd(data: Value, indices: Value) -> Value:
    """ONNX's GatherND, whose indices may also be int32."""
    return Functional.GatherND(data, Functional.Cast(indices, to=dtype_code("int64")))


@OPERATORS.add("com.microsoft.GridSample")
def grid_sample(
    X: Value,
    Grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
) -> Value:
    """ONNX's GridSample, from before opset 16."""
    mode = _GRID_MODES.get(mode, mode)
    return Functional.GridSample(
        X, Grid, align_corners=align_corners, mode=mode, padding_mode=padding_mode
    )


@OPERATORS.add("com.microsoft.Pad", "output")
def pad(data: Value, pads: Value, value: Value = None, *, mode: str = "constant") -> Value:
    """ONNX's Pad, from before opset 11."""
    value = None if value is None else Functional.Squeeze(value)
    return Functional.Pad(data, Functional.Reshape(pads, [-1]), value, mode=mode)


@OPERATORS.add("com.microsoft.Range")
def range_of(start: Value, limit: Value, delta: Value = None) -> Value:
    """ONNX's Range, from before opset 11."""
    step = 1 if delta is None else Functional.Squeeze(delta)
    return Functional.Range(Functional.Squeeze(start), Functional.Squeeze(limit), step)


@OPERATORS.add("com.microsoft.Trilu")
def trilu(X: Value, k: Value = None, *, upper: int = 1) -> Value:
    """ONNX's Trilu, from before opset 14."""
    return Functional.Trilu(X, k, upper=upper)


@OPERATORS.add("com.microsoft.Unique", "y", "idx", "counts")
def unique(x: Value) -> tuple[Value, ...]:
    """The distinct elements in the order that they first occur, with each one's place and count."""
    y, _, places, counts = Functional.Unique(x, sorted=0, num_outputs=4)
    return y, places, counts


@OPERATORS.add("com.microsoft.LinearAttention", "output", "present_state")
def linear_attention(
    query: Value,
    key: Value,
    value: Value,
    past_state: Value = None,
    decay: Value = None,
    beta: Value = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
) -> tuple[Value, ...]:
    """ONNX's LinearAttention, from before ONNX had it."""
    refuse(state_window=state_window)
    results = Functional.LinearAttention(
        *(query, key, value, past_state, decay, beta),
        chunk_size=chunk_size,
        kv_num_heads=kv_num_heads,
        q_num_heads=q_num_heads,
        scale=scale,
        update_rule=update_rule,
    )
    return tuple(results)


@OPERATORS.add("com.microsoft.CausalConvWithState", "output", "present_state")
def causal_conv_with_state(
    input: Value,
    weight: Value,
    bias: Value = None,
    past_state: Value = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    ndim: int = 1,
    state_window: int = 0,
) -> tuple[Value, ...]:
    """ONNX's CausalConvWithState, from before ONNX had it."""
    refuse(channels_last=channels_last, state_window=state_window, ndim=ndim - 1)
    inputs = input, weight, bias, past_state
    return tuple(Functional.CausalConvWithState(*inputs, activation=activation, dilation=dilation))


@OPERATORS.add("com.microsoft.CDist", "C", types=FLOATS)
def cdist(A: Value, B: Value, *, metric: str = "sqeuclidean") -> Value:
    """The distance from each row of A to each row of B, by way of their matmul."""
    if metric not in ("euclidean", "sqeuclidean"):
        raise ValueError(f"metric is {metric!r}: use euclidean or sqeuclidean")
    # Far from zero, the squares would cancel. A whole number as the centre keeps counts exact.
    centre = Functional.Round(Functional.ReduceMean(B, [0]))
    centre = Functional.Where(Functional.Less(Functional.Abs(centre), math.inf), centre, 0.0)
    a, b = Functional.Sub(A, centre), Functional.Sub(B, centre)
    rows = Functional.ReduceSumSquare(a, [1])
    columns = Functional.ReduceSumSquare(b, [1], keepdims=0)
    squares = Functional.Add(Functional.Gemm(a, b, columns, alpha=-2.0, transB=1), rows)
    # Rounding can leave the square of a short distance below zero.
    squares = Functional.Relu(squares)
    return Functional.Sqrt(squares) if metric == "euclidean" else squares
