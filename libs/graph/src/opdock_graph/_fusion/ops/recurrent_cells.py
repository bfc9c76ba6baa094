"""What recurrent layers share: their directions, their activations and the LSTM's gates."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from opdock_graph._fusion.expressions import Expr, call
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.ops.elementwise import FORMULAS
from opdock_graph._fusion.schedule import Schedule
from opdock_kernel.classes import frozen

Activation: TypeAlias = Callable[[Expr], Expr]
#: For each direction that a layer has, whether it runs backwards.
DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
#: Each function, and the defaults of the parameters that it takes: none, alpha, or alpha and beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "elu": (FORMULAS["Elu"], (1.0,)),
    "hardsigmoid": (FORMULAS["HardSigmoid"], (0.2, 0.5)),
    "leakyrelu": (FORMULAS["LeakyRelu"], (0.01,)),
    "relu": (FORMULAS["Relu"], ()),
    "scaledtanh": (lambda x, alpha, beta: call("tanh", x * beta) * alpha, (1.0, 1.0)),
    "sigmoid": (FORMULAS["Sigmoid"], ()),
    "softplus": (FORMULAS["Softplus"], ()),
    "softsign": (lambda x: x / (call("abs", x) + 1), ()),
    "tanh": (FORMULAS["Tanh"], ()),
    "thresholdedrelu": (lambda x, alpha: call("where", call("<", x, alpha), 0, x), (1.0,)),
}
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"]}


def _names(op: str, attributes: Mapping[str, Any]) -> tuple[list[str], int]:
    """Return the activations' names, and how many of them one direction takes."""
    defaults = _DEFAULTS.get(op, ["Sigmoid", "Tanh", "Tanh"])
    return [name.lower() for name in attributes["activations"] or defaults * 2], len(defaults)


def unknown_attribute(op: str, attributes: Mapping[str, Any]) -> str | None:
    """Decline a layer whose direction or activations mean nothing."""
    names, each = _names(op, attributes)
    if (ways := DIRECTIONS.get(attributes["direction"])) is None:
        return f"knows the directions {', '.join(DIRECTIONS)}"
    if len(names) not in (each * len(ways), each * 2) or not _ACTIVATIONS.keys() >= set(names):
        return f"takes {each} of {', '.join(_ACTIVATIONS)} for each direction"
    return None


def activations(
    op: str, attributes: Mapping[str, Any], clip: float | None
) -> list[list[Activation]]:
    """Return the functions of each direction. Those with an alpha or a beta each use one up."""
    supplies = [iter(attributes[f"activation_{name}"] or ()) for name in ("alpha", "beta")]

    def bound(name: str) -> Activation:
        function, defaults = _ACTIVATIONS[name]
        values = [next(*pair) for pair in zip(supplies, defaults, strict=False)]
        if clip is None:
            return lambda x: function(x, *values)
        return lambda x: function(call("at_most", call("at_least", x, -clip), clip), *values)

    (names, each), ways = _names(op, attributes), len(DIRECTIONS[attributes["direction"]])
    return [list(map(bound, names[at * each : (at + 1) * each])) for at in range(ways)]


@frozen
class TimeStep:
    """One step of one direction. Its tensors are [batch, columns]."""

    schedule: Schedule
    activations: Sequence[Activation]
    #: The input times its weights, with the bias.
    projected: Tensor
    #: H, and then any C. They are updated in place.
    states: Sequence[Tensor]
    #: Whether each row's sequence has this step; None if all have.
    running: Tensor | None = None

    def gates(self, x: Tensor, count: int) -> list[Tensor]:
        hidden = self.states[0].shape[-1]
        return [x.sliced(1, index * hidden, hidden) for index in range(count)]

    def update(self, state: Tensor, formula: Callable[..., Expr], *operands: Tensor) -> None:
        """Overwrite a state, which stands still in a sequence's padding."""
        new = self.schedule.elementwise(formula, *operands)
        if self.running:
            choose = functools.partial(call, "where")
            new = self.schedule.elementwise(choose, self.running, new, state)
        self.schedule.store(new, state)


def lstm_gates(step: TimeStep, recurrent: Tensor, holes: Tensor | None, is_coupled: bool) -> None:
    """Update an LSTM's C and H, given the product of H with its weights."""
    schedule, (f, g, squash), (h, c) = step.schedule, step.activations, step.states
    sums = schedule.materialize(schedule.elementwise(Expr.__add__, recurrent, step.projected))
    entry, output, forget, cell = step.gates(sums, 4)
    peepholes = step.gates(holes, 3) if holes else []

    def gate(x: Expr, c: Expr, *hole: Expr) -> Expr:
        return f(x + hole[0] * c if hole else x)

    def new_c(c: Expr, entry: Expr, forget: Expr, cell: Expr, *holes: Expr) -> Expr:
        entry = gate(entry, c, *holes[:1])
        kept = call("-", 1, entry) if is_coupled else gate(forget, c, *holes[1:])
        return kept * c + entry * g(cell)

    step.update(c, new_c, c, entry, forget, cell, *peepholes[::2])
    step.update(h, lambda x, c, *hole: gate(x, c, *hole) * squash(c), output, c, *peepholes[1:2])
