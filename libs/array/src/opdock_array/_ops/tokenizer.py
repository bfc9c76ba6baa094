"""ONNX Runtime's Tokenizer. Its patterns are RE2's, and take the longest match."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._table import Array, Namespace, kernel, only_as_declared

_START_OF_TEXT, _END_OF_TEXT = "\x02", "\x03"
# A run of listed letters and digits, as skl2onnx writes by default, means the same to Python's
# `re`. Blanking all else finds a text's tokens at once, where RE2's binding takes a call for each.
_PLAIN_RUN = re.compile(r"\[(?:\w-\w|\w)+\]\+", re.ASCII)


@functools.lru_cache(maxsize=128)
def _compile(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture, options.longest_match = False, True, True
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as refusal:
        reason = refusal.args[0].decode(errors="replace")
        raise ValueError(f"cannot use the pattern {pattern!r}. RE2 says: {reason}") from None


def _after_character(text: bytes, at: int) -> int:
    at += 1
    while at < len(text) and text[at] & 0xC0 == 0x80:
        at += 1
    return at


def _matches(pattern: Any, text: bytes, shortest: int) -> Iterator[str]:
    position = 0
    while position < len(text) and (match := pattern.search(text, position)):
        start, position = match.span()
        token = text[start:position].decode()
        if len(token) >= shortest:
            yield token
        else:
            position = _after_character(text, start)


def _between(separator: Any, text: bytes) -> Iterator[str]:
    """Return the pieces of a text between the matches of a separator.

    An empty match takes the character after it as the separator, as in ONNX Runtime.
    """
    position = 0
    while position < len(text) and (match := separator.search(text, position)):
        start, end = match.span()
        yield text[position:start].decode()
        position = end if end > start else _after_character(text, start)
    yield text[position:].decode()


def _separated(separators: list[Any], text: str, shortest: int) -> list[str]:
    tokens = [text]
    for separator in separators:
        parts = (part for token in tokens for part in _between(separator, token.encode()))
        tokens = [part for part in parts if len(part) >= shortest]
    return tokens


@functools.lru_cache(maxsize=128)
def _blanking(plain_run: str) -> bytes:
    """The table that turns each byte of UTF-8 into a space, unless the pattern lists it."""
    listed = re.compile(plain_run).fullmatch
    return bytes(code if listed(chr(code)) else ord(" ") for code in range(256))


def _matched(tokenexp: str, x: Array, shortest: int) -> list[list[str]]:
    pattern = _compile(tokenexp)
    if shortest == 1 and _PLAIN_RUN.fullmatch(tokenexp):
        table, whole = _blanking(tokenexp), "\0".join(x.flat)
        if whole.count("\0") == x.size - 1:
            blanked = whole.encode(errors="replace").translate(b"\0" + table[1:]).decode()
            return [*map(str.split, blanked.split("\0"))]
        return [t.encode(errors="replace").translate(table).decode().split() for t in x.flat]
    return [list(_matches(pattern, text.encode(), shortest)) for text in x.flat]


@kernel("com.microsoft.Tokenizer", accepts=only_as_declared, host_only=True)
def tokenizer(
    xp: Namespace,
    x: Array,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: list[str] | None,
    tokenexp: str | None,
) -> Array:
    if x.ndim not in (1, 2):
        raise ValueError(f"the input has shape {x.shape}: reshape it to [C] or [N, C]")
    if mincharnum < 1:
        raise ValueError(f"mincharnum is {mincharnum}: use 1 or more")
    if separators == [""] or (not separators and tokenexp == "."):
        if mincharnum > 1:
            raise ValueError(f"mincharnum is {mincharnum}, but each token is one character: use 1")
        rows = [list(text) for text in x.flat]
    elif separators:
        patterns = list(map(_compile, separators))
        rows = [_separated(patterns, text, mincharnum) for text in x.flat]
    elif tokenexp:
        rows = _matched(tokenexp, x, mincharnum)
    else:
        raise ValueError("set either separators or tokenexp")
    if mark and any(rows):
        rows = [[_START_OF_TEXT, *row, _END_OF_TEXT] for row in rows]
    width = max(map(len, rows), default=0)
    check_allocation(np, (len(rows), width), 8)
    padding, tokens = [pad_value] * width, []
    for row in rows:
        tokens += row
        tokens += padding[len(row) :]
    return np.fromiter(tokens, object, len(tokens)).reshape(*x.shape, width)
