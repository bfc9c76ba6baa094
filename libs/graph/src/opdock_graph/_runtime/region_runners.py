"""Hold what a compiler has made of a region to the contract of a kernel."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdock_core import CPU, KernelError, OpdockError, Spec
from opdock_core.planning import TARGET, Target, kernel_error
from opdock_graph._ir.graph import Value
from opdock_graph._runtime.node_runners import mismatch, quiet
from opdock_graph._runtime.plan import picker
from opdock_graph._runtime.tasks import Run
from opdock_kernel.classes import frozen

_contiguous = functools.partial(np.asarray, order="C")
_described = operator.attrgetter("__class__", "dtype", "shape")


@frozen(eq=False, repr=False)
class Aliases:
    """A compiled region whose outputs are its inputs at these positions. A plan only moves them."""

    positions: Sequence[int]

    def __call__(self, *inputs: Any) -> list[Any]:
        return [inputs[position] for position in self.positions]


def listed(returned: Any) -> list[Any]:
    if returned is None:
        return []
    return list(returned) if isinstance(returned, (list, tuple)) else [returned]


def _context_of(target: Target) -> Any:
    own = quiet()
    own.run(TARGET.set, target)
    return own.copy


def guarded(target: Target, culprit: str) -> Callable[..., Any]:
    """Return what calls a function, with its arguments, as a kernel is called."""
    context = _context_of(target)

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            with target.activated():
                return context().run(function, *arguments)
        except OpdockError:
            raise
        except Exception as error:
            raise kernel_error(culprit, error) from error

    return call


def checked_runner(
    compiled: Callable[..., Any], culprit: str, outputs: Sequence[Value], target: Target
) -> Run:
    if isinstance(compiled, Aliases):
        return picker(compiled.positions)
    driver, names = target.driver, [value.name for value in outputs]
    expected = [
        Spec(v.dtype, v.shape and tuple(n if isinstance(n, int) else None for n in v.shape))
        for v in outputs
    ]
    context, call = _context_of(target), guarded(target, culprit)

    def invoke(inputs: Sequence[Any]) -> Any:
        return compiled(
            *[_contiguous(x) if type(x) is np.ndarray else driver.contiguous(x) for x in inputs]
        )

    def run_on_device(inputs: Sequence[Any]) -> Sequence[Any]:
        return check(listed(call(invoke, inputs)))

    checked, is_trusted = None, hasattr(compiled, "_keeps_contract")

    def run_on_host(inputs: Sequence[Any]) -> Sequence[Any]:
        nonlocal checked
        try:
            results = context().run(compiled, *map(_contiguous, inputs))
        except OpdockError:
            raise
        except Exception as error:
            raise kernel_error(culprit, error) from error
        made: list[Any] = results if type(results) is list else listed(results)
        if is_trusted and checked:
            return made
        try:
            found = [*map(_described, made)]
        except AttributeError:
            return check(made)
        if found == checked:
            return made
        made = check(made)
        checked = found if all(kind is np.ndarray for kind, *_ in found) else None
        return made

    def check(results: list[Any]) -> list[Any]:
        results = [np.asarray(x) if isinstance(x, np.generic) else x for x in results]
        if len(results) != len(expected):
            raise KernelError(f"{culprit} returned {len(results)} outputs for {len(expected)}.")
        for result in results:
            if target.locate(result) != target.device and not isinstance(result, list):
                found = type(result).__name__
                raise KernelError(f"{culprit} returned a {found}, not an array on {target.device}.")
        if problem := mismatch(results, names, expected):
            raise KernelError(f"{culprit} {problem}")
        return results

    return run_on_host if target.device.device_type == CPU else run_on_device
