"""What a library is asked to compute. A problem is also the key of its cached plan.

Tensors are packed in row-major order, hold fewer than 2**31 elements, and are never empty by the
time that a library plans for them.
"""

from typing import Literal, TypeAlias

import attrs

Shape: TypeAlias = tuple[int, ...]


@attrs.frozen
class Activation:
    """Its plan takes (x, y), or for a gradient (y, dy, dx)."""

    dtype: str
    x: Shape
    #: "Relu", "Elu", "Tanh" or "Sigmoid".
    function: str
    alpha: float
    gradient: bool


@attrs.frozen
class Convolution:
    """A cross-correlation over two or three spatial axes. Its plan takes (x, w, y)."""

    dtype: str
    x: Shape
    w: Shape
    y: Shape
    group: int
    before: Shape
    after: Shape
    strides: Shape
    dilations: Shape
    #: A power of two that divides every address.
    alignment: int = 16
    tf32: bool = False


@attrs.frozen
class Pooling:
    """Over two or three spatial axes, with the same padding at both ends. Its plan takes (x, y)."""

    dtype: str
    x: Shape
    y: Shape
    mode: Literal["max", "average", "average with padding"]
    window: Shape
    pads: Shape
    strides: Shape


@attrs.frozen
class Softmax:
    """Along the second of four axes. Its plan takes (x, y)."""

    dtype: str
    x: Shape
    log: bool


@attrs.frozen
class BatchNorm:
    """Inference, on four axes. Its plan takes (x, scale, bias, mean, variance, y)."""

    dtype: str
    x: Shape
    parameter_dtype: str
    epsilon: float


Problem: TypeAlias = Activation | Convolution | Pooling | Softmax | BatchNorm
