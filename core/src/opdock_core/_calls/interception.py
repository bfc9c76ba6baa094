"""Redirect `Functional` calls, so that a body or a traced function can be run in other ways."""

import abc
import contextvars
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opdock_core._calls.arguments import as_array, as_inputs
from opdock_core._calls.target import Target
from opdock_core._errors import OpdockError, bad_result, kernel_error
from opdock_core._schemas.schema import Schema
from opdock_core._state.kernel import Body, Call


class Interceptor(abc.ABC):
    """Takes the `Functional` calls that a function makes while `run` is running it."""

    def __init__(self, target: Target) -> None:
        self.target = target  #: The target whose operators the calls name.

    def adopt(self, value: Any) -> Any:
        """Convert a value that only this interceptor understands."""
        return value

    def convert(
        self, schema: Schema, given: Sequence[Any], keywords: Mapping[str, Any]
    ) -> list[Any]:
        """Turn the arguments of a call into placeholders and arrays."""
        return as_inputs(schema, given, self.target)

    @abc.abstractmethod
    def call(
        self,
        schema: Schema,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        wanted: tuple[bool, ...],
    ) -> Sequence[Any]:
        """Return a placeholder for each output. Inputs are placeholders or arrays."""

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function, and send each `Functional` call that it makes to `call`."""
        context = contextvars.copy_context()  # So that an interrupt cannot leave it set.
        context.run(INTERCEPTOR.set, self)
        return context.run(function, *args, **kwargs)

    def run_body(self, body: Body, call: Call, inputs: Sequence[Any]) -> list[Any]:
        """Run a body on placeholders, and return a value for each output asked for."""
        keywords = body.keywords(call.attributes)
        if body.takes_context:
            keywords["ctx"] = types.SimpleNamespace(wanted=call.wanted)
        culprit = f"The body of {call} from {body.plugin}"
        try:
            returned = self.run(body.function, *inputs, **keywords)
        except OpdockError as error:
            error.add_note(f"Raised in the body of {call} from {body.plugin}.")
            raise
        except Exception as error:
            raise kernel_error(culprit, error) from error
        results = split_results(returned, call, lambda: culprit)
        return [None if x is None else as_array(self.adopt(x), self.target) for x in results]


INTERCEPTOR = contextvars.ContextVar[Interceptor | None]("opdock_interceptor", default=None)


def split_results(returned: Any, call: Call, culprit: Callable[[], str]) -> list[Any]:
    """Check the count of what a kernel or body returned, and drop what was not asked for."""
    schema, wanted = call.schema, call.wanted
    several = isinstance(returned, tuple) or (
        isinstance(returned, list)
        and "sequence" not in schema.types.get(schema.outputs[0].type, ())
    )
    results = list(returned) if several else [returned]
    needed = max((i + 1 for i, flag in enumerate(wanted) if flag), default=0)
    most = len(wanted) if schema.outputs[-1].variadic else len(schema.outputs)
    if not needed <= len(results) <= most:
        raise bad_result(culprit(), f"{len(results)} output(s), where {len(wanted)} were asked for")
    results = [results[i] if flag else None for i, flag in enumerate(wanted)]
    for position, flag in enumerate(wanted):
        if flag and results[position] is None and not schema.output(position).nullable:
            raise bad_result(culprit(), f"None for {schema.output(position).name!r}")
    return results
