"""Conv, alone or with what follows it."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import attrs

from opdock_core import ArgumentError, Call, Context
from opdock_gpu._cupy import cupy
from opdock_gpu._dnn.epilogue import add_epilogue
from opdock_gpu._dnn.operator import Attributes, Operator, UnsupportedError, check_sizes
from opdock_gpu._dnn.problems import Convolution, FusedConvolution, Shape
from opdock_gpu._dnn.windows import spatial_axes, unlifted


class ConvolutionOperator(Operator[Convolution]):
    problem_type = Convolution
    ops: ClassVar[tuple[str, ...]] = ("Conv",)
    priority = 60

    def describe(self, inputs: Sequence[Any], attributes: Attributes) -> Convolution:
        x, w, bias = _operands(inputs)
        group, kernel_shape = attributes["group"], attributes["kernel_shape"]
        if len(w.shape) != len(x.shape) or (kernel_shape and tuple(kernel_shape) != w.shape[2:]):
            raise UnsupportedError("needs a W that agrees with the rank of X and with kernel_shape")
        axes = spatial_axes(x.shape, w.shape[2:], attributes)
        maps, depth = w.shape[:2]
        if group < 1 or maps % group or depth * group != x.shape[1] or depth == 0:
            raise UnsupportedError("needs channels, split evenly into the groups that W has")
        if bias is not None and bias.shape != (maps,):
            raise UnsupportedError("needs one bias for each output channel")
        problem = Convolution(
            x.dtype.name,
            (*x.shape[:2], *(axis.size for axis in axes)),
            (maps, depth, *(axis.taps for axis in axes)),
            (x.shape[0], maps, *(axis.steps for axis in axes)),
            group,
            before=tuple(axis.before for axis in axes),
            # Even padding needs no copy, and suits more of a library's kernels.
            after=tuple(axis.before if axis.pads_evenly else axis.after for axis in axes),
            strides=tuple(axis.stride for axis in axes),
            dilations=tuple(axis.dilation for axis in axes),
        )
        check_sizes(problem.w, problem.y, _evened(problem).x)
        return problem

    def output_shape(self, problem: Convolution, input_shape: Shape) -> Shape:
        return unlifted(problem.y, len(input_shape))

    def compute(self, ctx: Context, problem: Convolution, inputs: Sequence[Any], y: Any) -> None:
        self._convolve(ctx, problem, inputs, y, None, relu=False)

    def _convolve(
        self, ctx: Context, problem: Convolution, inputs: Sequence[Any], y: Any, z: Any, relu: bool
    ) -> None:
        x, w, bias = _operands(inputs)
        if problem.before != problem.after and not self.runtime.library.pads_unevenly:
            x, problem = _padded(x, problem)
        addresses = [each.data.ptr for each in (x, w, bias, z, y) if each is not None]
        problem = attrs.evolve(
            problem,
            alignment=math.gcd(problem.alignment, *addresses),
            tf32=_allows_tf32(ctx) and problem.dtype == "float32",
        )
        fused = FusedConvolution(problem, bias is not None, z is not None, relu)
        has_epilogue = fused.bias or fused.residual or relu
        if has_epilogue and self.runtime.can_plan(ctx, fused):
            self.runtime.run(ctx, fused, [x, w, bias, z, y])
            return
        self.runtime.run(ctx, problem, [x, w, y])
        if has_epilogue:
            add_epilogue(ctx, y, bias, z, relu)


class FusedConvolutionOperator(ConvolutionOperator):
    """A graph's Conv, Add and Relu reach it as one node."""

    ops = spelled_ops = ("com.microsoft.FusedConv",)

    def accepts(self, call: Call) -> str | None:
        if call.attributes["activation"] not in (None, "Relu"):
            return "fuses no activation but Relu"
        # Where sizes are not fixed, each run chooses again.
        if any(x is not None and None in (x.shape or [None]) for x in call.inputs):
            return self.runtime.missing()
        return super().accepts(call)

    def describe(self, inputs: Sequence[Any], attributes: Attributes) -> Convolution:
        problem, z = super().describe(inputs, attributes), _residual(inputs)
        if z is not None and z.shape != self.output_shape(problem, inputs[0].shape):
            raise UnsupportedError("adds only a Z of the output's shape")
        return problem

    def __call__(self, *inputs: Any, ctx: Context, **attributes: Any) -> Any:
        problem = self.describe(inputs, attributes)
        y = ctx.output(0, self.output_shape(problem, inputs[0].shape), inputs[0].dtype)
        if y.size:
            self._convolve(
                ctx, problem, inputs, y, _residual(inputs), bool(attributes["activation"])
            )
        return y


def _residual(inputs: Sequence[Any]) -> Any:
    return inputs[3] if len(inputs) > 3 else None


def _operands(inputs: Sequence[Any]) -> tuple[Any, Any, Any]:
    return inputs[0], inputs[1], inputs[2] if len(inputs) > 2 else None


def _allows_tf32(ctx: Context) -> bool:
    allowed = ctx.options.get("tf32", False)
    if ctx.options.keys() - {"tf32"} or not isinstance(allowed, bool):
        raise ArgumentError(
            f"the engine's options are {dict(ctx.options)}. It takes only tf32, True or False."
        )
    return allowed


def _evened(problem: Convolution) -> Convolution:
    """Count as input whatever padding one end of an axis has more of than the other."""
    if problem.before == problem.after:
        return problem
    shared = tuple(map(min, problem.before, problem.after))
    ends = zip(problem.x[2:], problem.before, problem.after, strict=True)
    sizes = [size + abs(before - after) for size, before, after in ends]
    return attrs.evolve(problem, x=(*problem.x[:2], *sizes), before=shared, after=shared)


def _padded(x: Any, problem: Convolution) -> tuple[Any, Convolution]:
    even = _evened(problem)
    spans = zip(problem.x[2:], problem.before, even.before, strict=True)
    inside = [slice(before - shared, before - shared + size) for size, before, shared in spans]
    padded = cupy.zeros(even.x, dtype=x.dtype)
    padded[(..., *inside)] = x.reshape(problem.x)
    return padded, even
