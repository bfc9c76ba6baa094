"""Operators that loop over time or over text, and so have kernels in place of bodies."""

from opdock_graph._bodies.microsoft._table import Family, Value

OPERATORS = Family()

_LSTM_REALS = ("X", "B", "initial_h", "initial_c", "P", "W_scale", "R_scale", "Y", "Y_h", "Y_c")


@OPERATORS.declare(
    "com.microsoft.DynamicQuantizeLSTM",
    *("Y?", "Y_h?", "Y_c?"),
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
