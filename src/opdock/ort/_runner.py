"""Run a model with what ONNX Runtime adds to a run: lax inputs, a stop flag, a profile."""

import functools
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs

from opdock.ort._errors import Fail, of_planning, of_running
from opdock.ort._feeds import FeedReader, Reshaped, read_names
from opdock.ort._options import RunOptions
from opdock.ort._providers import Choice
from opdock_core import ArgumentError, OpdockError
from opdock_graph import Graph, Session
from opdock_graph.inspecting import Unread, graph_of, run_checked, run_timed

if TYPE_CHECKING:
    from opdock.ort._profiler import Profiler

# Each holds its own copy of the weights.
MAX_RESHAPED = 4


def plan(model: Graph | Unread, choice: Choice, threads: int | None) -> Session:
    try:
        return Session(model, choice.device, threads=threads, fallback=choice.fallback)
    except OpdockError as error:
        raise of_planning(error) from error.__cause__


@attrs.define(eq=False, repr=False)
class Runner:
    """One model on one choice of provider."""

    session: Session
    choice: Choice
    threads: int | None
    reader: FeedReader
    may_warn: bool
    _reshaped: dict[Reshaped, Session] = attrs.Factory(dict)

    def run(
        self,
        names: Any,
        feeds: Mapping[str, Any],
        options: RunOptions | None,
        profiler: "Profiler | None",
        on_device: bool,
    ) -> list[Any]:
        names, feeds = read_names(names), self.reader.read(feeds)
        # The real package's options have no such list.
        for adapter in getattr(options, "_adapters", ()):
            feeds = {**feeds, **adapter._parameters}
        reshaped = self.reader.reshaped(feeds)
        try:
            session = self._planned_for(reshaped) if reshaped else self.session
            if options is None and profiler is None:
                return session.run(names, feeds, on_device=on_device)
            run = functools.partial(session.run, names, feeds, on_device=on_device)
            if options is not None:
                run = functools.partial(_run_until_terminated, run, options)
            if profiler is None or not isinstance(feeds, Mapping):
                return run()
            results, spans = run_timed(session, names, feeds, run)
        except OpdockError as error:
            raise of_running(error) from error.__cause__
        profiler.add_run(spans)
        return results

    def _planned_for(self, reshaped: Reshaped) -> Session:
        if (session := self._reshaped.get(reshaped)) is None:
            shapes = dict(reshaped)
            graph = graph_of(self.session, "A scalar input that has axes needs a plan of its own")
            inputs = [attrs.evolve(v, shape=shapes.get(v.name, v.shape)) for v in graph.inputs]
            session = plan(attrs.evolve(graph, inputs=inputs), self.choice, self.threads)
            # Replaced whole, since other threads may be reading it.
            self._reshaped = dict([*self._reshaped.items(), (reshaped, session)][-MAX_RESHAPED:])
        return session

    def warn_of_fallback(self, stacklevel: int) -> None:
        device, _, reasons = self.choice
        sessions = self.session, *self._reshaped.values()
        steps = (step for session in sessions for step in session.placement())
        if moved := {op for step in steps if step.device != device for op in step.ops}:
            reasons = [*reasons, f"It cannot run {', '.join(sorted(moved))}, so the CPU does."]
        if reasons:
            self.may_warn = False
            message = "\n  ".join([f"The model runs on {device}.", *reasons])
            warnings.warn(message, stacklevel=stacklevel + 1)


def _run_until_terminated(run: Any, options: RunOptions) -> list[Any]:
    if not hasattr(options, "terminate"):
        raise ArgumentError(f"run_options must be a RunOptions, not {options!r}.")
    stops: list[Fail] = []

    def check() -> None:
        if options.terminate:
            stops.append(Fail("Exiting due to terminate flag being set to true."))
            raise stops[-1]

    try:
        results: list[Any] = run_checked(run, check)
    except OpdockError:
        # From inside a subgraph, it comes wrapped as that node's failure.
        if stops:
            raise stops.pop() from None
        raise
    return results
