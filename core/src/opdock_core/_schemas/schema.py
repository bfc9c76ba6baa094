"""Operator schemas, and the checks that a call must pass before any kernel runs."""

import inspect
import keyword
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from opdock_core._errors import ArgumentError, did_you_mean, either
from opdock_core._host import check_bytes
from opdock_core._schemas.attributes import Attribute
from opdock_core._schemas.dtypes import as_dtype
from opdock_core._schemas.spec import Spec


@attrs.frozen
class Parameter:
    """An input or an output of an operator."""

    name: str  #: Its name in the operator's signature.
    #: Its type variable. Parameters with the same one have the same dtype.
    type: str
    optional: bool = False  #: Whether it may be left out.
    variadic: bool = False  #: Whether it takes any number of values.
    #: Whether the values of this variadic parameter may differ in type.
    mixed: bool = False
    #: Whether it may be an ONNX optional, so that None is a value.
    nullable: bool = False
    #: Whether it is a host input, as a shape is, which arrives as a NumPy array on every device.
    host: bool = False


@attrs.frozen(eq=False)
class Schema:
    """One version of an operator: what it takes and what it gives."""

    name: str  #: The operator's name, with its domain: "Add", "acme.Swish".
    version: int  #: The opset at which this form of the operator begins.
    inputs: tuple[Parameter, ...]  #: The inputs, in order.
    outputs: tuple[Parameter, ...]  #: The outputs, in order.
    attributes: Mapping[str, Attribute]  #: The attributes, by name.
    #: The dtype names that each type variable allows. One that is absent allows all.
    types: Mapping[str, frozenset[str]]
    doc: str = ""  #: The operator's description.
    plugin: str = "opdock-core"  #: The plugin that declared it.
    side_effects: bool = False  #: Whether a model must neither fold it nor drop it.
    infer: Callable[..., Any] | None = None  #: The shape rule given to `Registry.declare`.
    default: bool = False  #: Whether it gives way to another declaration of this version.

    @property
    def domain(self) -> str:
        """The part of the name before its last dot; "" for ONNX's default domain."""
        return self.name.rpartition(".")[0]

    def input(self, position: int) -> Parameter:
        """Return the parameter that takes the input at `position`."""
        return self.inputs[min(position, len(self.inputs) - 1)]

    def output(self, position: int) -> Parameter:
        """Return the parameter that gives the output at `position`."""
        return self.outputs[min(position, len(self.outputs) - 1)]

    def pad_inputs(self, inputs: Sequence[Any]) -> list[Any]:
        """Check the number of inputs, and return them with None for each absent one."""
        variadic = bool(self.inputs) and self.inputs[-1].variadic
        fixed = len(self.inputs) - variadic
        if len(inputs) > fixed and not variadic:
            raise self._error(f"takes {_count(fixed, 'input')} at most, but got {len(inputs)}.")
        padded = [*inputs, *[None] * (fixed - len(inputs))]
        for position in range(max(len(padded), len(self.inputs))):
            formal = self.input(position)
            absent = position >= len(inputs) or (inputs[position] is None and not formal.nullable)
            if absent and not formal.optional:
                raise self._error(f"needs its input {formal.name!r}.")
        return padded

    def check_output_count(self, count: int) -> None:
        if count < 1 or (count > len(self.outputs) and not self.outputs[-1].variadic):
            raise self._error(f"has {_count(len(self.outputs), 'output')}, so cannot give {count}.")
        if count > 1024:
            check_bytes(count * 128, f"The list of {count:,} outputs of {self.name}")

    def bind_attributes(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return every attribute as its declared type, with defaults filled in."""
        for name in given:
            if name not in self.attributes:
                hint = did_you_mean(name, self.attributes)
                raise self._error(f"has no attribute {name!r}.{hint}")
        bound = {}
        for name, attribute in self.attributes.items():
            value = given.get(name)
            if value is None:
                if attribute.required:
                    raise self._error(f"needs its attribute {name!r} ({attribute.type}).")
                value = attribute.default
            try:
                bound[name] = None if value is None else attribute.convert(value)
            except TypeError:
                problem = f"expects {attribute.type} for its attribute {name!r}, but got {value!r}."
                raise self._error(problem) from None
        return bound

    def bind_types(self, inputs: Sequence[Spec | None]) -> dict[str, str]:
        """Check the inputs' dtypes, and return the dtype name of each type variable they fix."""
        bound: dict[str, str] = {}
        first: dict[str, str] = {}
        for position, spec in enumerate(inputs):
            if spec is None or (found := spec.type_name) is None:
                continue
            formal = self.input(position)
            allowed = self.types.get(formal.type)
            if allowed is not None and found not in allowed:
                raise self._error(
                    f"expects {either(sorted(allowed))} for its input {formal.name!r}, "
                    f"but got {found}. Cast it first."
                )
            if not formal.mixed and bound.setdefault(formal.type, found) != found:
                raise self._error(
                    f"needs one dtype for {first[formal.type]!r} and {formal.name!r}, "
                    f"but got {bound[formal.type]} and {found}. Cast one of them."
                )
            first.setdefault(formal.type, formal.name)
        return bound

    def output_types(self, position: int, bound: Mapping[str, str]) -> frozenset[str] | None:
        """Return the dtype names that an output may have, or None for any."""
        formal = self.output(position)
        if formal.type in bound and not formal.mixed:
            return frozenset([bound[formal.type]])
        return self.types.get(formal.type)

    def inferred(self, inputs: Sequence[Spec | None], attributes: Mapping[str, Any]) -> list[Spec]:
        """Return what `infer` says of the first outputs: nothing, unless all inputs have shapes."""
        if self.infer is None or any(x and (x.shape is None or x.dtype is None) for x in inputs):
            return []
        answer = self.infer(*inputs, **attributes)
        single = isinstance(answer, Spec) or not isinstance(answer[0], Spec | tuple | list)
        specs = [x if isinstance(x, Spec) else Spec(*x) for x in ([answer] if single else answer)]
        return [x if x.dtype is None else Spec(as_dtype(x.dtype), x.shape) for x in specs]

    def signature(self) -> inspect.Signature:
        """Return the inputs and attributes as a Python signature."""
        python = inspect.Parameter
        parameters, loose = [], False
        for formal in self.inputs:
            clash = keyword.iskeyword(formal.name) or formal.name in self.attributes
            name = formal.name + "_" * clash
            loose |= formal.optional
            if formal.variadic:
                parameters.append(python(name, python.VAR_POSITIONAL))
            else:
                default = None if loose else python.empty
                parameters.append(python(name, python.POSITIONAL_OR_KEYWORD, default=default))
        for name, attribute in self.attributes.items():
            default = python.empty if attribute.required else attribute.default
            kind = _Verbatim(attribute.type)
            parameters.append(python(name, python.KEYWORD_ONLY, default=default, annotation=kind))
        return inspect.Signature(parameters)

    def __str__(self) -> str:
        outputs = ", ".join("*" * formal.variadic + formal.name for formal in self.outputs)
        return f"{self.name}{self.signature()} -> {outputs}"

    def _error(self, problem: str) -> ArgumentError:
        return ArgumentError(f"{self.name} {problem}\n  Signature: {self}")


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
