"""Kernels and bodies, and the description of a call that they are chosen for."""

import contextlib
import dis
import functools
import inspect
import itertools
import types
import warnings
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

import attrs

from opdock_core._device import DeviceOption
from opdock_core._errors import RegistrationError, did_you_mean, either
from opdock_core._schemas.schema import Schema
from opdock_core._schemas.spec import Spec


@attrs.frozen
class Call:
    """All that `accepts` may know of a call: dtypes, shapes and attributes, but no data."""

    schema: Schema  #: The version of the operator that is called.
    #: The dtype and shape of each input; None where an input is absent.
    inputs: tuple[Spec | None, ...]
    attributes: Mapping[str, Any]  #: Every attribute, with defaults filled in.
    #: A flag for each output asked for.
    wanted: tuple[bool, ...]
    device: DeviceOption  #: The device that it is to run on.
    #: "call" if it runs alone; "body" or "graph" if a compiler may fuse it with its neighbours.
    origin: str = "call"
    #: Whether the caller asked for this kernel's engine by name.
    by_name: bool = False

    @property
    def op(self) -> str:
        """The operator's name."""
        return self.schema.name

    def __str__(self) -> str:
        inputs = (f"{self.schema.input(i).name}: {x}" for i, x in enumerate(self.inputs) if x)
        return f"{self.op}({', '.join(inputs)})"


