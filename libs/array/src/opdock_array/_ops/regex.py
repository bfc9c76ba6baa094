"""RegexFullMatch, by rewriting RE2's syntax as Python's where the two differ."""

import functools
import itertools
import re
import sys
import unicodedata

import numpy as np

from opdock_array._table import Array, Namespace, kernel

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
_OUTSIDE_CLASS = {r"\b": r"(?a:\b)", r"\B": r"(?a:\B)", r"\z": r"\Z", "(?<": "(?P<"}
_ESCAPE = r"\\[pPx]\{[^}]*\}|\\[pP].|\\."
_CLASS_ITEM = re.compile(rf"\[:\^?[a-z]+:\]|{_ESCAPE}|[\[&~|]", re.DOTALL)
_TOKEN = re.compile(
    rf"\\Q.*?(?:\\E|\Z)|{_ESCAPE}|\(\?<(?![=!])|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*\]",
    re.DOTALL,
)


@functools.lru_cache(maxsize=128)
def _class_ranges(name: str, negated: bool) -> str:
    """The inside of a character class: one of ours by its text, or Unicode's by its name."""
    characters = map(chr, range(sys.maxunicode + 1))
    if name.startswith("["):
        members = map(bool, map(re.compile(name).match, characters))
    elif re.fullmatch("[CLMNPSZ][a-z]?", name):
        members = map(lambda c: unicodedata.category(c).startswith(name), characters)  # noqa: C417
    else:
        raise ValueError(f"the Unicode class {name!r} is not supported: list its ranges instead")
    text, start = "", 0
    for member, run in itertools.groupby(members):
        stop = start + len(list(run))
        text += rf"\U{start:08x}-\U{stop - 1:08x}" * (member != negated)
        start = stop
    return text


def _named_class(item: str) -> str | None:
    """The inside of the character class that `item` names, or None if it names none."""
    if item[:2] in (r"\p", r"\P"):
        name = item[2:].strip("{}")
        return _class_ranges(name.lstrip("^"), (item[1] == "P") != name.startswith("^"))
    if item.startswith("[:"):
        inside, negated = _POSIX_CLASSES.get(item.strip("[:^]")), "^" in item
        if inside is None:
            raise ValueError(f"{item} is no character class: see RE2's syntax")
    else:
        inside, negated = _SHORTHANDS.get(item[1:].lower()), item.isupper()
    return _class_ranges(f"[{inside}]", True) if inside and negated else inside


def _literal(item: str) -> str:
    if item.startswith(r"\x{"):
        return re.escape(chr(int(item[3:-1], 16)))
    return re.escape(item) if len(item) == 1 else item


def _rewrite(match: re.Match[str]) -> str:
    token = match[0]
    if token.startswith(r"\Q"):
        return re.escape(token[2:].removesuffix(r"\E"))
    if token.startswith("["):
        return "[" + _CLASS_ITEM.sub(lambda m: _named_class(m[0]) or _literal(m[0]), token[1:])
    if token in (r"\D", r"\S", r"\W"):
        return f"[^{_SHORTHANDS[token[1].lower()]}]"
    inside = _named_class(token)
    return f"[{inside}]" if inside else _OUTSIDE_CLASS.get(token, _literal(token))


@functools.lru_cache(maxsize=256)
def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(_TOKEN.sub(_rewrite, pattern))
    except re.error as error:
        raise ValueError(f"cannot use the pattern {pattern!r}: {error.msg}") from None


@kernel("RegexFullMatch", host_only=True)
def regex_full_match(xp: Namespace, x: Array, *, pattern: str | None) -> Array:
    matches = _compile(pattern or "").fullmatch
    return np.array([bool(matches(text)) for text in x.flat], bool).reshape(x.shape)
