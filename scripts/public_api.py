"""Read the public API from the source: signatures, docstrings and `#:` comments.

Nothing is imported, so the result is the same with every Python and on every machine.
"""

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import attrs

ROOT = Path(__file__).parent.parent
SOURCES = [ROOT / "src", ROOT / "core/src", *ROOT.glob("libs/*/src")]
_SHOWN_DUNDERS = ("__call__", "__getitem__")


@attrs.frozen
class Definition:
    """A module, class, function, method, field or constant."""

    kind: Literal["module", "class", "function", "value"]
    name: str
    #: The module that defines it.
    origin: str
    doc: str
    #: As in the source, without `self`. None for what cannot be called.
    parameters: tuple[str, ...] | None = None
    #: A value's type, or the type that a function returns.
    annotation: str = ""
    #: A constant's value, if it is short.
    value: str = ""
    #: A function's decorators, or a class's bases.
    qualifiers: tuple[str, ...] = ()
    members: tuple["Definition", ...] = ()


@attrs.frozen
class _Source:
    module: str
    lines: list[str]
    tree: ast.Module

    def comment_on(self, node: ast.stmt) -> str:
        """Return the `#:` comment after a statement, or else the one above it."""
        if after := re.search(r"  #: (.*)", self.lines[node.end_lineno - 1]):
            return after[1]
        above = []
        for line in reversed(self.lines[: node.lineno - 1]):
            if not line.lstrip().startswith("#:"):
                break
            above.insert(0, line.lstrip()[2:].strip())
        return "\n".join(above)


@functools.cache
def _source(module: str) -> _Source | None:
    stem = module.replace(".", "/")
    for path in (root / f"{stem}{end}" for root in SOURCES for end in (".py", "/__init__.py")):
        if path.exists():
            text = path.read_text("utf-8")
            return _Source(module, text.splitlines(), ast.parse(text))
    return None


def _defined_name(node: ast.stmt) -> str | None:
    match node:
        case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return None


def _under_type_checking(node: ast.stmt) -> list[ast.stmt]:
    """A module that imports its names late states them for the type checker."""
    is_guard = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
    return [x for x in node.body if isinstance(x, ast.ImportFrom)] if is_guard else [node]


def _find(module: str, name: str) -> tuple[_Source, ast.stmt | ast.Module] | None:
    """Follow imports to the statement that defines a name. None if it is not opdock's."""
    if (source := _source(module)) is None:
        return None
    if submodule := _source(f"{module}.{name}"):
        return submodule, submodule.tree
    # The last definition wins, which skips overloads.
    statements = (x for top in source.tree.body for x in _under_type_checking(top))
    for node in reversed([*statements]):
        if _defined_name(node) == name:
            return source, node
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return _find(node.module, alias.name)
    return None


def _text(node: ast.expr | None) -> str:
    """Return an expression as the formatter writes it."""
    text = ast.unparse(node) if node else ""
    return text if '"' in text else text.replace("'", '"')


def _type(node: ast.expr | None) -> str:
    return _text(node) if "Literal" in _text(node) else _text(node).replace('"', "")


def _parameter(name: str, annotation: ast.expr | None, default: str = "") -> str:
    if annotation is None:
        return f"{name}={default}" if default else name
    return f"{name}: {_type(annotation)}" + (f" = {default}" if default else "")


def _parameters(arguments: ast.arguments) -> tuple[str, ...]:
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    found = [
        _parameter(each.arg, each.annotation, _text(default))
        for each, default in zip(positional, defaults, strict=True)
    ]
    if arguments.posonlyargs:
        found.insert(len(arguments.posonlyargs), "/")
    if rest := arguments.vararg:
        found.append(_parameter(f"*{rest.arg}", rest.annotation))
    elif arguments.kwonlyargs:
        found.append("*")
    for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        found.append(_parameter(each.arg, each.annotation, _text(default)))
    if rest := arguments.kwarg:
        found.append(_parameter(f"**{rest.arg}", rest.annotation))
    return tuple(each for each in found if each not in ("self", "cls"))


def _decorators(node: ast.FunctionDef | ast.ClassDef) -> list[str]:
    return [_text(each).partition("(")[0].rpartition(".")[2] for each in node.decorator_list]


def _function(source: _Source, node: ast.FunctionDef) -> Definition:
    doc, returns, decorators = ast.get_docstring(node) or "", _type(node.returns), _decorators(node)
    if {"property", "cached_property"} & set(decorators):
        return Definition("value", node.name, source.module, doc, annotation=returns)
    shown = tuple(name for name in decorators if name.endswith(("method", "contextmanager")))
    parameters = _parameters(node.args)
    return Definition("function", node.name, source.module, doc, parameters, returns, "", shown)


