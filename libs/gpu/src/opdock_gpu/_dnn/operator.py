"""What the operators share: one description of a call serves to accept it and to run it."""

import abc
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from opdock_core import Call, Context
from opdock_gpu._dnn.problems import Problem, Shape
from opdock_gpu._dnn.runtime import Runtime
from opdock_kernel.classes import frozen

_Problem = TypeVar("_Problem", bound=Problem)
Attributes = Mapping[str, Any]

#: Both libraries take sizes and strides as C ints.
_INT_LIMIT = 2**31


class UnsupportedError(ValueError):
    """Why no library can run a call. A call that is simply wrong is left to a portable kernel."""


def check_sizes(*shapes: Shape) -> None:
    if any(math.prod(shape) >= _INT_LIMIT for shape in shapes):
        raise UnsupportedError("takes tensors of fewer than 2**31 elements")


def check_ints(values: Sequence[int]) -> None:
    if max(values) >= _INT_LIMIT:
        raise UnsupportedError("takes strides, dilations and padded sizes below 2**31")


@frozen(eq=False)
class Operator(abc.ABC, Generic[_Problem]):
    """The kernel of one operator on one library."""

    runtime: Runtime
    op: str

    problem_type: ClassVar[type]
    ops: ClassVar[tuple[str, ...]]
    #: Below generated code, which can also be fused with its neighbours.
    priority: ClassVar[int] = 40

    @abc.abstractmethod
    def describe(self, inputs: Sequence[Any], attributes: Attributes) -> _Problem:
        """Read only `.dtype` and `.shape` of the inputs. Raise `UnsupportedError` to decline."""

    def accepts(self, call: Call) -> str | None:
        if reason := self.runtime.missing():
            return reason
        if any(call.wanted[1:]):
            return "gives only the first output"
        try:
            problem = self.describe(call.inputs, call.attributes)
            check_sizes(problem.x)
        except UnsupportedError as error:
            return str(error)
        library = self.runtime.library
        if reason := library.refusal(problem):
            return reason
        if not call.by_name and (deviation := library.deviation(problem)):
            return f"{deviation}, so it runs this only when asked for by name"
        return None

    def __call__(self, *inputs: Any, ctx: Context, **attributes: Any) -> Any:
        problem = self.describe(inputs, attributes)
        y = ctx.output(0, self.output_shape(problem, inputs[0].shape), inputs[0].dtype)
        if y.size:
            self.compute(ctx, problem, inputs, y)
        return y

    def output_shape(self, problem: _Problem, input_shape: Shape) -> Shape:
        return input_shape

    def compute(self, ctx: Context, problem: _Problem, inputs: Sequence[Any], y: Any) -> None:
        self.runtime.run(ctx, problem, [*inputs, y])
