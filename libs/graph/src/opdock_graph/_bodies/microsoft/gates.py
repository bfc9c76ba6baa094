"""The gates of recent decoders, which their exporters write as one node each."""

from typing import Any

from opdock_core import Functional
from opdock_graph._bodies.microsoft._table import Family, Value, require, size_of, wants

OPERATORS = Family()


def _silu(x: Value) -> Value:
    return Functional.Mul(x, Functional.Sigmoid(x))


@OPERATORS.add("com.microsoft.ScaledSiLU")
def scaled_silu(X: Value, scale: Value = None, *, alpha: float = 1.0) -> Value:
    """SiLU of X times `scale`, or times `alpha` if that is absent."""
    return _silu(Functional.Mul(X, alpha if scale is None else Functional.CastLike(scale, X)))


@OPERATORS.add("com.microsoft.GatedAdd", "output")
def gated_add(X: Value, Y: Value, gate: Value, gate_weight: Value = None) -> Value:
    """X + Y * gate. With `gate_weight`, the gate is Sigmoid(gate @ gate_weight)."""
    if gate_weight is not None:
        gate = Functional.Sigmoid(Functional.MatMul(gate, gate_weight))
    return Functional.Add(X, Functional.Mul(Y, gate))


@OPERATORS.add("com.microsoft.GatedRMSNorm")
def gated_rms_norm(
    X: Value, scale: Value, gate: Value, *, activation: str = "silu", epsilon: float = 1e-5
) -> Value:
    """RMSNormalization of each run as long as `scale`, times an activation of `gate`."""
    if activation not in ("sigmoid", "silu", "swish"):
        raise ValueError(f"activation is {activation!r}: use sigmoid, silu or swish")
    rows = Functional.Reshape(X, Functional.Concat([-1], size_of(scale, 0), axis=0))
    y = Functional.RMSNormalization(rows, scale, epsilon=epsilon)
    y = Functional.Reshape(y, Functional.Shape(X), allowzero=1)
    return Functional.Mul(y, Functional.Sigmoid(gate) if activation == "sigmoid" else _silu(gate))


@OPERATORS.add("com.microsoft.LinearAttentionGate", "decay", "beta?")
def linear_attention_gate(
    a: Value, dt_bias: Value, decay_scale: Value, b: Value = None, *, ctx: Any
) -> tuple[Value, ...]:
    """decay_scale * Softplus(a + dt_bias), and Sigmoid(b). The two vectors are always float32."""
    steps = Functional.Softplus(Functional.Add(Functional.CastLike(a, dt_bias), dt_bias))
    decay = Functional.CastLike(Functional.Mul(steps, decay_scale), a)
    if not wants(ctx, 1):
        return (decay,)
    require(b=b)
    return decay, Functional.Sigmoid(b)
