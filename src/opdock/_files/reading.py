"""Read a model's inputs from .npy, .npz and .pb files."""

import io
import math
import os
import zipfile
from collections.abc import Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from opdock._files.writing import is_foreign
from opdock_core import ArgumentError, OpdockError
from opdock_graph import Value
from opdock_graph.files import parse_tensor
from opdock_graph.inspecting import describe

SUFFIXES = ".npy", ".npz", ".pb"
_NPY_START, _ZIP_START = b"\x93NUMPY", b"PK"


class Lone(NamedTuple):
    """The array of a file that holds just one. Only a .pb file gives it a name."""

    name: str
    array: Any


def read_bytes(path: str | os.PathLike[str], label: str) -> bytes:
    """Return the content of an input file, which may be a pipe."""
    is_tensor = os.fspath(path).lower().endswith(".pb")
    try:
        with open(path, "rb") as file:
            # What is refused may be endless, or larger than memory.
            start = file.read(len(_NPY_START))
            if not start:
                raise ArgumentError(f"{label} is empty. Write or download it again.")
            if not start.startswith((_NPY_START, _ZIP_START)) and not is_tensor:
                raise ArgumentError(
                    f"{label} is not a .npy, .npz or .pb file. Write it with numpy.save."
                )
            if not file.seekable():
                return start + file.read()
            file.seek(0)
            return file.read()
    except OSError as error:
        raise ArgumentError(f"Cannot read {os.fspath(path)!r}: {error.strerror}.") from error


def parse_arrays(data: bytes, label: str) -> Lone | dict[str, Any]:
    try:
        if data.startswith(_NPY_START):
            return Lone("", _parse_npy(io.BytesIO(data), len(data), label))
        if data.startswith(_ZIP_START):
            return _parse_npz(data, label)
    except (OpdockError, MemoryError):
        raise
    # What a damaged file raises depends on the layer that notices: zip, zlib, tokenize or NumPy.
    except Exception as error:
        raise _damaged(label, error) from error
    return Lone(*parse_tensor(data, label))


def _damaged(label: str, cause: object) -> ArgumentError:
    return ArgumentError(f"{label} is damaged or cut short ({cause}). Write or download it again.")


def _parse_npy(file: IO[bytes], size: int, label: str) -> Any:
    """Parse a .npy file.

    The header is held against the file's size before any memory is taken.
    """
    old = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise ArgumentError(
            f"{label} holds pickled objects, which could run code when read. "
            "Save numbers, or text with .astype(str)."
        )
    stated, held = math.prod(shape) * dtype.itemsize, size - file.tell()
    if min(shape, default=0) < 0 or stated > held or not dtype.itemsize:
        raise _damaged(label, f"it states {dtype}{list(shape)}, but has {held:,} bytes of data")
    file.seek(0)
    array = npy.read_array(file, allow_pickle=False)
    if (rest := file.read(len(_NPY_START))) == _NPY_START:
        raise ArgumentError(f"{label} holds several arrays in a row. Save them with numpy.savez.")
    if rest:
        raise _damaged(label, f"{held - stated:,} bytes follow its {dtype}{list(shape)}")
    return array


def _parse_npz(data: bytes, label: str) -> dict[str, Any]:
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name in arrays:
                raise ArgumentError(f"{label} has two arrays named {name!r}. Write it again.")
            with archive.open(member) as file:
                if file.read(len(_NPY_START)) != _NPY_START:
                    raise ArgumentError(
                        f"{label} is a zip file, but not of arrays. Write it with numpy.savez."
                    )
                file.seek(0)
                arrays[name] = _parse_npy(file, member.file_size, label)
    return arrays


def by_input(content: Lone | dict[str, Any], inputs: Sequence[Value]) -> dict[str, Any] | None:
    """Match a file's arrays to these inputs. Return None if it does not say which it holds."""
    names = [value.name for value in inputs]
    if not isinstance(content, Lone):
        # That is what numpy.savez calls an array that is given no name.
        if list(content) != ["arr_0"] or "arr_0" in names:
            return content
        content = Lone("", content["arr_0"])
    if content.name in names:
        return {content.name: content.array}
    return {names[0]: content.array} if len(names) == 1 else None


def listed(inputs: Sequence[Value]) -> str:
    return ", ".join(f"{value.name}: {describe(value)}" for value in inputs) or "nothing"


def restored(arrays: Mapping[str, Any], inputs: Sequence[Value]) -> dict[str, Any]:
    """Give back to each array a dtype that the model wants, but a NumPy file cannot name."""
    dtypes = {value.name: value.dtype for value in inputs}
    return {name: _restored(name, array, dtypes.get(name)) for name, array in arrays.items()}


def _restored(name: str, array: Any, wanted: np.dtype[Any] | None) -> Any:
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8", "surrogateescape")
    if wanted is None or not is_foreign(wanted) or is_foreign(array.dtype):
        return array
    if array.dtype.kind == "V" and array.dtype.itemsize == wanted.itemsize:
        return array if array.dtype.names else array.view(wanted)
    if array.dtype.kind not in "fiu":
        return array
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    with np.errstate(all="ignore"):
        cast = native.astype(wanted)
    if "int" in wanted.name and not np.array_equal(cast.astype(np.int8), native):
        raise ArgumentError(
            f"The input {name!r} is {wanted.name}, and some of its values do not fit that. "
            "Round and clip them."
        )
    return cast
