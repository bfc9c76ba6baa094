"""What a library is asked to compute. A problem is also the key of its cached plan.

Tensors are packed in row-major order, hold fewer than 2**31 elements, and are never empty by the
time that a library plans for them.
"""

from typing import Literal, TypeAlias

from opdock_kernel.classes import frozen

Shape: TypeAlias = tuple[int, ...]


@frozen(cache_hash=True)
class Activation:
    """An activation or its gradient. Its plan takes (x, y), or for a gradient (y, dy, dx)."""

    #: The name of the tensors' dtype.
    dtype: str
    #: The shape of every tensor.
    x: Shape
    #: The operator: "Relu", "Elu", "Tanh" or "Sigmoid".
    function: str
    #: Elu's coefficient.
    alpha: float
    #: Whether the gradient is wanted, in place of the function.
    gradient: bool


@frozen(cache_hash=True)
class Convolution:
    """A cross-correlation over two or three spatial axes. Its plan takes (x, w, y)."""

    #: The name of the tensors' dtype.
    dtype: str
    #: The shape of the input, channels first.
    x: Shape
    #: The shape of the weights.
    w: Shape
    #: The shape of the output.
    y: Shape
    #: The number of groups that the channels are split into.
    group: int
    #: The padding at the start of each spatial axis.
    before: Shape
    #: The padding at the end of each spatial axis.
    after: Shape
    #: The stride along each spatial axis.
    strides: Shape
    #: The dilation along each spatial axis.
    dilations: Shape
    #: A power of two that divides every address.
    alignment: int = 16
    #: Whether float32 operands may be rounded to TF32.
    tf32: bool = False


@frozen(cache_hash=True)
class FusedConvolution:
    """A convolution, plus a residual, plus a bias, through a Relu.

    Its plan takes (x, w, bias, residual, y), with None for what it lacks. A planner that raises
    `NotImplementedError` leaves it to the plain convolution and a generated kernel.
    """

    #: The convolution itself. Its alignment holds for every tensor.
    convolution: Convolution
    #: Whether one value is added for each output channel.
    bias: bool
    #: Whether a tensor of the output's shape is added.
    residual: bool
    #: Whether negative results become 0.
    relu: bool

    @property
    def x(self) -> Shape:
        """The shape of the input."""
        return self.convolution.x


@frozen(cache_hash=True)
class Pooling:
    """A pooling over two or three spatial axes. Its plan takes (x, y)."""

    #: The name of the tensors' dtype.
    dtype: str
    #: The shape of the input, channels first.
    x: Shape
    #: The shape of the output.
    y: Shape
    #: What is taken of each window. Only "average with padding" counts the padding.
    mode: Literal["max", "average", "average with padding"]
    #: The size of the window along each spatial axis.
    window: Shape
    #: The padding of each spatial axis, the same at both ends.
    pads: Shape
    #: The stride along each spatial axis.
    strides: Shape


@frozen(cache_hash=True)
class Softmax:
    """A softmax along the second of four axes. Its plan takes (x, y)."""

    #: The name of the tensors' dtype.
    dtype: str
    #: The shape of the input and of the output.
    x: Shape
    #: Whether it is a LogSoftmax.
    log: bool


@frozen(cache_hash=True)
class BatchNorm:
    """A batch normalization for inference, on four axes.

    Its plan takes (x, scale, bias, mean, variance, y).
    """

    #: The name of the dtype of x and y.
    dtype: str
    #: The shape of x and y, channels first.
    x: Shape
    #: The name of the dtype of the other four tensors.
    parameter_dtype: str
    #: What is added to the variance.
    epsilon: float


Problem: TypeAlias = Activation | Convolution | FusedConvolution | Pooling | Softmax | BatchNorm
