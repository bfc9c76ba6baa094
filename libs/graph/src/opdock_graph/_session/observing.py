"""Look into a session and its runs from outside, so that a plain run pays nothing for it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from opdock_graph._cache import background
from opdock_graph._ir.graph import Graph, Value
from opdock_graph._runtime.plan import WATCHER, Plan
from opdock_graph._runtime.stopping import stoppable
from opdock_graph._session import Session
from opdock_graph._sizes import Symbol, atom_of

if TYPE_CHECKING:
    from opdock_graph._session.profile import Span

_T = TypeVar("_T")


def graph_of(session: Session, need: str) -> Graph:
    """Return a session's model, which may be read again. `need` starts the error if that fails."""
    return session._source.graph(need)


def outline_of(session: Session) -> Graph:
    """Return all of a session's model but its nodes and constants, without reading it."""
    return session._outline


def model_files(session: Session) -> list[Path]:
    """Return the files that a session's model came from."""
    return [*session._source.origin[1]] if session._source.origin else []


def plan_afresh(session: Session) -> None:
    """Have a session's next run add to its stored plan, rather than only run it.

    It then optimises all its code before it answers.
    """
    session._is_tiered, session._start = False, None
    session._plan_after_all()


def why_unstored(session: Session) -> str | None:
    """Say why the plan of a session that has run is not in the cache, if it is not."""
    background.finish()
    return session._unstored


def serialised(session: Session) -> bytes | Path:
    """Return a session's model as ONNX, or its path if it is too large for one file."""
    return session._source.portable()


def inferred_outputs(session: Session) -> list[Value]:
    """Return what planning has found of each output, in the names of the inputs' sizes."""
    if (stored := session._stored) and stored.contents.outputs is not None:
        return [*stored.contents.outputs]
    from opdock_graph._export.boundary_types import described, infer_values

    session._plan_after_all()
    plan = session._plan
    untyped = (
        f
        for v, f in zip(session._outline.outputs, plan.output_facts, strict=True)
        if not v.container
    )
    # The plan takes overridable weights for constants, and keeps no type for a sequence's items.
    if session._outline.overridable or any(fact.kind == "sequence" for fact in untyped):
        graph = graph_of(session, "The outputs' shapes must be inferred")
        values = infer_values(graph, session._output_names, session._target)
        return [values[name] for name in session._output_names]
    labels = {
        symbol: (label,)
        for value, shape in zip(session._outline.inputs, plan.input_shapes, strict=True)
        for label, symbol in zip(value.shape or (), map(atom_of, shape or ()), strict=False)
        if isinstance(symbol, Symbol)
    }
    pairs = zip(session._output_names, plan.output_facts, strict=True)
    return [described(name, fact, labels) for name, fact in pairs]


def run_checked(run: Callable[[], _T], check: Callable[[], None]) -> _T:
    """Call `run`, and `check` before each step of its plans. An error from that ends the run."""
    outer = WATCHER.get()

    def watch(plan: Plan) -> Iterator[Any]:
        # The body of a loop may have no step.
        check()
        for instruction in outer(plan) if outer else plan._instructions:
            yield instruction
            check()

    token = WATCHER.set(watch)
    try:
        with stoppable(check):
            return run()
    finally:
        WATCHER.reset(token)


def run_timed(
    session: Session,
    names: Sequence[str] | None,
    feeds: Mapping[str, Any],
    run: Callable[[], _T],
) -> tuple[_T, Sequence["Span"]]:
    """Call `run`, which runs the session for those names and feeds, and time each of its steps."""
    from opdock_graph._session.timing import time_run

    session._plan_after_all()
    results: list[_T] = []
    plan = session._plans.get(session._choose(names), feeds).plan
    profile = time_run(plan, lambda: results.append(run()))
    return results[0], profile._spans
