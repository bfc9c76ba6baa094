"""The seeds of the random calls that have none of their own."""

import random

_source: random.Random | None = None


def seed_unseeded_calls(seed: int | None) -> None:
    """Make what those calls draw from now on repeatable, in their order. None undoes that."""
    global _source
    _source = None if seed is None else random.Random(seed)


def next_seed() -> int | None:
    """Return the next call's seed, or None to leave it to the system."""
    return None if _source is None else _source.getrandbits(32)
