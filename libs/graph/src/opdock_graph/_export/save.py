"""`Graph.save`: make a graph fit for other runtimes, and put its files in place in one step."""

import contextlib
import functools
import itertools
import mmap
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import attrs
import numpy as np

import opdock_core
from opdock_core import CPU, ArgumentError
from opdock_core.planning import Target, suppress
from opdock_graph._export.bodies_as_functions import define_composites
from opdock_graph._export.boundary_types import infer_values
from opdock_graph._export.choose_opsets import stamp_opsets
from opdock_graph._ir.graph import Graph
from opdock_graph._ir.type_names import is_typed
from opdock_graph._onnx.atomic_write import new_file, replacing
from opdock_graph._onnx.mapped_weights import check_weight_files
from opdock_graph._onnx.tensor_proto import is_packed
from opdock_graph._onnx.write import write_model
from opdock_graph._passes.shadowing import remove_shadowing
from opdock_graph._passes.sort import checked

# Protocol buffers end at 2 GiB, and the nodes need some of that.
_MAX_INLINE_BYTES = (2 << 30) - (128 << 20)
# Other tools' shape inference reads small tensors, and does not look into weight files.
_MIN_EXTERNAL_BYTES = 1024
_PAGE, _CACHE_LINE = 4096, 64


def save(
    graph: Graph, destination: str | os.PathLike[str], external_data: bool | None, bodies: bool
) -> None:
    if not isinstance(destination, str | os.PathLike):
        raise ArgumentError(f"save takes a path, not a {type(destination).__name__}.")
    path = Path(destination)
    # Path's own tests raise for a name that is too long, or a folder that cannot be entered.
    is_special = os.path.exists(path) and not os.path.isfile(path)
    if is_special or os.fspath(destination).endswith(os.sep):
        raise ArgumentError(f"Cannot save to {destination}. Name a plain file, such as model.onnx.")
    if not os.path.isdir(path.parent):
        raise ArgumentError(f"Cannot save to {path}: there is no folder {path.parent}. Make it.")
    target = opdock_core.registry.target(CPU)
    model, tensors = write_model(_portable(graph, target, bodies), target)
    too_large = _too_large(tensors)
    if too_large and external_data is False:
        raise ArgumentError("One ONNX file holds under 2 GB. Pass external_data=True.")
    try:
        _write_files(path, model, tensors, bool(external_data) or too_large)
    except OSError as error:
        raise ArgumentError(
            f"Cannot save to {path}: {error.strerror or error}. What was there is unchanged."
        ) from error


def to_onnx(graph: Graph, bodies: bool) -> Any:
    if (model := _as_proto(graph, opdock_core.registry.target(CPU), bodies)) is None:
        raise ArgumentError("One ONNX message holds under 2 GB. Use save, which can split it.")
    return model


def as_bytes(graph: Graph, target: Target) -> bytes | None:
    """Return the file that `save` would write, or None if the weights would not fit into it."""
    model = _as_proto(graph, target, bodies=False)
    return None if model is None else bytes(model.SerializeToString())


def _as_proto(graph: Graph, target: Target, bodies: bool) -> Any:
    model, tensors = write_model(_portable(graph, target, bodies), target)
    if _too_large(tensors):
        return None
    for proto, array in tensors:
        _put_inside(proto, array)
    return model


def _too_large(tensors: Sequence[tuple[Any, Any]]) -> bool:
    return bool(sum(array.nbytes for _, array in tensors) > _MAX_INLINE_BYTES)


def _put_inside(proto: Any, array: Any) -> None:
    from onnx import numpy_helper

    if array.dtype.kind in "OUT":
        proto.string_data.extend(numpy_helper.from_array(array.astype(object)).string_data)
    else:
        proto.raw_data = _content(array).tobytes()


def _portable(graph: Graph, target: Target, bodies: bool) -> Graph:
    graph = checked(graph)
    check_weight_files(graph)
    untyped = [value.name for value in graph.outputs if not is_typed(value)]
    typed = infer_values(graph, untyped, target)
    graph = attrs.evolve(graph, outputs=[typed.get(value.name, value) for value in graph.outputs])
    define = functools.partial(define_composites, graph, target, bodies=bodies)
    stamped = stamp_opsets(*define(), target)
    if stamped is None:
        stamped = stamp_opsets(*define(adapt=True), target, must=True)
    return remove_shadowing(stamped or graph)


def _write_files(path: Path, model: Any, tensors: Sequence[tuple[Any, Any]], apart: bool) -> None:
    """Write a model and its weight file.

    Weights go under a name that is free, so renaming the model is the only change of state.
    """
    former = [each for each in _weight_files(path) if _mentions(path, each.name)]
    outside = []
    for proto, array in tensors:
        if apart and array.nbytes >= _MIN_EXTERNAL_BYTES and array.dtype.kind not in "OUT":
            outside.append((proto, array))
        else:
            _put_inside(proto, array)
    with contextlib.ExitStack() as undo:
        if outside:
            names = (f"{path.name}{f'.{n}' if n else ''}.data" for n in itertools.count())
            weights = next(p for p in map(path.with_name, names) if not os.path.lexists(p))
            with new_file(weights, like=path) as file:
                undo.callback(weights.unlink, missing_ok=True)
                for proto, array in outside:
                    _append(file, weights.name, proto, _content(array))
        with replacing(path) as file:
            file.write(model.SerializeToString())
        undo.pop_all()
    for old in former:
        # A copy of the old model may still need them. A mapping outlives the file's name.
        with suppress(OSError):
            others = (p for p in path.parent.glob("*.onnx*") if p.suffix != ".data")
            if not any(_mentions(other, old.name) for other in others):
                old.unlink()


def _content(array: Any) -> Any:
    """Return a tensor's bytes as a file holds them, if possible without a copy."""
    from onnx import numpy_helper

    if is_packed(array.dtype):
        return np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8)
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    return np.ascontiguousarray(array, native).reshape(-1).view(np.uint8)


def _append(file: IO[bytes], location: str, proto: Any, content: Any) -> None:
    file.write(bytes(-file.tell() % (_PAGE if content.size >= _PAGE else _CACHE_LINE)))
    proto.data_location = proto.EXTERNAL
    for key, value in {"location": location, "offset": file.tell(), "length": content.size}.items():
        proto.external_data.add(key=key, value=str(value))
    file.write(content)


def _weight_files(path: Path) -> list[Path]:
    pattern = re.compile(re.escape(path.name) + r"(\.\d+)?\.data")
    return [each for each in path.parent.iterdir() if pattern.fullmatch(each.name)]


def _mentions(model: Path, name: str) -> bool:
    if not model.is_file() or not model.stat().st_size:
        return False
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(os.fsencode(name)) >= 0
