"""Refuse graphs that nest too deeply or expand too far, and values that have too many axes."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import attrs

from opdock_core import OpdockError, OutOfMemoryError
from opdock_core.planning import limit, max_bytes
from opdock_graph._errors import ModelError
from opdock_graph._ir.graph import Graph
from opdock_graph._sizes import Dim

# Unpacking 2-bit weights makes 16 bytes of each, and a few steps may follow.
_FOLDED_PER_WEIGHT_BYTE = 64
_LARGEST_SIZE = (1 << 63) - 1


@attrs.define(repr=False)
class Budget:
    """What is left to the reading or the planning of one model, with all its inner graphs."""

    max_nesting: float = attrs.Factory(lambda: limit("OPDOCK_MAX_NESTING", 64))
    max_nodes: float = attrs.Factory(lambda: limit("OPDOCK_MAX_NODES", 1_000_000, 1))
    max_rank: float = attrs.Factory(lambda: limit("OPDOCK_MAX_RANK", 32, 1, 64))
    foldable_bytes: float = attrs.Factory(lambda: limit("OPDOCK_MAX_FOLDED_BYTES", 256 << 20))
    depth: int = -1
    nodes: int = 0
    _counted: dict[int, Any] = attrs.Factory(dict)

    def __attrs_post_init__(self) -> None:
        max_bytes()  # A bad value is reported now, and not by the first large array.

    def check_extent(self, depth: int, nodes: int) -> None:
        if depth > self.max_nesting:
            raise ModelError(
                f"The model nests subgraphs and functions more than {self.max_nesting} deep. "
                "If it is meant to, set OPDOCK_MAX_NESTING higher."
            )
        if nodes > self.max_nodes:
            raise ModelError(
                f"The model has more than {self.max_nodes:,} nodes, once its functions and "
                "subgraphs are expanded. If it is meant to, set OPDOCK_MAX_NODES higher."
            )

    def check_shape(self, name: str, shape: Sequence[Dim]) -> None:
        if len(shape) > self.max_rank:
            raise ModelError(
                f"The value {name!r} has {len(shape)} axes, but OPDOCK_MAX_RANK allows "
                f"{self.max_rank}. Check its shape, or set that higher, up to 64."
            )
        for size in shape:
            if isinstance(size, int) and size > _LARGEST_SIZE:
                raise ModelError(
                    f"The value {name!r} has an axis too long for 64 bits. Check its shape."
                )

    def add_weight(self, array: Any) -> None:
        """Raise the budget for folding by a weight's size.

        A weight lets more be folded, once, however many graphs hold it.
        """
        if id(array) not in self._counted:
            self._counted[id(array)] = array
            self.foldable_bytes += _FOLDED_PER_WEIGHT_BYTE * array.nbytes

    def add_folded(self, array: Any) -> None:
        self._counted[id(array)] = array
        self.foldable_bytes -= array.nbytes


_BUDGET: ContextVar[Budget | None] = ContextVar("budget", default=None)


def budget() -> Budget:
    return _BUDGET.get() or Budget()


@contextlib.contextmanager
def inside(nodes: int, shared: Budget | None = None) -> Iterator[None]:
    """Count a graph of so many nodes, as a level deeper than the one that is being worked on."""
    shared = shared or budget()
    shared.nodes += nodes
    shared.check_extent(shared.depth + 1, shared.nodes)
    outer = _BUDGET.get()
    shared.depth += 1
    try:
        _BUDGET.set(shared)
        yield
    finally:
        shared.depth -= 1
        _BUDGET.set(outer)


def check_extent(graph: Graph) -> None:
    """Measure a graph as it will be once expanded, without expanding it."""
    limits = Budget()
    limits.check_extent(*_extent(graph, 0, limits, {}))


def _extent(
    graph: Graph, depth: int, limits: Budget, known: dict[Graph, tuple[int, int]]
) -> tuple[int, int]:
    """Measure one graph as it will be once expanded.

    Not a closure: one that calls itself is a cycle, which would keep the weights alive.
    """
    limits.check_extent(depth, 0)
    if graph not in known:
        height, count = 0, len(graph.nodes)
        for node in graph.nodes:
            for inner in (*node.attributes.values(), node.function and node.function.graph):
                if type(inner) is Graph:
                    below, nodes = _extent(inner, depth + 1, limits, known)
                    height, count = max(height, below + 1), count + nodes
        known[graph] = height, count
    return known[graph]


@contextlib.contextmanager
def explain_exhaustion() -> Iterator[None]:
    """Explain running out of stack or memory, which raised limits or a memory cap allow."""
    try:
        yield
    except OpdockError:
        raise
    except RecursionError:
        raise ModelError(
            "The model nests too deeply for Python's stack. If it is meant to, raise the limit "
            "with sys.setrecursionlimit."
        ) from None
    except MemoryError as error:
        raise OutOfMemoryError(
            "The model does not fit in the memory that this process may use. Free some, or raise "
            "its cap."
        ) from error
