"""Hold each launch of an `opdock.jit` function to the same call of its `py_func`."""

import contextlib
import functools
import inspect
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np

from opdock.testing._comparing import close, compare, tolerance_of
from opdock.testing._references import fresh
from opdock.testing._report import Fault
from opdock_core.planning import Target
from opdock_kernel.observing import observed, parallel_backwards

#: Of a launch's arrays together. Python would take too long over more.
_MAX_ELEMENTS = 5000


@attrs.define
class Launches:
    """What became of the launches of one kernel."""

    count: int = 0
    #: The functions that agreed with Python at least once.
    agreed: set[str] = attrs.Factory(set)


@contextlib.contextmanager
def beside_python(target: Target, launches: Launches) -> Iterator[list[Fault]]:
    """Yield a list of the differences. Raised, they would be taken for the kernel's own errors."""
    faults: list[Fault] = []

    def observe(function: Any, args: Any, kwargs: Any, launch: Callable[[], Any]) -> Any:
        launches.count += 1
        try:
            given = inspect.signature(function).bind(*args, **kwargs).arguments
        except TypeError:
            return launch()
        arrays = {name: x for name, x in given.items() if _is_array(target, x)}
        if not 0 < sum(math.prod(x.shape) for x in arrays.values()) <= _MAX_ELEMENTS:
            return launch()
        before = {name: fresh(target.place(x, host=True)) for name, x in arrays.items()}
        result = launch()
        after = {name: target.place(x, host=True) for name, x in arrays.items()}
        try:
            if _agrees(function, given, before, after):
                launches.agreed.add(function.__name__)
        except Fault as fault:
            faults.append(fault)
        return result

    with observed(observe):
        yield faults


def _is_array(target: Target, x: Any) -> bool:
    return not isinstance(x, np.generic) and target.locate(x) is not None


def _agrees(
    function: Any, given: dict[str, Any], before: dict[str, Any], after: dict[str, Any]
) -> bool:
    """Return False if Python cannot tell, as where `math` raises and a kernel gives NaN."""
    name = function.__name__
    agree = functools.partial(close, least=tolerance_of(*before.values()))
    with parallel_backwards():
        backwards = _in_python(function, given, before)
    if (forwards := _in_python(function, given, before)) is None:
        return False
    try:
        for array, found in (backwards or {}).items():
            compare(array, found, forwards[array], agree)
    except Fault as fault:
        raise Fault(
            "race",
            f"the iterations of parallel() in {name} depend on each other\n"
            f"Run backwards, {fault.detail}. Use range() for a loop whose order matters.",
        ) from None
    try:
        for array, expected in forwards.items():
            compare(array, after[array], expected, agree)
    except Fault as fault:
        raise Fault("value", f"in {name}, {fault.detail} as from its py_func") from None
    return True


def _in_python(function: Any, given: dict[str, Any], before: dict[str, Any]) -> Any:
    """Return the arrays as Python leaves them, or None if it raises."""
    arrays = {name: x.copy() for name, x in before.items()}
    call = inspect.BoundArguments(inspect.signature(function), given | arrays)
    try:
        with warnings.catch_warnings(action="ignore"):
            function(*call.args, **call.kwargs)
    except (ArithmeticError, ValueError, IndexError):
        return None
    return arrays
