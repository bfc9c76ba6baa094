"""Read a schema from the signature of a Python function."""

import collections.abc
import inspect
import types as python_types
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from opdock_core._errors import RegistrationError
from opdock_core._schemas.attributes import Attribute
from opdock_core._schemas.dtypes import NAMES, as_dtype, dtype_name
from opdock_core._schemas.schema import Parameter, Schema

Types: TypeAlias = Mapping[str, str | Collection[Any]] | Collection[Any]

#: Keywords that `Functional` keeps for itself.
RESERVED = ("device_option", "engine", "num_outputs", "out")
_SCALARS = {int: "int", float: "float", bool: "bool", str: "str"}


def schema_from_function(
    name: str,
    function: Callable[..., Any],
    plugin: str,
    version: int,
    outputs: str | Sequence[str],
    types: Types | None,
    *rest: Any,
) -> Schema:
    """Positional parameters become inputs, and keyword-only ones attributes."""
    if not isinstance(name, str) or not name.rpartition(".")[2].isidentifier():
        raise RegistrationError(f"{name!r} cannot name an operator. Write it like 'acme.Swish'.")
    if not isinstance(version, int) or version < 1:
        raise RegistrationError(f"{name}: version must be a positive integer, not {version!r}.")
    inputs, attributes = [], {}
    for python in inspect.signature(function).parameters.values():
        if python.name in RESERVED or python.kind is python.VAR_KEYWORD:
            raise RegistrationError(
                f"{name} cannot have the parameter {python}. "
                f"Name each attribute, and avoid {', '.join(RESERVED)}."
            )
        if python.kind is not python.KEYWORD_ONLY:
            inputs.append(_input(name, python))
        elif python.name != "ctx":
            attributes[python.name] = _attribute(name, function, python)
    results = [_output(text) for text in ([outputs] if isinstance(outputs, str) else outputs)]
    _check_outputs(name, results)
    variables, allowed = _type_variables(name, types, [row["name"] for row in inputs + results])

    def parameters(rows: list[dict[str, Any]]) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(type=variables[row["name"]], **row)
            if row["name"] in variables
            else Parameter(type=f"any {row['name']}", mixed=True, **row)
            for row in rows
        )

    doc, (infer, side_effects, default) = inspect.getdoc(function) or "", rest
    signature = parameters(inputs), parameters(results), attributes, allowed
    return Schema(name, version, *signature, doc, plugin, side_effects, infer, default)


def _input(op: str, python: inspect.Parameter) -> dict[str, Any]:
    if python.default is not python.empty and python.default is not None:
        raise RegistrationError(
            f"{op}: the input {python.name!r} can only default to None. "
            "If it is an attribute, put `*` before it."
        )
    variadic = python.kind is python.VAR_POSITIONAL
    return {
        "name": python.name,
        "optional": variadic or python.default is None,
        "variadic": variadic,
    }


def _output(text: str) -> dict[str, Any]:
    return {"name": text.strip("*?"), "optional": text.endswith("?"), "variadic": text[:1] == "*"}


def _check_outputs(op: str, rows: list[dict[str, Any]]) -> None:
    names = [row["name"] for row in rows]
    distinct = names and len(set(names)) == len(names) and all(map(str.isidentifier, names))
    if not distinct or any(row["variadic"] for row in rows[:-1]):
        raise RegistrationError(
            f"{op}: outputs must be distinct names, such as ('Y', 'Mask?', '*Rest'), where '?' "
            "marks an optional one and '*' a variadic last one."
        )


def _attribute(op: str, function: Callable[..., Any], python: inspect.Parameter) -> Attribute:
    required = python.default is python.empty
    default = None if required else python.default
    annotation = python.annotation
    if annotation is python.empty:
        listed = isinstance(default, list | tuple) and default
        annotation = python_types.GenericAlias(list, type(default[0])) if listed else type(default)  # type: ignore[index]
    kind = _attribute_type(annotation, getattr(inspect.unwrap(function), "__globals__", {}))
    if kind is None:
        raise RegistrationError(
            f"{op}: annotate the attribute {python.name!r} as int, float, bool, str, "
            "a list of one of those, or numpy.ndarray."
        )
    try:
        converted = None if default is None else Attribute(python.name, kind).convert(default)
    except TypeError:
        raise RegistrationError(
            f"{op}: the default of {python.name!r}, {default!r}, is not of type {kind}."
        ) from None
    return Attribute(python.name, kind, required, converted)


def _attribute_type(annotation: Any, scope: dict[str, Any]) -> str | None:
    # One at a time, since the annotations of inputs may name what exists only for a type checker.
    holder = python_types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        annotation = typing.get_type_hints(holder, scope)["it"]
    except NameError:
        return None
    origin = typing.get_origin(annotation)
    arguments = set(typing.get_args(annotation)) - {type(None), Ellipsis}
    if annotation is np.ndarray or origin is np.ndarray:
        return "tensor"
    if origin in (typing.Union, python_types.UnionType) and len(arguments) == 1:
        return _attribute_type(arguments.pop(), scope)
    if origin in (list, tuple, collections.abc.Sequence) and len(arguments) == 1:
        element = _SCALARS.get(arguments.pop())
        return element and f"list[{element}]"
    return _SCALARS.get(annotation)


def _type_variables(
    op: str, types: Types | None, names: list[str]
) -> tuple[dict[str, str], dict[str, frozenset[str]]]:
    """Return the type variable of each constrained parameter, and what each variable allows."""
    if types is None:
        return {}, {}
    if not isinstance(types, Mapping):
        return dict.fromkeys(names, "T"), {"T": dtype_names(types)}
    variables, allowed = {}, {}
    for key, value in types.items():
        if isinstance(value, str) and value not in NAMES:
            variables[key] = value
            variables.setdefault(value, value)
        else:
            variables[key] = key
            allowed[key] = dtype_names(value)
    used = {variables[name] for name in names if name in variables}
    for key in types:
        if key not in names and key not in used:
            raise RegistrationError(
                f"{op}: types= mentions {key!r}, which is none of {', '.join(names)}, "
                "nor a type variable that they use."
            )
    return variables, allowed


def dtype_names(dtypes: str | Collection[Any]) -> frozenset[str]:
    """Return the names of the dtypes, without importing the library of any that is named."""
    known = (*NAMES, "sequence", "map")
    return frozenset(
        dtype if isinstance(dtype, str) and dtype in known else dtype_name(as_dtype(dtype))
        for dtype in ([dtypes] if isinstance(dtypes, str) else dtypes)
    )
