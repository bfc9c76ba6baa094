"""What recurrent layers share: their directions, their activations and the LSTM's gates."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from opdock_array._special import sigmoid
from opdock_array._table import Array, Namespace

Activation: TypeAlias = Callable[[Array], Array]

# Each function, and the defaults of the parameters that it takes: none, alpha, or alpha and beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "relu": (lambda xp, x: xp.maximum(x, 0), ()),
    "tanh": (lambda xp, x: xp.tanh(x), ()),
    "sigmoid": (sigmoid, ()),
    "affine": (lambda xp, x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (lambda xp, x, alpha: xp.where(x < 0, alpha * x, x), (0.01,)),
    "thresholdedrelu": (lambda xp, x, alpha: xp.where(x < alpha, 0, x), (1.0,)),
    "scaledtanh": (lambda xp, x, alpha, beta: alpha * xp.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda xp, x, alpha, beta: xp.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": (lambda xp, x, alpha: xp.where(x < 0, alpha * xp.expm1(x), x), (1.0,)),
    "softsign": (lambda xp, x: x / (1 + xp.abs(x)), ()),
    "softplus": (lambda xp, x: xp.logaddexp(x, 0), ()),
}
# For each direction that a layer has, whether it runs backwards.
DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def bind_activations(
    xp: Namespace,
    names: list[str] | None,
    defaults: list[str],
    alphas: list[float] | None,
    betas: list[float] | None,
    clip: float | None,
    direction: str,
) -> list[list[Activation]]:
    """The functions of each direction. Only those that take an alpha or a beta consume one."""
    if direction not in DIRECTIONS:
        raise ValueError(f"direction is {direction!r}; use forward, reverse or bidirectional")
    each, count = len(defaults), len(DIRECTIONS[direction])
    names = names or defaults * count
    if len(names) not in (each * count, each * 2):
        raise ValueError(f"activations is {names}; a {direction} layer needs {each * count} names")
    supplies = (iter(alphas or ()), iter(betas or ()))

    def bind(name: str) -> Activation:
        if name.lower() not in _ACTIVATIONS:
            raise ValueError(f"activation {name!r} is unknown; use {', '.join(_ACTIVATIONS)}")
        function, fallbacks = _ACTIVATIONS[name.lower()]
        values = [next(*pair) for pair in zip(supplies, fallbacks, strict=False)]
        if clip is None:
            return lambda x: function(xp, x, *values)
        return lambda x: function(xp, xp.clip(x, -clip, clip), *values)

    return [[bind(name) for name in names[at * each : (at + 1) * each]] for at in range(count)]


def check_shapes(expected: dict[str, tuple[Array | None, tuple[int, ...]]]) -> None:
    for name, (given, shape) in expected.items():
        if given is not None and given.shape != shape:
            raise ValueError(f"{name} has shape {given.shape}; it must be {shape}")


def lstm_gates(
    sums: Array,
    c: Array,
    activations: Sequence[Activation],
    peepholes: Array | None,
    input_forget: int,
) -> tuple[Array, Array]:
    """The new H and C of an LSTM, from the sums that enter its gates, which it overwrites."""
    f, g, squash = activations
    # The gates are in the order input, output, forget, cell.
    sums = sums.reshape(*c.shape[:-1], 4, c.shape[-1])
    if peepholes is not None:
        sums[..., ::2, :] += peepholes[..., ::2, :] * c[..., None, :]
    gates = f(sums[..., :3, :])
    entry, output = gates[..., 0, :], gates[..., 1, :]
    c = (1 - entry if input_forget else gates[..., 2, :]) * c + entry * g(sums[..., 3, :])
    if peepholes is not None:
        output = f(sums[..., 1, :] + peepholes[..., 1, :] * c)
    return output * squash(c), c
