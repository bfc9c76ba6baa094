"""Weights that are views of a mapped file, and copies of them that no longer depend on it.

Reading a mapping whose file has been cut kills the process, and one whose file has been written to
gives the new content. So a plan is made only of copies, which are read from the file and checked.
"""

import functools
import mmap
import operator
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, Self

import attrs
import numpy as np
from numpy.lib.array_utils import byte_bounds

from opdock_core.planning import check_bytes, finalizer
from opdock_graph._errors import ModelError
from opdock_graph._ir.graph import Function, Graph, Node, needed_names
from opdock_graph._ir.limits import explain_exhaustion
from opdock_graph._onnx.stamps import differs, stamp_of
from opdock_graph._onnx.wire_format import owner_of, weight_memory


class MappedFile(mmap.mmap):
    """A read-only mapping that keeps its file open, whatever becomes of the file's name."""

    def __new__(cls, file: IO[bytes], path: Path) -> Self:
        return super().__new__(cls, file.fileno(), 0, access=mmap.ACCESS_READ)

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._path, self._stamp = path, os.fstat(file.fileno())
        self._descriptor = os.dup(file.fileno())
        self._finalizer = finalizer(functools.partial(_close, [self._descriptor]))
        next(self._finalizer)

    def check(self) -> None:
        """Refuse a file that has been written to since it was mapped."""
        named = stamp_of(self._path)
        moved = named is None or not os.path.samestat(named, self._stamp)
        if differs(self._stamp, os.fstat(self._descriptor), moved=moved):
            raise self._error("has been written to since the model was loaded")

    def copy(self, array: Any) -> Any:
        """Return a view of this file as an array of its own, laid out as the view is."""
        low, high = byte_bounds(array)
        start = low - np.frombuffer(self, np.uint8).ctypes.data
        check_bytes(high - low, f"A weight in {self._path.name}")
        memory = memoryview(weight_memory(high - low))
        self._read(memory, start)
        offset = array.ctypes.data - low
        return np.ndarray(array.shape, array.dtype, memory.toreadonly(), offset, array.strides)

    def _read(self, memory: memoryview, start: int) -> None:
        if not hasattr(os, "preadv"):  # Windows, where a file that is mapped cannot be cut.
            memory[:] = memoryview(self)[start : start + len(memory)]
            return
        while len(memory):
            try:
                count = os.preadv(self._descriptor, [memory[: 1 << 30]], start)
            except OSError as error:
                raise self._error(f"cannot be read ({error.strerror})") from error
            if not count:
                raise self._error("has been cut short since the model was loaded")
            memory, start = memory[count:], start + count

    def _error(self, problem: str) -> ModelError:
        return ModelError(
            f"The weight file {self._path} {problem}. Load the model again. To replace a file "
            "that is in use, write a new one and rename it."
        )


def _close(descriptors: list[int], close: Callable[[int], None] = os.close) -> None:
    """Close a mapped file's descriptor.

    It may be called twice, and at exit, when the module's names are gone.
    """
    while descriptors:
        close(descriptors.pop())


@explain_exhaustion()
def with_own_weights(graph: Graph) -> Graph:
    """Return the graph with a copy of each mapped weight that it reads."""
    files: set[MappedFile] = set()
    copies: dict[Any, Any] = {}

    def copied(file: MappedFile, array: Any) -> Any:
        if file not in files:
            file.check()
            files.add(file)
        # Tied weights name the same bytes.
        key = array.ctypes.data, array.dtype, array.shape, array.strides
        if key not in copies:
            copies[key] = file.copy(array)
        return copies[key]

    own = _Rewriter(copied, only_needed=True).graph(graph)
    for file in files:
        file.check()
    return own


def check_weight_files(graph: Graph) -> None:
    """Refuse a graph whose mapped weights are no longer those that it was loaded with."""
    files: set[MappedFile] = set()

    def note(file: MappedFile, array: Any) -> Any:
        files.add(file)
        return array

    _Rewriter(note, only_needed=False).graph(graph)
    for file in files:
        file.check()


def _file_of(array: Any) -> MappedFile | None:
    owner = owner_of(array)
    return owner if isinstance(owner, MappedFile) and array.size else None


class _Rewriter:
    """Replaces the mapped arrays at any depth of a graph. What has none stays the same object."""

    def __init__(self, replace: Callable[[MappedFile, Any], Any], *, only_needed: bool) -> None:
        self._replace, self._only_needed = replace, only_needed
        self._functions: dict[Function, Function] = {}

    def graph(self, graph: Graph) -> Graph:
        mapped = [name for name, array in graph.constants.items() if _file_of(array) is not None]
        if mapped and self._only_needed:
            needed = needed_names(graph)
            mapped = [name for name in mapped if name in needed]
        constants = self._values({name: graph.constants[name] for name in mapped})
        nodes = self._value(graph.nodes)
        if not constants and nodes is graph.nodes:
            return graph
        return attrs.evolve(graph, nodes=nodes, constants={**graph.constants, **constants})

    def _node(self, node: Node) -> Node:
        changes = self._values(node.attributes)
        function = node.function and self._function(node.function)
        if not changes and function is node.function:
            return node
        return attrs.evolve(node, attributes={**node.attributes, **changes}, function=function)

    def _function(self, function: Function) -> Function:
        if function not in self._functions:
            graph, changes = self.graph(function.graph), self._values(function.attributes)
            new = attrs.evolve(function, graph=graph, attributes={**function.attributes, **changes})
            self._functions[function] = new if changes or graph is not function.graph else function
        return self._functions[function]

    def _values(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return those that change."""
        return {name: new for name, old in values.items() if (new := self._value(old)) is not old}

    def _value(self, value: Any) -> Any:
        match value:
            case Node():
                return self._node(value)
            case Graph():
                return self.graph(value)
            case np.ndarray() if (file := _file_of(value)) is not None:
                return self._replace(file, value)
            case [Node() | Graph() | np.ndarray(), *_]:
                items = list(map(self._value, value))
                return value if all(map(operator.is_, items, value)) else items
        return value
