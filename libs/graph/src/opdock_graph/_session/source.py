"""What a session was made from, kept so that it holds as little as it can."""

import weakref
from pathlib import Path
from typing import Any

from opdock_core import ArgumentError
from opdock_core.planning import Target
from opdock_graph._errors import ModelError
from opdock_graph._ir.graph import Graph
from opdock_graph._onnx.external_data import ModelFiles
from opdock_graph._onnx.read import load, origin_of, read_file
from opdock_graph._onnx.stamps import changed
from opdock_graph._passes.sort import checked


class Source:
    """Gives the model again: as a graph for a further plan, or as ONNX for another process."""

    def __init__(self, model: Any, graph: Graph) -> None:
        self._origin, self._borrowed = origin_of(graph), weakref.ref(graph)
        self._kept = None if self._origin else model if isinstance(model, bytes) else graph

    @classmethod
    def open(cls, model: Any) -> tuple["Source", Graph]:
        graph = load(model)
        # One that was made by hand has not been through the reader's checks.
        graph = checked(graph) if graph is model and origin_of(graph) is None else graph
        return cls(model, graph), graph

    def graph(self, need: str = "This run needs a plan of its own") -> Graph:
        if (graph := self._borrowed()) is not None:
            return graph
        if self._origin is None:
            return load(self._kept)
        self._check_files(need)
        graph = read_file(ModelFiles(self._origin[0]))
        self._check_files(need)
        return graph

    def _check_files(self, need: str) -> None:
        if self._origin is not None and (paths := changed(self._origin[1])):
            raise ModelError(
                f"{need}, but {paths[0]} has changed or gone since the session was made. Make a "
                "new Session. To do without the file, make it from opdock.load(path), and "
                "keep that graph."
            )

    def portable(self, target: Target) -> bytes | Path:
        """Return the model as the bytes of one file, or its path if it is too large for one."""
        from opdock_graph._export.save import as_bytes

        if isinstance(self._kept, bytes):
            return self._kept
        data = as_bytes(self.graph("A pickle holds the model"), target)
        if data is not None:
            return data
        if self._origin is None:
            raise ArgumentError(
                "A session of over 2 GB can be pickled only if it was made from a file. "
                "Save the graph, and make the session from its path."
            )
        self._check_files("A pickle of over 2 GB holds the model's path")
        return self._origin[0]