def _value(source: _Source, node: ast.Assign | ast.AnnAssign, name: str) -> Definition:
    annotation = _type(getattr(node, "annotation", None))
    return Definition("value", name, source.module, source.comment_on(node), None, annotation)


def _body(source: _Source, node: ast.ClassDef) -> Iterator[tuple[_Source, ast.stmt]]:
    """Yield the statements of a class, after those of its private bases."""
    for base in map(_text, node.bases):
        if base.startswith("_") and (found := _find(source.module, base)):
            yield from _body(*found)
    yield from ((source, statement) for statement in node.body)


def _field_parameters(body: list[tuple[_Source, ast.stmt]], kw_only: bool) -> tuple[str, ...]:
    """Return the parameters that attrs or NamedTuple makes of the fields."""
    positional, keywords = [], []
    for _, node in body:
        if not isinstance(node, ast.AnnAssign) or "ClassVar" in _text(node.annotation):
            continue
        default, options = _text(node.value), {}
        if default.startswith("attrs.field("):
            options = {each.arg: _text(each.value) for each in node.value.keywords}
            default = options.get("default", "..." if "factory" in options else "")
        if default.startswith(("attrs.Factory(", "lambda")):
            default = "..."
        if options.get("init") != "False":
            group = keywords if kw_only or options.get("kw_only") == "True" else positional
            group.append(_parameter(node.target.id.lstrip("_"), node.annotation, default))
    return (*positional, *(["*", *keywords] if keywords else []))


def _instance_attributes(source: _Source, init: ast.FunctionDef) -> Iterator[Definition]:
    types = {each.arg: _type(each.annotation) for each in init.args.args + init.args.kwonlyargs}
    for node in init.body:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            for name in re.findall(r"\bself\.(\w+)", _text(target)):
                found = _value(source, node, name)
                yield attrs.evolve(found, annotation=found.annotation or types.get(name, ""))


def _class(source: _Source, node: ast.ClassDef) -> Definition:
    body, bases = list(_body(source, node)), [_text(base) for base in node.bases]
    has_fields = {"frozen", "define"} & set(_decorators(node)) or "NamedTuple" in bases
    kw_only = any("kw_only=True" in _text(each) for each in node.decorator_list)
    parameters = _field_parameters(body, kw_only) if has_fields else None
    doc, members = ast.get_docstring(node) or "", {}
    for origin, statement in body:
        if (name := _defined_name(statement)) == "__init__":
            parameters = _parameters(statement.args)
            doc = "\n\n".join(filter(None, [doc, ast.get_docstring(statement)]))
            members |= {each.name: each for each in _instance_attributes(origin, statement)}
        elif isinstance(statement, ast.FunctionDef):
            if "setter" not in _decorators(statement):
                members[name] = _function(origin, statement)
        elif isinstance(statement, ast.Assign | ast.AnnAssign) and name:
            members[name] = _value(origin, statement, name)
    return Definition(
        "class",
        node.name,
        source.module,
        doc,
        parameters,
        qualifiers=tuple(base for base in bases if not base.startswith("_")),
        members=tuple(
            member
            for name, member in members.items()
            if not name.startswith("_") or (name in _SHOWN_DUNDERS and member.doc)
        ),
    )


def definition(module: str, name: str) -> Definition:
    """Return what `from module import name` gives."""
    if (found := _find(module, name)) is None:
        raise LookupError(f"{module}.{name} is not a def, a class or a simple assignment of ours.")
    source, node = found
    if isinstance(node, ast.Module):
        return Definition("module", name, source.module, ast.get_docstring(node) or "")
    if isinstance(node, ast.ClassDef):
        return attrs.evolve(_class(source, node), name=name)
    if isinstance(node, ast.FunctionDef):
        return attrs.evolve(_function(source, node), name=name)
    value = _value(source, node, name)
    if value.annotation == "TypeAlias":
        return attrs.evolve(value, value=_type(node.value))
    is_literal = isinstance(node.value, ast.Constant)
    return attrs.evolve(value, value=_text(node.value)) if is_literal else value


def public_module(module: str) -> Definition:
    """Return a module, with the names of its `__all__` as its members."""
    source, names = _find(module, "__all__")
    members = tuple(definition(module, name) for name in ast.literal_eval(names.value))
    return Definition("module", module, module, ast.get_docstring(source.tree), members=members)
