"""RegexFullMatch.

Syntax that only Python has, such as a look-ahead or a back-reference, is beyond an automaton.
A pattern that uses it is matched by Python's `re`, and so has no bound on its time.
"""

import functools
import re
from collections.abc import Callable

import numpy as np

from opdock_array._re2.automaton import matches
from opdock_array._re2.characters import CLASS, ESCAPE, respell
from opdock_array._re2.syntax import QUOTATION, ForeignSyntaxError, parse
from opdock_array._table import Array, Namespace, kernel

_IN_PYTHON = {r"\b": r"(?a:\b)", r"\B": r"(?a:\B)", r"\z": r"\Z", "(?<": "(?P<"}
_SPELLED_OTHERWISE = re.compile(rf"{QUOTATION}|{ESCAPE}|{CLASS}|\(\?<(?![=!])", re.DOTALL)


def _in_python(match: re.Match[str]) -> str:
    token = match[0]
    if token.startswith(r"\Q"):
        return re.escape(token[2:].removesuffix(r"\E"))
    return _IN_PYTHON.get(token) or respell(token)


@functools.lru_cache(maxsize=256)
def _matcher(pattern: str) -> Callable[[str], object]:
    try:
        try:
            return functools.partial(matches, parse(pattern))
        except ForeignSyntaxError:
            return re.compile(_SPELLED_OTHERWISE.sub(_in_python, pattern)).fullmatch
    except re.error as error:
        raise ValueError(f"cannot use the pattern {pattern!r}: {error.msg}") from None


@kernel("RegexFullMatch", host_only=True)
def regex_full_match(xp: Namespace, x: Array, *, pattern: str | None) -> Array:
    matcher = _matcher(pattern or "")
    return np.array([bool(matcher(text)) for text in x.flat], bool).reshape(x.shape)
