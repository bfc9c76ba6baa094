"""The table of adapters. Each takes an old form's inputs and attributes, and calls newer forms.

In a graph, reading a dtype, rank or size that is not known yet puts the adapter off until the
node runs. So an adapter reads only what it must, and uses `.spec` where it can do without.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

#: By operator, and then by the first version that no longer needs the adapter and the first that
#: does.
ADAPTERS: dict[str, dict[tuple[float, int], Callable[..., Any]]] = defaultdict(dict)


def adapts(
    ops: str, *, since: int = 1, before: float = math.inf
) -> Callable[[_Function], _Function]:
    """An adapter of several operators gets the operator's name as its first argument."""

    def add(function: _Function) -> _Function:
        for op in ops.split():
            adapter = functools.partial(function, op) if " " in ops else function
            ADAPTERS[op][before, since] = adapter
        return function

    return add
