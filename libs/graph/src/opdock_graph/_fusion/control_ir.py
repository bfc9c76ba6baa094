"""The steps of a program that hold other steps."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import attrs

from opdock_graph._fusion.loop_ir import Address, Loop
from opdock_graph._sizes import Dim


@attrs.frozen(eq=False)
class Repeat:
    """Steps that run `count` times. Addresses inside move by their `advances` each time."""

    count: Dim
    body: tuple["Step", ...]
    #: A bool that is read before each iteration. Once it is false, the rest are left out.
    condition: Address | None = None


@attrs.frozen(eq=False)
class Branch:
    """Steps that run if a bool is true, and others that run if it is not."""

    condition: Address
    then: tuple["Step", ...]
    otherwise: tuple["Step", ...]


Step: TypeAlias = Loop | Repeat | Branch


def steps_in(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield each step, and after it those that it holds."""
    for step in steps:
        yield step
        if not isinstance(step, Loop):
            yield from steps_in(
                step.body if isinstance(step, Repeat) else step.then + step.otherwise
            )
