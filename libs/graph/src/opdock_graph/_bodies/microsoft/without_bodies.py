"""Operators that no body can express. The array library has their kernels."""

from typing import Any

from opdock_graph._bodies.microsoft._table import FLOATS, Family, Value

OPERATORS = Family()

_LSTM_REALS = ("X", "B", "initial_h", "initial_c", "P", "W_scale", "R_scale", "Y", "Y_h", "Y_c")


def _lstm_outputs(x: Any, w: Any, r: Any, *rest: Any, **_: Any) -> list[tuple[Any, Any]]:
    if (x.ndim, r.ndim) != (3, 3):
        return [(x.dtype, None)] * 3
    state = r.shape[0], x.shape[1], r.shape[1]
    return [(x.dtype, (x.shape[0], *state)), (x.dtype, state), (x.dtype, state)]


@OPERATORS.declare(
    "com.microsoft.DynamicQuantizeLSTM",
    *("Y?", "Y_h?", "Y_c?"),
    infer=_lstm_outputs,
    types={
        **dict.fromkeys(_LSTM_REALS, "T"),
        **dict.fromkeys(("W", "R", "W_zero_point", "R_zero_point"), "T2"),
        "T": ["float32"],
        "T2": ["int8", "uint8"],
        "sequence_lens": ["int32"],
    },
)
def dynamic_quantize_lstm(
    X: Value,
    W: Value,
    R: Value,
    B: Value = None,
    sequence_lens: Value = None,
    initial_h: Value = None,
    initial_c: Value = None,
    P: Value = None,
    W_scale: Value = None,
    W_zero_point: Value = None,
    R_scale: Value = None,
    R_zero_point: Value = None,
    *,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> None:
    """LSTM with transposed 8-bit weights. X, and H at each step, are rounded to 8 bits too."""


@OPERATORS.declare(
    "com.microsoft.Tokenizer", types=["string"], infer=lambda x, **_: (x.dtype, (*x.shape, None))
)
def tokenizer(
    X: Value,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: list[str] | None = None,
    tokenexp: str | None = None,
) -> None:
    """Cut strings into tokens along a new last axis, by the longest matches of RE2 patterns."""


@OPERATORS.declare(
    "com.microsoft.MurmurHash3",
    types={
        "X": ["float32", "float64", "int32", "int64", "string", "uint32", "uint64"],
        "Y": ["int32", "uint32"],
    },
    infer=lambda x, positive, **_: ("uint32" if positive == 1 else "int32", x.shape),
)
def murmur_hash_3(X: Value, *, positive: int = 1, seed: int = 0) -> None:
    """The 32-bit MurmurHash3 of each element's bytes: uint32 if `positive` is 1, else int32."""


@OPERATORS.declare("com.microsoft.Inverse", types=FLOATS, infer=lambda x: x)
def inverse(X: Value) -> None:
    """The inverse of each matrix."""


@OPERATORS.declare(
    "com.microsoft.Solve",
    "X",
    types=["float32", "float64"],
    infer=lambda a, y, **_: (y.dtype, y.shape if a.ndim == 2 else None),
)
def solve(A: Value, Y: Value, *, lower: int = 0, transposed: int = 0) -> None:
    """The X for which A @ X is Y, as skl2onnx writes it. `lower` has no effect on a general A."""