@attrs.frozen(eq=False, slots=False, init=False, repr=False)
class _Implementation:
    op: str  #: The name of the operator that it computes.
    plugin: str  #: The plugin that registered it.
    function: Callable[..., Any] = attrs.field(repr=False)  #: The function that was registered.

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        try:
            return inspect.signature(self.function)
        except (TypeError, ValueError) as error:
            raise RegistrationError(
                f"{self.op}: the signature of {self.function!r} cannot be read. "
                "Wrap it in a plain function."
            ) from error

    @functools.cached_property
    def takes_context(self) -> bool:
        return "ctx" in self._signature.parameters

    def takes(self, attribute: str) -> bool:
        parameters = self._signature.parameters
        if attribute in parameters and parameters[attribute].kind is inspect.Parameter.KEYWORD_ONLY:
            return True
        return any(python.kind is python.VAR_KEYWORD for python in parameters.values())

    def keywords(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of the attributes that the function takes."""
        return {name: value for name, value in attributes.items() if self.takes(name)}


@attrs.frozen(eq=False, slots=False)
class Kernel(_Implementation):
    """A function that computes one operator on one type of device."""

    device_type: str  #: The type of device that it runs on.
    engine: str  #: The name of its engine, in upper case.
    priority: int  #: Its rank in dispatch: the highest that accepts a call wins.
    dtypes: frozenset[str] | None  #: The dtype names that the first input may have; None for any.
    opsets: frozenset[int] | None  #: The opsets whose forms it computes; None for the newest.
    #: The test that returns None for a call, or the reason to decline it.
    accepts: Callable[[Call], str | None] | None = attrs.field(repr=False)
    contiguous: bool = attrs.field(repr=False)  #: Whether strided inputs are made contiguous first.
    reads_shapes: bool = attrs.field(default=True, repr=False)  #: Whether `accepts` needs shapes.
    #: By the name of a parameter, the function that its input goes through first.
    prepare: Mapping[str, Callable[[Any], Any]] = attrs.field(factory=dict, repr=False)

    @functools.cached_property
    def max_inputs(self) -> int | None:
        """How many inputs the function takes, or None for any number."""
        kinds = [
            python.kind for name, python in self._signature.parameters.items() if name != "ctx"
        ]
        if inspect.Parameter.VAR_POSITIONAL in kinds:
            return None
        return sum(kind < inspect.Parameter.VAR_POSITIONAL for kind in kinds)

    def bound(self, attributes: Mapping[str, Any], constants: Set[int]) -> Callable[..., Any]:
        """Return the function of the inputs alone, which a node keeps for all its runs."""
        function, keywords = self.function, self.keywords(attributes)
        bind: Any = getattr(type(function), "__opdock_bind__", functools.partial)
        function = bind(function, **keywords) if keywords else function
        steps = dict(enumerate(map(self.prepare.get, self._signature.parameters)))
        kept: dict[int, Any] = {}

        def ready(at: int, x: Any) -> Any:
            if at not in kept and x is not None and (step := steps.get(at)):
                return kept.setdefault(at, step(x)) if at in constants else step(x)
            return kept.get(at, x)

        def prepared(*inputs: Any, **ctx: Any) -> Any:
            return function(*itertools.starmap(ready, enumerate(inputs)), **ctx)

        return prepared if self.prepare else function

    def unfit_for(self, call: Call) -> str | None:
        """Say why the signature or `dtypes` rule the call out. `accepts` is not asked."""
        if call.schema.default and any(self._mismatches(call.schema, {*call.attributes})):
            return "was written for another declaration of the operator"
        first = call.inputs[0].type_name if call.inputs and call.inputs[0] else None
        if self.dtypes is not None and first is not None and first not in self.dtypes:
            return f"takes {either(sorted(self.dtypes)) if self.dtypes else 'no dtype'}"
        for position, spec in enumerate(call.inputs):
            if spec is not None and self.max_inputs is not None and position >= self.max_inputs:
                return f"does not take the input {call.schema.input(position).name!r}"
        for name, value in call.attributes.items():
            if not self.takes(name) and call.schema.attributes[name].is_set(value):
                return f"does not take the attribute {name!r}"
        return None

    def check_signature(self, schemas: list[Schema]) -> None:
        """Refuse a function that cannot be called as every one of these versions would call it."""
        known = {name for schema in schemas for name in schema.attributes}
        for schema in schemas:
            if problem := next(self._mismatches(schema, known), None):
                text = f"The {self.engine} kernel of {self.op} from {self.plugin} {problem}\n"
                text += f"  Kernel:   {self._signature}\n  Operator: {schema}"
                if not schema.default:
                    raise RegistrationError(text)
                warnings.warn(f"{text}\nIt is dormant until that is declared anew.", stacklevel=3)

    def _mismatches(self, schema: Schema, attributes: set[str]) -> Iterator[str]:
        inputs = {formal.name for formal in schema.inputs}
        variadic = bool(schema.inputs) and schema.inputs[-1].variadic
        position, bound = 0, getattr(self.function, "keywords", ())
        for name, python in self._signature.parameters.items():
            needed = python.default is python.empty
            if python.kind < python.VAR_POSITIONAL:
                if name == "ctx" or (name in attributes and name not in inputs):
                    yield f"takes {name!r} by position. Put `*` before it."
                position += 1
                if needed and position > len(schema.inputs) and not variadic:
                    yield f"needs the input {name!r}, which the operator lacks."
            elif python.kind is python.KEYWORD_ONLY and name not in ("ctx", *bound):
                if name not in (schema.attributes if needed else attributes):
                    yield f"takes {name!r}, which is no attribute.{did_you_mean(name, attributes)}"
        for name in set(self.prepare) - set(list(self._signature.parameters)[:position]):
            yield f"prepares {name!r}, which is none of its positional parameters."
        if self.max_inputs is not None:
            for formal in schema.inputs[position:]:
                if not formal.optional:
                    yield f"does not take the input {formal.name!r}."
        for name, attribute in schema.attributes.items():
            if attribute.required and not self.takes(name):
                yield f"does not take the required attribute {name!r}."


@attrs.frozen(eq=False, slots=False)
class Body(_Implementation):
    """An operator written in terms of others, so that it runs on any device that has those."""

    #: The operators that it calls, where they cannot be read from its code.
    uses: frozenset[str] | None = None
    #: It gives way to any other body.
    default: bool = False

    @functools.cached_property
    def mentions(self) -> frozenset[str]:
        """Names that may be operators that it calls."""
        return frozenset(_mentions(self.function, set())) if self.uses is None else self.uses


def _mentions(function: Any, seen: set[Any]) -> Iterator[str]:
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function) if isinstance(function, types.FunctionType) else None
    if not isinstance(function, types.FunctionType) or function in seen:
        return
    seen.add(function)
    if function.__module__ == "opdock.Functional":
        yield function.__name__
        return
    scope = function.__globals__.copy()
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is still empty.
            scope[name] = cell.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes += [item for item in code.co_consts if isinstance(item, types.CodeType)]
        for step, following in itertools.pairwise(dis.get_instructions(code)):
            is_text = step.opname == "LOAD_CONST" and isinstance(step.argval, str)
            is_key = is_text and ("." in step.argval or following.opname.startswith("BINARY_"))
            if is_key or step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                yield step.argval
            elif step.opname == "BINARY_OP" and step.argrepr in ("@", "@="):
                yield "MatMul"  # Any other operator may as well be arithmetic on sizes.
            elif step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                yield from _mentions(scope.get(step.argval), seen)
