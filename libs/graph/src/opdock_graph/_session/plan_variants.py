"""A session's further plans: for inner values, for fewer inputs, and for overridden weights."""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from typing import Any, NamedTuple

from opdock_core.planning import ForkSafeLock
from opdock_graph._ir.graph import Graph, Value
from opdock_graph._runtime.plan import Plan
from opdock_graph._session.source import Source

# Each holds its own copy of the weights that it needs.
MAX_PLANS = 8


class Variant(NamedTuple):
    """A plan, with what it takes and gives."""

    plan: Plan
    inputs: Sequence[Value]
    positions: dict[str, int]
    weights: list[Any]

    @classmethod
    def of(cls, plan: Plan, graph: Graph) -> "Variant":
        positions = {value.name: index for index, value in enumerate(graph.outputs)}
        return cls(plan, graph.inputs, positions, plan.weights())

    def only(self, names: Set[str]) -> "Variant":
        return self._replace(plan=self.plan.only({self.positions[name] for name in names}))


class PlanCache:
    """Keeps the plans that were used last. It serves several threads."""

    def __init__(self, plan: Plan, outline: Graph, source: Source) -> None:
        self.whole = Variant.of(plan, outline)
        self._required = frozenset(value.name for value in outline.inputs)
        self._overridable = frozenset(value.name for value in outline.overridable)
        self._source = source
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
        return Variant.of(*self._source.plan_part(outputs, overridden))
