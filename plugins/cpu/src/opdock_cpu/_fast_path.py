"""The least that repeats an eager call of NumPy arrays, once it is checked and dispatched."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdock_core.planning import QUIET, KernelRun, Operation, Target, kernel_error


def shortcut(
    operation: Operation,
    inputs: Sequence[Any],
    given: Sequence[Any],
    result: Any,
    package: Callable[[Sequence[Any]], Any],
) -> Callable[..., Any] | None:
    """`given` is arrays, or an array and a number. None means that there is no short way."""
    target = operation.target
    if any(x is not None for x in inputs[len(given) :]):
        return None
    if any(type(x) not in (np.ndarray, int, float) for x in given):
        return None
    # Any number fits a float, where an integer dtype needs a check of each value.
    last = inputs[len(given) - 1]
    is_number = type(given[-1]) is not np.ndarray and last.dtype.kind == "f"
    if any(x is not y for x, y in zip(inputs, given[: len(given) - is_number], strict=False)):
        return None
    run = operation.runner(inputs)
    absent = [None] * (len(inputs) - len(given))

    def repeat(*arrays: Any) -> Any:
        ready = [x if x.flags.aligned else x.copy() for x in arrays]
        return package(target.detach(run([*ready, *absent], None), arrays))

    chosen: Callable[..., Any] = repeat
    is_simple = type(result) is np.ndarray and operation.schema.infer is None
    if isinstance(run, KernelRun) and is_simple and len(given) == run.arity <= 2:
        if (ufunc := _ufunc_in(run.function)) and ufunc.nin == 2 and result.ndim:
            chosen = _straight_to_ufunc(run, ufunc, result.ndim)
        elif not run.kernel.takes_context and not run.kernel.contiguous:
            chosen = _straight_to_kernel(run, target, result.dtype)
    if not is_number:
        return chosen
    dtype = last.dtype
    return lambda x, number: chosen(x, QUIET.copy().run(np.array, number, dtype))


def _ufunc_in(function: Any) -> Any:
    is_bare = type(function) is functools.partial and not function.args and not function.keywords
    return function.func if is_bare and isinstance(function.func, np.ufunc) else None


def _straight_to_ufunc(run: KernelRun, ufunc: Any, rank: int) -> Callable[..., Any]:
    """Its result is always new, and has the dtype that it had the first time."""
    quiet, function = QUIET.copy, ufunc if rank == 1 else functools.partial(ufunc, order="C")

    def repeat(a: Any, b: Any) -> Any:
        try:
            return quiet().run(function, a, b)
        except Exception as error:
            raise kernel_error(run.culprit(), error) from error

    return repeat


def _straight_to_kernel(run: KernelRun, target: Target, dtype: np.dtype[Any]) -> Callable[..., Any]:
    quiet, ndarray, function = run.context.copy, np.ndarray, run.function

    def repeat(*inputs: Any) -> Any:
        try:
            y = quiet().run(function, *inputs)
        except Exception as error:
            raise kernel_error(run.culprit(), error) from error
        if type(y) is ndarray and y.base is None and y is not inputs[0] and y is not inputs[-1]:
            if y.dtype is dtype and y.flags.carray:
                return y
        return target.detach(run.check(y), inputs)[0]

    return repeat
