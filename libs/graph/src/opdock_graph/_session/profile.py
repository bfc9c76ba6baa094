"""Where the time of one run went, as a table and as a Chrome trace."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from opdock_graph._onnx.atomic_write import whole_file
from opdock_graph._runtime.tasks import Step
from opdock_kernel.classes import frozen

_MAX_ROWS = 30
_MAX_OPS = 4


class Span(NamedTuple):
    """A stretch of the run, in seconds from its start. Those of a subgraph lie within another."""

    label: str
    start: float
    end: float
    step: Step | None = None


@frozen
class StepTime:
    """The time in one step, less that in the steps of its subgraphs."""

    #: The step, as `Session.placement` lists it.
    step: Step
    #: The name of its node, or of the first of its nodes.
    node: str
    #: The time of all its calls together.
    seconds: float
    #: How many times it ran. In a subgraph, a step may run many times, or never.
    calls: int


@frozen(repr=False)
class Profile:
    """Where the time of one run went.

    The times in `steps`, with `copies`, `shapes` and `overhead`, add up to `seconds`.
    """

    #: The time of the whole run.
    seconds: float
    #: The time of each step of `placement()`, in its order.
    steps: tuple[StepTime, ...]
    #: The seconds spent moving values between devices, and handing out the results.
    copies: float
    #: The seconds spent in arithmetic on shapes.
    shapes: float
    #: The seconds spent checking the inputs, going from step to step, and in the timing itself.
    overhead: float
    _spans: Sequence[Span]
    _simulated: str | None = None

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the run in Chrome's trace format, which Perfetto also reads."""
        events = [
            {
                "name": span.label if span.step is None else _summary(span.step.ops),
                "cat": "session" if span.step is None else _where(span.step),
                "ph": "X",
                "ts": span.start * 1e6,
                "dur": (span.end - span.start) * 1e6,
                "pid": 1,
                "tid": 1,
                "args": {} if span.step is None else _details(span.label, span.step),
            }
            for span in sorted(self._spans, key=lambda span: (span.start, -span.end))
        ]
        with whole_file(path) as file:
            file.write(json.dumps({"traceEvents": events}).encode())

    def __repr__(self) -> str:
        ran = sorted((time for time in self.steps if time.calls), key=lambda time: -time.seconds)
        parts = [
            (t.seconds, str(t.calls), _where(t.step), f"{_summary(t.step.ops)}  {t.node!r}")
            for t in ran[:_MAX_ROWS]
        ]
        if rest := ran[_MAX_ROWS:]:
            parts.append((sum(time.seconds for time in rest), "", "", f"{len(rest)} more"))
        parts += [
            (self.copies, "", "", "copies"),
            (self.shapes, "", "", "arithmetic on shapes"),
            (self.overhead, "", "", "overhead"),
            (self.seconds, "", "", "total"),
        ]
        rows: list[Sequence[str]] = [("ms", "share", "calls", "where", "step")]
        rows += [(f"{s * 1e3:.3f}", f"{s / (self.seconds or 1):.1%}", *more) for s, *more in parts]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        note = f"These are the times of a simulated {self._simulated}, and not of a GPU.\n"
        return note * bool(self._simulated) + "\n".join(
            f"{ms:>{widths[0]}}  {share:>{widths[1]}}  {calls:>{widths[2]}}  "
            f"{where:{widths[3]}}  {what}"
            for ms, share, calls, where, what in rows
        )


def _where(step: Step) -> str:
    return f"{step.device} {step.engine or '(body)'}"


def _details(node: str, step: Step) -> dict[str, object]:
    return {
        "node": node,
        "ops": Counter(step.ops),
        "device": str(step.device),
        "engine": step.engine,
        "plugin": step.plugin,
    }


def _summary(ops: Sequence[str]) -> str:
    if len(ops) <= _MAX_OPS:
        return ", ".join(ops)
    commonest = ", ".join(f"{n} {op}" for op, n in Counter(ops).most_common(_MAX_OPS - 1))
    return f"{len(ops)} fused ({commonest}{', ...' * (len(set(ops)) >= _MAX_OPS)})"
