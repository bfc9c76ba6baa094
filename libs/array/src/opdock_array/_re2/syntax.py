"""From the text of a pattern to its automaton, after RE2's page on syntax."""

import functools
import re
from collections.abc import Callable, Iterator

import attrs

from opdock_array._re2.automaton import MATCHED, WORD_CHARACTERS, Condition, State
from opdock_array._re2.characters import CLASS, ESCAPE, respell

QUOTATION = r"\\Q.*?(?:\\E|\Z)"
_MAX_COPIES = 1000
_COUNT = "(?:0|[1-9][0-9]*)"
_TOKEN = re.compile(
    rf"(?P<quotation>{QUOTATION})"
    r"|(?P<flags>\(\?[imsU]*(?:-[imsU]+)?\))"
    r"|(?P<group>\((?!\?)|\(\?P?<\w+>|\(\?[imsU]*(?:-[imsU]+)?:)"
    rf"|(?P<repeat>[*+?]|\{{{_COUNT}(?:,{_COUNT}?)?\}})\??"
    r"|(?P<foreign>\\(?![ABDPSWabdfnprstvwxz0]|[1-7][0-7])[0-9A-Za-z])"
    rf"|(?P<other>{ESCAPE}|{CLASS}|[^(\[\\])"
    r"|.",
    re.DOTALL,
)
_REPEATS = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}
_CONDITIONS: dict[str, Condition] = {
    r"\A": lambda before, after: not before,
    r"\z": lambda before, after: not after,
    r"\b": lambda before, after: (before in WORD_CHARACTERS) != (after in WORD_CHARACTERS),
    r"\B": lambda before, after: (before in WORD_CHARACTERS) == (after in WORD_CHARACTERS),
    "^": lambda before, after: before in ("", "\n"),
    "$": lambda before, after: after in ("", "\n"),
}
_WITHOUT_LINES = {"^": r"\A", "$": r"\z"}


class ForeignSyntaxError(ValueError):
    """RE2 would refuse the pattern."""


@attrs.frozen
class _Part:
    #: From the state that follows the part, makes its states and gives the first.
    build: Callable[[State], State]
    #: The product of the counts of its most repeated character.
    copies: int = 1


def _atom(token: str, flags: frozenset[str]) -> _Part:
    name = token if "m" in flags else _WITHOUT_LINES.get(token, token)
    if name in _CONDITIONS:
        return _Part(lambda following: State([following], condition=_CONDITIONS[name]))
    spelling = token if token == "." else respell(token, ignore_case="i" in flags)
    reads = re.compile(f"(?{''.join(flags & {'i', 's'})}:{spelling})").fullmatch
    return _Part(lambda following: State([following], reads))


def _repeated(part: _Part, token: str) -> _Part:
    counts = _REPEATS.get(token, token)[1:-1].split(",")
    least, most = int(counts[0]), int(counts[-1]) if counts[-1] else None
    copies = part.copies * max(least, most or 1)
    if copies > _MAX_COPIES or (most is not None and most < least):
        raise ForeignSyntaxError(token)

    def build(following: State) -> State:
        if most is None:
            # The loop is also the last required copy, or nested ones would double at each level.
            loop = State([following])
            loop.exits.append(part.build(loop))
            first, required = (loop.exits[1], least - 1) if least else (loop, 0)
        else:
            first, required = following, least
            for _ in range(most - least):
                first = State([following, part.build(first)])
        for _ in range(required):
            first = part.build(first)
        return first

    return _Part(build, copies)


def _either(branches: list[list[_Part]]) -> _Part:
    def chain(parts: list[_Part], following: State) -> State:
        return functools.reduce(lambda state, part: part.build(state), reversed(parts), following)

    return _Part(
        lambda following: State([chain(parts, following) for parts in branches]),
        max((part.copies for parts in branches for part in parts), default=1),
    )


def _changed(flags: frozenset[str], token: str) -> frozenset[str]:
    on, _, off = ("" if token.endswith(">") else token[2:-1]).partition("-")
    return flags.union(on).difference(off)


def _group(tokens: Iterator[re.Match[str]], flags: frozenset[str], *, nested: bool) -> _Part:
    branches: list[list[_Part]] = [[]]
    previous = None
    for match in tokens:
        kind, token, parts = match.lastgroup, match[0], branches[-1]
        if token == ")" and nested:
            return _either(branches)
        if token == "|":
            branches.append([])
        elif kind == "quotation":
            parts += [_atom(rf"\x{{{ord(c):x}}}", flags) for c in token[2:].removesuffix(r"\E")]
        elif kind == "flags":
            flags = _changed(flags, token)
        elif kind == "group":
            parts.append(_group(tokens, _changed(flags, token), nested=True))
        elif kind == "repeat" and parts and previous != "repeat":
            parts[-1] = _repeated(parts[-1], match["repeat"])
        elif kind == "other" and token != ")":
            parts.append(_atom(token, flags))
        else:
            raise ForeignSyntaxError(token)
        previous = kind
    if nested:
        raise ForeignSyntaxError("(")
    return _either(branches)


def parse(pattern: str) -> State:
    """The first state of the automaton. No repeat is greedy or lazy, as all the text must match."""
    return _group(_TOKEN.finditer(pattern), frozenset(), nested=False).build(MATCHED)
