"""What a session was made from, kept so that it holds as little as it can.

A session that runs a stored plan may never need the reader or the planner, so they come late.
"""

import weakref
from collections.abc import Callable, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from opdock_core import ArgumentError
from opdock_core.planning import Target
from opdock_graph._errors import ModelError
from opdock_graph._ir.graph import Graph, Value
from opdock_graph._onnx.stamps import Stamps, changed, origin_of
from opdock_graph._runtime.plan import Plan


class Unread(NamedTuple):
    """A path or bytes, with the function that is to load it if no stored plan serves."""

    model: Any
    read: Callable[[], Graph]


class Source:
    """Gives the model again: as a graph, as a plan, or as ONNX for another process."""

    def __init__(self, model: Any, target: Callable[[], Target], fallback: bool) -> None:
        self.target, self.fallback = target, fallback
        self.origin: tuple[Path, Stamps] | None = None
        self._borrowed: Callable[[], Graph | None] = type(None)
        self._kept: Any = model if isinstance(model, bytes) else None
        #: Gives the contents of the model's files from a stored plan, by location.
        self.copies: Callable[[], dict[str, bytes] | None] = type(None)

    def read(self, model: Any) -> Graph:
        from opdock_graph._onnx.read import load
        from opdock_graph._passes.sort import checked

        graph = model.read() if isinstance(model, Unread) else load(model)
        # One that was made by hand has not been through the reader's checks.
        graph = checked(graph) if graph is model and origin_of(graph) is None else graph
        self.origin, self._borrowed = origin_of(graph), weakref.ref(graph)
        self._kept = graph if self.origin is None and self._kept is None else self._kept
        return graph

    def graph(self, need: str = "This run needs a plan of its own") -> Graph:
        from opdock_graph._onnx.external_data import ModelFiles
        from opdock_graph._onnx.read import load, read_file
        from opdock_graph._onnx.supplied_weights import Supplies, load_supplied

        if (graph := self._borrowed()) is not None:
            return graph
        if self.origin is None:
            return load(self._kept)
        if changed(self.origin[1]) and (files := self.copies()):
            return load_supplied(files.pop(""), Supplies({}, files, None))
        self._check_files(need)
        graph = read_file(ModelFiles(self.origin[0]))
        self._check_files(need)
        return graph

    def plan(self, graph: Graph) -> Plan:
        from opdock_graph._onnx.mapped_weights import with_own_weights
        from opdock_graph._planning.placement import Policy
        from opdock_graph._planning.planner import plan_graph

        return plan_graph(with_own_weights(graph), self.target(), Policy(fallback=self.fallback))

    def plan_part(self, outputs: Sequence[str], overridden: Set[str]) -> tuple[Plan, Graph]:
        from opdock_graph._gradients.expansion import expand_gradients
        from opdock_graph._passes.cut import cut
        from opdock_graph._passes.dead_code import side_effects_in

        graph = expand_gradients(self.graph(), self.target())
        inputs = [value for value in graph.overridable if value.name in overridden]
        wanted = [Value(name) for name in dict.fromkeys(outputs)]
        part = cut(graph, inputs, wanted, side_effects_in(self.target().snapshot))
        return self.plan(part), part

    def _check_files(self, need: str) -> None:
        if self.origin is not None and (paths := changed(self.origin[1])):
            raise ModelError(
                f"{need}, but {paths[0]} has changed or gone since the session was made. Make a "
                "new Session. To do without the file, make it from opdock.load(path), and "
                "keep that graph."
            )

    def portable(self) -> bytes | Path:
        """Return the model as the bytes of one file, or its path if it is too large for one."""
        from opdock_graph._export.save import as_bytes

        if isinstance(self._kept, bytes):
            return self._kept
        data = as_bytes(self.graph("A pickle holds the model"), self.target())
        if data is not None:
            return data
        if self.origin is None:
            raise ArgumentError(
                "A session of over 2 GB can be pickled only if it was made from a file. "
                "Save the graph, and make the session from its path."
            )
        self._check_files("A pickle of over 2 GB holds the model's path")
        return self.origin[0]
