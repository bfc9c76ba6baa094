"""Patterns that RE2 refuses, for Python's `re`. Escapes and classes keep RE2's meaning."""

import functools
import re
import sys
import unicodedata
from collections.abc import Iterable

import numpy as np

_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t\n\v\f\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
# RE2's shorthands cover ASCII alone, where Python's cover all of Unicode.
_SHORTHANDS = {"d": "0-9", "s": r"\t\n\f\r ", "w": "0-9A-Za-z_"}
_POSIX_CLASS = r"\[:\^?[a-z]+:\]"
_ESCAPE = r"\\(?:[NpPx]\{[^}]*\}|[pP].|x[0-9A-Fa-f]{2}|0[0-7]{0,2}|[1-7][0-7]{1,2}|.)"
_CLASS = rf"\[\^?+\]?+(?:{_POSIX_CLASS}|\\.|[^\]\\])*+\]"
_MEMBER = re.compile(
    rf"({_POSIX_CLASS}|(?=\\[DPSWdpsw]){_ESCAPE})|({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL
)
_SPELLED_OTHERWISE = re.compile(rf"\\Q.*?(?:\\E|\Z)|{_ESCAPE}|{_CLASS}|\(\?<(?![=!])", re.DOTALL)
_IN_PYTHON = {r"\b": r"(?a:\b)", r"\B": r"(?a:\B)", r"\z": r"\Z", "(?<": "(?P<"}


def _characters() -> str:
    return np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


def _ranges(runs: Iterable[re.Match[str]]) -> str:
    """The inside of a character class, from matches whose positions are code points."""
    return "".join(rf"\U{run.start():08x}-\U{run.end() - 1:08x}" for run in runs)


@functools.lru_cache(maxsize=64)
def _category(name: str) -> str:
    def mark(category: str) -> str:
        # To RE2, a code point that is not assigned is no part of C.
        return "+" if category == name or (category[0] == name and category != "Cn") else "-"

    marks = "".join(map(mark, map(unicodedata.category, _characters())))
    if "+" not in marks:
        raise ValueError(f"the Unicode class {name!r} is not supported: list its ranges instead")
    return _ranges(re.finditer(r"\++", marks))


@functools.lru_cache(maxsize=128)
def _all_but(inside: str) -> str:
    return _ranges(re.finditer(f"[^{inside}]+", _characters()))


def _named_class(item: str) -> str | None:
    """The inside of the character class that `item` names, or None if it names none."""
    inside: str | None
    if item[:2] in (r"\p", r"\P"):
        name = item[2:].strip("{}")
        inside, negated = _category(name.lstrip("^")), (item[1] == "P") != name.startswith("^")
    elif item.startswith("[:"):
        inside, negated = _POSIX_CLASSES.get(item.strip("[:^]")), "^" in item
        if inside is None:
            raise ValueError(f"{item} is no character class: see RE2's syntax")
    else:
        inside, negated = _SHORTHANDS.get(item[1:].lower()), item.isupper()
    return _all_but(inside) if inside and negated else inside


def _literal(item: str) -> str:
    if item.startswith(r"\x{"):
        return re.escape(chr(int(item[3:-1], 16)))
    if re.fullmatch(r"\\[0-7]{2,3}", item):
        return re.escape(chr(int(item[1:], 8)))
    return re.escape(item) if len(item) == 1 else item


def _member(match: re.Match[str]) -> str:
    name, *ends = match.groups()
    inside = name and _named_class(name)
    return inside or "-".join(map(_literal, filter(None, ends)))


def _respell(match: re.Match[str]) -> str:
    """Spell a quotation, an escape, a class or a group's opening as Python does."""
    token = match[0]
    if token in _IN_PYTHON:
        return _IN_PYTHON[token]
    if token.startswith(r"\Q"):
        return re.escape(token[2:].removesuffix(r"\E"))
    if token.startswith("["):
        opening = "[^" if token[1] == "^" else "["
        members = _MEMBER.finditer(token[len(opening) : -1])
        return opening + "".join(map(_member, members)) + "]"
    if token in (r"\D", r"\S", r"\W"):
        return f"[^{_SHORTHANDS[token[1].lower()]}]"
    inside = _named_class(token)
    return f"[{inside}]" if inside else _literal(token)


def compile_for_python(pattern: str) -> re.Pattern[str]:
    """Compile a pattern, or raise `re.error` or `ValueError`."""
    return re.compile(_SPELLED_OTHERWISE.sub(_respell, pattern))
