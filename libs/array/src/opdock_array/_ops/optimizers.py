"""One step of gradient descent. Inputs and outputs are grouped by role, not by tensor."""

from collections.abc import Callable, Sequence

import numpy as np

from opdock_array._table import Array, Namespace, kernel


def _update_each(
    step: Callable[..., tuple[Array, ...]], inputs: Sequence[Array], roles: int
) -> tuple[Array, ...]:
    count, extra = divmod(len(inputs), roles)
    if extra or not count:
        raise ValueError(
            f"there are {len(inputs)} inputs after R and T: give {roles} for each optimised tensor"
        )
    results = [step(*inputs[index::count]) for index in range(count)]
    return tuple(value for role in zip(*results, strict=True) for value in role)


@kernel("ai.onnx.preview.training.Adagrad")
def adagrad(
    xp: Namespace,
    rate: Array,
    count: Array,
    *inputs: Array,
    decay_factor: float,
    epsilon: float,
    norm_coefficient: float,
) -> tuple[Array, ...]:
    rate = (rate / (1 + count.astype(rate.dtype) * decay_factor)).reshape(())

    def step(x: Array, gradient: Array, squares: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        squares = squares + gradient * gradient
        return x - rate.astype(x.dtype) * gradient / (xp.sqrt(squares) + epsilon), squares

    return _update_each(step, inputs, 3)


@kernel("ai.onnx.preview.training.Adam")
def adam(
    xp: Namespace,
    rate: Array,
    count: Array,
    *inputs: Array,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> tuple[Array, ...]:
    # 1 - beta ** steps cancels badly in float32, and this is one scalar.
    steps = count.astype(np.float64)
    correction = xp.sqrt(1 - beta**steps) / (1 - alpha**steps)
    rate = (rate * xp.where(steps > 0, correction, 1)).reshape(())

    def step(x: Array, gradient: Array, mean: Array, squares: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        moved = x - rate.astype(x.dtype) * mean / (xp.sqrt(squares) + epsilon)
        return (1 - norm_coefficient_post) * moved, mean, squares

    return _update_each(step, inputs, 4)


@kernel("ai.onnx.preview.training.Momentum")
def momentum(
    xp: Namespace,
    rate: Array,
    count: Array,
    *inputs: Array,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> tuple[Array, ...]:
    if mode not in ("standard", "nesterov"):
        raise ValueError(f"mode is {mode!r}: use 'standard' or 'nesterov'")

    def step(x: Array, gradient: Array, velocity: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        velocity = alpha * velocity + xp.where(count.reshape(()) > 0, beta * gradient, gradient)
        direction = gradient + alpha * velocity if mode == "nesterov" else velocity
        return x - rate.reshape(()).astype(x.dtype) * direction, velocity

    return _update_each(step, inputs, 3)
