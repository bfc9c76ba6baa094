"""Older forms of standard operators, rewritten onto the newest before dispatch.

Most versions only add dtypes, inputs or attributes, and pass through as they are. The rest have
an adapter: a body that calls the newest form.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from opdock_core._errors import ArgumentError
from opdock_core._schemas.schema import Schema
from opdock_core._schemas.standard import standard_names, standard_versions
from opdock_core._state.kernel import Body, Call

# Hints to the runtimes of the time, which change no result.
_HINTS = ("consumed_inputs", "output_sequence")
_Function = TypeVar("_Function", bound=Callable[..., Any])
#: By operator, and then by the versions that it serves: the first after them, and their first.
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


@functools.lru_cache(maxsize=1024)
def adapter_for(schema: Schema) -> Body | None:
    """Return the body that rewrites an old form as the newest, or None if it needs none."""
    for (before, since), function in sorted(ADAPTERS.get(schema.name, {}).items()):
        if since <= schema.version < before:
            return Body(schema.name, "opdock-core", function)
    return None


def newest_form(call: Call) -> Call | None:
    """Return the same call of the newest version, or None if it is that already."""
    if call.op not in standard_names() or (newest := standard_versions(call.op)[-1]) is call.schema:
        return None
    old = call.schema.attributes
    for name, value in call.attributes.items():
        if name not in newest.attributes and name not in _HINTS and old[name].is_set(value):
            raise ArgumentError(
                f"The attribute {name!r} of {call.op} version {call.schema.version} is not "
                "supported. Convert the model to a newer opset with onnx.version_converter."
            )
    kept = {name: value for name, value in call.attributes.items() if name in newest.attributes}
    newest.check_output_count(len(call.wanted))
    inputs = tuple(newest.pad_inputs(call.inputs))
    return attrs.evolve(call, schema=newest, inputs=inputs, attributes=newest.bind_attributes(kept))
