"""Read a model as a session's options would have it: with their weights and their sizes."""

import os

import attrs
import numpy as np

from opdock.ort._errors import of_loading
from opdock.ort._options import SessionOptions
from opdock_core import ArgumentError, OpdockError
from opdock_graph import Graph, ModelError, Value

_WEIGHT_FOLDER = "session.model_external_initializers_file_folder_path"
_SAVED_FORMAT = "session.save_model_format"
_SAVED_WEIGHT_FILE = "session.optimized_model_external_initializers_file_name"


def reads_plainly(options: SessionOptions) -> bool:
    """Whether these options leave a model as its files have it."""
    weights = options._initializers, options._external_initializers, options._files
    sizes = options._sizes_by_name, options._sizes_by_denotation
    return not (any(weights) or any(sizes) or _WEIGHT_FOLDER in options._entries)


def read_model(model: str | bytes, options: SessionOptions) -> Graph:
    try:
        graph = _with_initializers(_load(model, options), options)
    except OpdockError as error:
        raise of_loading(error, model) from error.__cause__
    return _with_sizes(graph, model, options)


def _load(model: str | bytes, options: SessionOptions) -> Graph:
    from opdock_graph import load
    from opdock_graph.files import Supplies, load_supplied

    weights = {name: value.numpy() for name, value in options._external_initializers.items()}
    folder = options._entries.get(_WEIGHT_FOLDER)
    if not (weights or options._files or (folder is not None and isinstance(model, bytes))):
        return load(model)
    graph = load_supplied(model, Supplies(weights, options._files, folder))
    for name, given in weights.items():
        own = graph.constants.get(name)
        if own is None or (own.dtype, own.shape) != (given.dtype, given.shape):
            raise ModelError(
                f"The model has no weight {name!r} of {given.dtype}{list(given.shape)}. Supply "
                "the weights that were exported with it."
            )
    return graph


def _with_initializers(graph: Graph, options: SessionOptions) -> Graph:
    given = options._external_initializers | options._initializers
    arrays = {name: np.array(given[name].numpy()) for name in given if name in graph.constants}
    for array in arrays.values():
        array.flags.writeable = False
    # An unchanged graph can be read again from its file, so its session need not keep it.
    return attrs.evolve(graph, constants={**graph.constants, **arrays}) if arrays else graph


def _with_sizes(graph: Graph, model: str | bytes, options: SessionOptions) -> Graph:
    from opdock_graph.files import denotations

    by_name, by_denotation = options._sizes_by_name, options._sizes_by_denotation
    denoted = denotations(model) if by_denotation else {}

    def fixed(value: Value) -> Value:
        if not value.shape:
            return value
        sizes = [by_name.get(size, size) if isinstance(size, str) else size for size in value.shape]
        for axis, denotation in enumerate(denoted.get(value.name, ())):
            if (size := by_denotation.get(denotation.upper())) is not None:
                if isinstance(sizes[axis], int) and sizes[axis] != size:
                    raise ArgumentError(
                        f"Axis {axis} of the input {value.name!r} has the size {sizes[axis]}, so "
                        f"{denotation} cannot be fixed at {size}."
                    )
                sizes[axis] = size
        return attrs.evolve(value, shape=tuple(sizes))

    inputs = tuple(map(fixed, graph.inputs))
    return graph if inputs == graph.inputs else attrs.evolve(graph, inputs=inputs)


def save(graph: Graph, options: SessionOptions) -> None:
    """Write what `optimized_model_filepath` asks for: a model that gives the same results."""
    path = os.fspath(options.optimized_model_filepath)
    implied = "ORT" if path.lower().endswith(".ort") else "ONNX"
    if options._entries.get(_SAVED_FORMAT, implied) == "ORT":
        raise ArgumentError(
            "A model in the format ORT belongs to one build of ONNX Runtime, so opdock cannot "
            "write one. Give optimized_model_filepath the name of an .onnx file."
        )
    graph.save(path, external_data=True if options._entries.get(_SAVED_WEIGHT_FILE) else None)
