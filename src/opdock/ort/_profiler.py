"""A session's profile, as the list of Chrome's trace events that ONNX Runtime writes."""

import datetime
import json
import os
import threading
import time
from collections.abc import Sequence
from typing import Any

from opdock.ort._providers import provider_name
from opdock_graph.files import whole_file
from opdock_graph.inspecting import Span

# ONNX Runtime's own bound. Later events are dropped.
MAX_EVENTS = 1_000_000


class Profiler:
    """Collects events from any number of threads, until `end` writes them."""

    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._origin = time.perf_counter()
        moment = datetime.datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")
        self.path = f"{prefix}_{moment}.json"
        self._absolute = os.path.abspath(self.path)
        self._events: list[dict[str, Any]] = []

    def now(self) -> float:
        return time.perf_counter() - self._origin

    def add(self, name: str, start: float, end: float, **details: Any) -> None:
        """Record a stretch of the session's own, or with `details` that of a node."""
        if len(self._events) < MAX_EVENTS:
            self._events.append(
                {
                    "cat": "Node" if details else "Session",
                    "pid": os.getpid(),
                    "tid": threading.get_native_id(),
                    "dur": round((end - start) * 1e6),
                    "ts": round(start * 1e6),
                    "ph": "X",
                    "name": name,
                    "args": details,
                }
            )

    def add_run(self, spans: Sequence[Span]) -> None:
        """Record a run that has just ended. A fused step is one event."""
        end = self.now()
        start = end - max(span.end for span in spans)
        for label, first, last, step in spans:
            if step is not None:
                self.add(
                    f"{label}_kernel_time",
                    start + first,
                    start + last,
                    op_name="+".join(dict.fromkeys(op.rpartition(".")[2] for op in step.ops)),
                    provider=provider_name(step.device.device_type),
                    engine=step.engine,
                )
        self.add("model_run", start, end)

    def end(self) -> str:
        with whole_file(self._absolute) as file:
            file.write(("[\n" + ",\n".join(map(json.dumps, self._events)) + "\n]\n").encode())
        return self.path
