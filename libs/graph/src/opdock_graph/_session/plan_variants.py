"""A session's further plans: for inner values, for fewer inputs, and for overridden weights."""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from typing import Any

import attrs

from opdock_core.planning import ForkSafeLock, Target
from opdock_graph._gradients.expansion import expand_gradients
from opdock_graph._ir.graph import Graph, Value
from opdock_graph._onnx.mapped_weights import with_own_weights
from opdock_graph._passes.cut import cut
from opdock_graph._passes.dead_code import side_effects_in
from opdock_graph._planning.placement import Policy
from opdock_graph._planning.planner import plan_graph
from opdock_graph._runtime.plan import Plan

# Each holds its own copy of the weights that it needs.
MAX_PLANS = 8


@attrs.frozen
class Variant:
    """A plan, with what it takes and gives."""

    plan: Plan
    inputs: Sequence[Value]
    positions: dict[str, int]
    weights: list[Any]

    @classmethod
    def of(cls, graph: Graph, target: Target, policy: Policy) -> "Variant":
        plan = plan_graph(with_own_weights(graph), target, policy)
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
        self._lock = ForkSafeLock()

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
            if len(self._variants) > MAX_PLANS:
                del self._variants[next(iter(self._variants))]
        return variant

    def _make(self, outputs: Sequence[str], overridden: Set[str]) -> Variant:
        graph = expand_gradients(self._get_graph(), self._target)
        inputs = [value for value in graph.overridable if value.name in overridden]
        wanted = [Value(name) for name in dict.fromkeys(outputs)]
        part = cut(graph, inputs, wanted, side_effects_in(self._target.snapshot))
        return Variant.of(part, self._target, self._policy)
