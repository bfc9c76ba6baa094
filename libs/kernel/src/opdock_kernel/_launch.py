"""What a device's emitter returns, and what it needs to launch a program and to report a fault."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

from opdock_core import KernelError, as_dtype
from opdock_core.planning import kernel_error
from opdock_kernel._ir import Apply, Array, Const, Expression, Program, Size, Stage, Var
from opdock_kernel.scalar_ops import evaluate


class Executable(abc.ABC):
    """A program in the form that one type of device runs."""

    @abc.abstractmethod
    def source(self) -> str:
        """Return the generated code, for its author to read."""

    @abc.abstractmethod
    def launch(self, arguments: Sequence[Any]) -> None:
        """Run the stages in order, or queue them, on the device that is current.

        There is an argument for each of the program's parameters: one of the device's arrays, or a
        NumPy scalar of the `Var`'s dtype. Dtypes, ranks, alignment, overlap and whether an array
        may be written have all been checked.

        A program that faults stops, and the others may or may not run. Raise `fault_error` for any
        one of the faults: at once, or at the next wait if the work is queued.
        """

    def shortcut(self, example: tuple[Any, ...]) -> Callable[[tuple[Any, ...]], bool] | None:
        """Return a quicker way to launch, or None. `example` is a caller's own, valid arguments.

        That function gets the arguments of later calls, unchecked and with any None among them.
        Unless it can tell that they are of the same types, and as valid, it returns False.
        """
        return None


def fault_error(program: Program, fault: int) -> KernelError:
    """Return the error for a statement's `fault`. It is also an instance of the fault's kind."""
    entry = program.faults[fault - 1]
    return kernel_error(f"The kernel {program.name}", entry.kind(entry.message))


def grid_of(program: Program, stage: Stage, arguments: Sequence[Any]) -> tuple[int, ...]:
    """Return a stage's extents for the arguments of a launch. None is negative."""
    given: dict[Array | Var, Any] = dict(zip(program.parameters, arguments, strict=True))

    def value(expression: Expression) -> Any:
        match expression:
            case Size(array, axis):
                return given[array].shape[axis]
            case Var():
                return given[expression]
            case Const(dtype, number):
                return as_dtype(dtype).type(number)
        assert isinstance(expression, Apply)
        return evaluate(expression.op, expression.dtype, *map(value, expression.operands))

    return tuple(max(int(value(extent)), 0) for extent in stage.extents)
