"""A function's syntax tree, the names that it takes from outside, and errors that point into it."""

import ast
import builtins
import dis
import functools
import inspect
import linecache
import tokenize
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from opdock_core import OpdockError


class Dependency(NamedTuple):
    """An attribute or a key that a kernel was compiled from, and the value that it had."""

    owner: Any
    name: str
    value: Any
    is_key: bool = False


def watcher(dependencies: Iterable[Dependency]) -> Callable[[], bool]:
    """Return a test that each is still bound to its value. It may raise for one that is gone.

    Every call makes it. As one expression it takes half the time that a loop does.
    """
    scope: dict[str, Any] = {}
    tests = ["True"]
    for n, (owner, name, value, is_key) in enumerate(dependencies):
        scope |= {f"owner{n}": owner, f"value{n}": value}
        tests.append(f"owner{n}{f'[{name!r}]' if is_key else f'.{name}'} is value{n}")
    test: Callable[[], bool] = eval(f"lambda: {' and '.join(tests)}", scope)
    return test


MISSING: Any = object()
_MEANINGFUL = {*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}


class LanguageError(OpdockError, TypeError, NotImplementedError):
    """A kernel uses something that the language lacks."""


class Unsupported(Exception):
    """Becomes a `LanguageError` at the statement that is being read. It ends with the remedy."""


class Source:
    """The text of one function."""

    def __init__(self, function: types.FunctionType, lines: Sequence[str]) -> None:
        self.function, code = function, function.__code__
        self.file = code.co_filename
        # A tool that reloads modules may have given the function new code.
        for self._lines in (lines, _lines_now(function)):
            if (tree := _parse(code, self._lines)) is not None:
                self.tree: ast.FunctionDef = tree
                return
        problem = "is not what was imported: import it again" if lines else "cannot be found"
        raise LanguageError(
            f'File "{self.file}", line {code.co_firstlineno}: the source of {code.co_name} '
            f"{problem}. A kernel is read from its text, so define it with def in a file or in a "
            "notebook's cell."
        )

    def where(self, line: int) -> str:
        return f'File "{self.file}", line {line}, in {self.function.__name__}'

    def quote(self, line: int) -> str:
        return f"  {self.where(line)}\n    {self._lines[line - 1].strip()}"

    def outer(self, name: str, dependencies: dict[Hashable, Dependency]) -> Any:
        """Return what a name means in the enclosing scopes, or MISSING."""
        function = self.function
        if name in (free := function.__code__.co_freevars):
            cell = (function.__closure__ or ())[free.index(name)]
            try:
                found = Dependency(cell, "cell_contents", cell.cell_contents)
            except ValueError:  # The cell is empty.
                return MISSING
        elif name in function.__globals__:
            found = Dependency(function.__globals__, name, function.__globals__[name], is_key=True)
        else:
            return getattr(builtins, name, MISSING)
        dependencies[id(found.owner), name] = found
        return found.value


def _lines_now(function: types.FunctionType) -> Sequence[str]:
    linecache.checkcache(function.__code__.co_filename)
    return linecache.getlines(function.__code__.co_filename, function.__globals__)


@functools.lru_cache(256)
def _parse_text(code: types.CodeType, text: str) -> ast.FunctionDef | None:
    is_indented = text[:1].isspace()
    module = ast.parse(("if 1:" * is_indented + "\n" * (code.co_firstlineno - 1)) + text)
    tree = next((node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)), None)
    if tree is None or tree.name != code.co_name:
        return None
    # The first kind cannot be compiled alone, and pytest rewrites the second. Neither is compared.
    if any(isinstance(node, ast.Nonlocal | ast.Assert) for node in ast.walk(tree)):
        return tree
    compiled = compile(ast.Module([tree], []), code.co_filename, "exec", dont_inherit=True)
    again = [x for x in compiled.co_consts if getattr(x, "co_name", None) == code.co_name]
    return tree if list(_meaning(again[-1])) == list(_meaning(code)) else None


def _parse(code: types.CodeType, lines: Sequence[str]) -> ast.FunctionDef | None:
    """Return the function's tree, unless these lines are not those that it was compiled from."""
    try:
        return _parse_text(code, "".join(inspect.getblock([*lines[code.co_firstlineno - 1 :]])))
    except (SyntaxError, tokenize.TokenError):
        return None


def _meaning(code: types.CodeType) -> Iterator[str]:
    """Yield the names, constants and operators of the bytecode, which its scope does not alter."""
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if instruction.opname in ("BINARY_OP", "LOAD_SMALL_INT") or (
            instruction.opcode in _MEANINGFUL and isinstance(value, str | int | float | tuple)
        ):
            yield repr(value)
        elif instruction.opname.startswith("UNARY"):
            yield instruction.opname
