"""Take the forms of input that ONNX Runtime lets pass, and `opdock.Session` would refuse."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opdock import ort
from opdock.ort._errors import misuse
from opdock_graph import Value

#: The inputs that are declared as scalars and fed as more, each with the shape to plan for.
Reshaped = tuple[tuple[str, tuple[int | None, ...]], ...]


class FeedReader:
    """Knows the inputs of one model."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        self.inputs = {value.name: value for value in inputs}
        self._scalars = [v.name for v in inputs if v.shape == () and not v.container]

    def read(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        if not isinstance(feeds, Mapping):
            return feeds
        return {
            name: x if type(x) is np.ndarray and not x.dtype.hasobject else self._read(name, x)
            for name, x in feeds.items()
            if x is not None
        }

    def _read(self, name: str, given: Any) -> Any:
        if isinstance(given, ort.OrtValue):
            return given._content
        value = self.inputs.get(name)
        if value is None or value.dtype is None:
            return given
        if "seq(" in (value.container or "") and isinstance(given, list):
            return [x._content if isinstance(x, ort.OrtValue) else x for x in given]
        if isinstance(given, list):
            try:
                given = np.array(given, value.dtype)
            except (TypeError, ValueError, OverflowError) as error:
                message = f"The list for the input {name!r} is not a tensor of {value.dtype}"
                raise misuse(f"{message}: {error}") from error
        if value.dtype.hasobject and type(given) is np.ndarray and given.dtype.hasobject:
            return _as_text(name, given)
        return given

    def reshaped(self, feeds: Mapping[str, Any]) -> Reshaped:
        """ONNX Runtime takes any shape for a scalar. Exporters write one for "any shape"."""
        if not self._scalars or not isinstance(feeds, Mapping):
            return ()
        shapes = [(name, getattr(feeds.get(name), "shape", ())) for name in self._scalars]
        return tuple(
            (name, (1 if set(shape) == {1} else None,) * len(shape))
            for name, shape in shapes
            if shape
        )


def _as_text(name: str, objects: Any) -> Any:
    """A data frame's column of text holds None or NaN where a value is missing."""
    if all(isinstance(item, str | bytes) for item in objects.flat):
        return objects
    if any(isinstance(item, list) for item in objects.flat):
        raise misuse(f"The list for the input {name!r} is not rectangular.")
    texts = [item if isinstance(item, str | bytes) else str(item) for item in objects.flat]
    return np.array(texts, object).reshape(objects.shape)


def read_names(names: Any) -> Any:
    """Return the outputs' names as a list, or None for all of them."""
    if isinstance(names, str | Mapping) or not isinstance(names, Iterable):
        return names or None
    return [name.decode() if isinstance(name, bytes) else name for name in names] or None
