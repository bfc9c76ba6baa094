"""A session's further plans: for inner values, for fewer inputs, and for overridden weights."""

import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import attrs

from opdock_core.planning import Target
from opdock_graph._errors import ModelError
from opdock_graph._graph import Graph, Value
from opdock_graph._lowering import Policy
from opdock_graph._model_files import ModelFiles, Stamps, changed
from opdock_graph._passes.cut import cut
from opdock_graph._passes.dead_code import side_effects_in
from opdock_graph._passes.gradients import expand_gradients
from opdock_graph._passes.sort import checked
from opdock_graph._plan import Plan
from opdock_graph._planner import plan_graph
from opdock_graph._reading import ORIGINS, load, read_file

# Each holds its own copy of the weights that it needs.
MOST_PLANS = 8


def open_model(model: Any) -> tuple[Graph, Callable[[], Graph]]:
    """Return the graph, and a way to get it again that holds as little as it can."""
    graph = load(model)
    if graph in ORIGINS:
        (path, stamps), held = ORIGINS[graph], weakref.ref(graph)
        return graph, lambda: held() or _read_again(path, stamps)
    if isinstance(model, bytes):
        return graph, functools.partial(load, model)
    if graph is model:  # One that was made by hand has not been through the reader's checks.
        graph = checked(graph)
    return graph, lambda: graph


def _read_again(path: Path, stamps: Stamps) -> Graph:
    files = ModelFiles(path)
    graph = None if changed(stamps) else read_file(files)
    if graph is None or files.stamps != stamps:
        raise ModelError(
            f"This run needs a plan of its own, but {[*changed(stamps), path][0]} has changed or "
            "gone since the session was made. Make a new Session. To do without the file, make it "
            "from opdock.load(path), and keep that graph."
        )
    return graph


@attrs.frozen
class Variant:
    """A plan, with what it takes and gives."""

    plan: Plan
    inputs: Sequence[Value]
    positions: dict[str, int]
    weights: list[Any]

    @classmethod
    def of(cls, graph: Graph, target: Target, policy: Policy) -> "Variant":
        plan = plan_graph(graph, target, policy)
        positions = {value.name: index for index, value in enumerate(graph.outputs)}
        return cls(plan, graph.inputs, positions, plan.weights())

    def only(self, names: Set[str]) -> "Variant":
        return attrs.evolve(self, plan=self.plan.only({self.positions[name] for name in names}))


class PlanCache:
    """Keeps the plans that were used last. It serves several threads."""

    def __init__(
        self, graph: Graph, get_graph: Callable[[], Graph], target: Target, policy: Policy
    ) -> None:
        self.whole = Variant.of(graph, target, policy)
        self._required = frozenset(value.name for value in graph.inputs)
        self._overridable = frozenset(value.name for value in graph.overridable)
        self._get_graph, self._target, self._policy = get_graph, target, policy
        self._variants: dict[Hashable, Variant] = {}
        self._lock = threading.RLock()

    def get(self, outputs: Sequence[str], feeds: Mapping[str, Any]) -> Variant:
        """Return a plan that computes no more than these values need."""
        whole, wanted = self.whole, frozenset(outputs)
        overridden = self._overridable and frozenset(
            name for name in self._overridable.intersection(feeds) if feeds[name] is not None
        )
        if not overridden and wanted <= whole.positions.keys():
            if len(wanted) == len(whole.positions):
                return whole
            # Some of the model's own outputs are common to ask for, and need no further weights.
            if self._required <= feeds.keys():
                return self._cached(wanted, lambda: whole.only(wanted))
        return self._cached((wanted, overridden), lambda: self._make(outputs, overridden))

    def _cached(self, key: Hashable, make: Callable[[], Variant]) -> Variant:
        with self._lock:
            variant = self._variants.pop(key) if key in self._variants else make()
            self._variants[key] = variant
            if len(self._variants) > MOST_PLANS:
                del self._variants[next(iter(self._variants))]
        return variant

    def _make(self, outputs: Sequence[str], overridden: Set[str]) -> Variant:
        graph = expand_gradients(self._get_graph())
        inputs = [value for value in graph.overridable if value.name in overridden]
        wanted = [Value(name) for name in dict.fromkeys(outputs)]
        part = cut(graph, inputs, wanted, side_effects_in(self._target.snapshot))
        return Variant.of(part, self._target, self._policy)
