"""Matching in a time that is linear in the text, by following every path at once.

Python's `re` tries one path at a time, and may never finish with a pattern such as `(a+)+b`.
"""

import functools
import string
from collections.abc import Callable, Iterator

import attrs

#: Judges the gap between two characters. An end of the text is the empty string.
Condition = Callable[[str, str], bool]
WORD_CHARACTERS = frozenset(string.ascii_letters + string.digits + "_")


@attrs.frozen(eq=False, repr=False)
class State:
    """Leads to all its `exits`: by reading a character if it has `reads`, and else at once."""

    exits: list["State"]
    reads: Callable[[str], object] | None = None
    condition: Condition | None = None


MATCHED = State([])


def _reachable(states: frozenset[State], before: str, after: str) -> Iterator[State]:
    seen, waiting = set(states), list(states)
    while waiting:
        state = waiting.pop()
        yield state
        if state.reads is None and (state.condition is None or state.condition(before, after)):
            fresh = set(state.exits) - seen
            seen |= fresh
            waiting += fresh


@functools.lru_cache(maxsize=4096)
def _step(states: frozenset[State], before: str, character: str) -> tuple[frozenset[State], str]:
    """The states after `character`, and a character that no condition can tell from it."""
    reached = _reachable(states, before, character)
    onward = frozenset(s.exits[0] for s in reached if s.reads and s.reads(character))
    return onward, "a" if character in WORD_CHARACTERS else "\n" if character == "\n" else " "


def matches(start: State, text: str) -> bool:
    states, before = frozenset([start]), ""
    for character in text:
        states, before = _step(states, before, character)
        if not states:
            return False
    return MATCHED in _reachable(states, before, "")
