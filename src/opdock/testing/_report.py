"""What a check found, as data and as text."""

import collections
import textwrap
from collections.abc import Mapping
from typing import Any

import attrs

from opdock_kernel.classes import frozen

PASSED, UNCOMPARED, UNEXERCISED, FAILED = "passed", "not compared", "not exercised", "failed"
_MAX_LISTED = 12


@frozen
class Result:
    """The outcome for one part of a plugin."""

    #: The kind of part: "loading", "import", "device", "allocator", "kernel", "body" or "suite".
    kind: str
    #: The name of the part that was checked.
    subject: str
    #: The outcome: "passed", "not compared", "not exercised" or "failed".
    status: str
    #: What was tried or found, in words.
    detail: str
    #: For a failure, one word for what is wrong, such as "value" or "overlap".
    fault: str | None = None
    #: For a failing kernel or body, the smallest call found that fails, as Python.
    call: str | None = None


@frozen
class Fault(Exception):
    """Ends the check of one part."""

    name: str
    detail: str


@frozen
class Report:
    """All that `check` found. `str()` gives what `opdock check` prints."""

    #: The plugin that was checked.
    plugin: str
    #: The outcome for each of its parts.
    results: tuple[Result, ...]
    #: By device type, the architecture that was only simulated.
    simulated: Mapping[str, str] = attrs.field(factory=dict, hash=False)

    @property
    def verdict(self) -> str:
        """One of "passed", "failed", and "incomplete" where something could not be exercised."""
        statuses = {result.status for result in self.results}
        return FAILED if FAILED in statuses else "incomplete" if UNEXERCISED in statuses else PASSED

    def as_json(self) -> dict[str, Any]:
        """Return the report as the plain data that `opdock check --json` prints."""
        results = [attrs.asdict(result) for result in self.results]
        return {
            "plugin": self.plugin,
            "verdict": self.verdict,
            "results": results,
            "simulated": dict(self.simulated),
        }

    def __str__(self) -> str:
        order = [PASSED, UNCOMPARED, UNEXERCISED, FAILED]
        lines = []
        for status in order:
            results = [result for result in self.results if result.status == status]
            kernels = [result for result in results if result.kind == "kernel"]
            folded = status in (PASSED, UNCOMPARED) and len(kernels) > _MAX_LISTED
            lines += [_entry(r) for r in results if not (folded and r.kind == "kernel")]
            if folded:
                said = "agree with a reference" if status == PASSED else "ran, with no reference"
                lines.append(f"{status:14} {len(kernels)} kernels {said}; --json lists them")
        counts = collections.Counter(result.status for result in self.results)
        tally = ", ".join(f"{counts[status]} {status}" for status in order if counts[status])
        cards = "".join(f", on a simulated {card}" for card in self.simulated.values())
        return "\n".join([*lines, "", f"{self.plugin}: {self.verdict} ({tally}){cards}"])


def _entry(result: Result) -> str:
    first, _, rest = result.detail.partition("\n")
    status = result.status.upper() if result.status == FAILED else result.status
    more = "\n".join(filter(None, [rest, result.call]))
    return f"{status:14} {result.subject}: {first}\n{textwrap.indent(more, ' ' * 17)}".rstrip()
