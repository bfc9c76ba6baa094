"""Turn the bytes of one input file into those of its result, in whichever process has the model."""

import io
from collections.abc import Mapping
from typing import Any

import attrs

from opdock._batch.finding import Item
from opdock._batch.results import Stamp
from opdock._explaining import explain
from opdock._files.reading import by_input, listed, parse_arrays, restored
from opdock._files.writing import as_plain_arrays, write_npz
from opdock_core import ArgumentError
from opdock_graph import Graph, Session
from opdock_kernel.classes import frozen


@frozen
class Question:
    item: Item
    content: bytes = attrs.field(repr=False)
    stamp: Stamp


@frozen
class Failure:
    reason: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        return cls(explain(error) or f"{type(error).__name__}: {error}")


class Answerer:
    """A session, and the inputs that all files share."""

    def __init__(self, graph: Graph, shared: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        self._session = Session(graph, **options)
        self._shared = shared
        self._accepted = [*graph.inputs, *graph.overridable]
        self._wanted = [value for value in graph.inputs if value.name not in shared]
        self._outputs = [value.name for value in graph.outputs]

    def __call__(self, question: Question) -> bytes | Failure:
        try:
            outputs = self._session.run(None, self._feeds(question))
            arrays = as_plain_arrays(dict(zip(self._outputs, outputs, strict=True)))
            result = io.BytesIO()
            write_npz(result, arrays, question.stamp.encode())
            return result.getvalue()
        except Exception as error:
            return Failure.of(error)

    def _feeds(self, question: Question) -> dict[str, Any]:
        arrays = by_input(parse_arrays(question.content, "The file"), self._wanted)
        if arrays is None:
            raise ArgumentError(
                f"The file holds one array, but the model takes {listed(self._wanted)}. "
                "Save them together, as numpy.savez(file, NAME=array, ...)."
            )
        if twice := [name for name in arrays if name in self._shared]:
            raise ArgumentError(f"The input {twice[0]!r} is in the file, and given for all files.")
        return {**self._shared, **restored(arrays, self._accepted)}
