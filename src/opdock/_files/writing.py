"""Write a model's outputs as a .npy or .npz file."""

import zipfile
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from opdock._terminal import printable

# A zip file has 16 bits for the bytes of a name, and a character takes up to four.
_LONGEST_NAME = 16_000


def is_foreign(dtype: np.dtype[Any]) -> bool:
    """Whether it comes from ml_dtypes, so that a .npy file cannot name it."""
    return dtype.isbuiltin == 2


def as_plain_arrays(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Spread sequences and maps over several arrays, and leave out optionals that are absent."""
    arrays = {}
    for output, value in outputs.items():
        for name, array in _parts(output, value):
            while name in arrays or (name != output and name in outputs):
                name += "_"
            arrays[name] = array
    return arrays


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield f"{name}.keys", np.array(list(value))
        yield f"{name}.values", np.array(list(value.values()))
    elif not isinstance(value, list):
        yield from [] if value is None else [(name, value)]
    elif value and all(isinstance(x, dict) and x.keys() == value[0].keys() for x in value):
        # A classifier gives a map for each row, all with the same classes.
        yield f"{name}.keys", np.array(list(value[0]))
        yield f"{name}.values", np.array([[row[key] for key in value[0]] for row in value])
    else:
        for index, item in enumerate(value):
            yield from _parts(f"{name}.{index}", item)


def write_npy(file: IO[bytes], array: Any) -> None:
    if array.dtype.hasobject:
        array = array.astype(str)
    elif is_foreign(array.dtype):
        array = array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    # Given a real file, NumPy writes it through C, and loses the reason for a failure.
    np.save(SimpleNamespace(write=file.write), array, allow_pickle=False)


def write_npz(file: IO[bytes], arrays: Mapping[str, Any], comment: bytes = b"") -> None:
    # numpy.savez takes names as keywords, so it fails on an output named "file".
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment
        taken: set[str] = set()
        for name, array in arrays.items():
            key = _harmless(name)
            # Asked for "y.npy", NumPy gives the array "y" if there is one.
            while key in taken or (key != name and key in arrays) or _hidden(key, arrays):
                key += "_"
            taken.add(key)
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                write_npy(member, array)


def _hidden(key: str, arrays: Mapping[str, Any]) -> bool:
    return key.endswith(".npy") and key.removesuffix(".npy") in arrays


def _harmless(name: str) -> str:
    """Return a name that is safe for a member of an archive.

    A name becomes a file's when the archive is unpacked, and is shown when it is listed.
    """
    text = printable(name)[:_LONGEST_NAME]
    return text.replace("../", "__/").replace("..\\", "__\\")
