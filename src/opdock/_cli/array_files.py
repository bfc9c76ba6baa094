"""Read a model's inputs from NumPy files, and write its outputs to one. Nothing is pickled."""

import io
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opdock import ArgumentError, Value

_NPY_START, _ZIP_START = b"\x93NUMPY", b"PK"


def read_inputs(
    options: Sequence[str], inputs: Sequence[Value]
) -> tuple[dict[str, Any], list[str]]:
    """Return the arrays that the `-i` options give, by name, and the files that they came from."""
    dtypes = {value.name: value.dtype for value in inputs}
    feeds, paths = {}, []
    for option in options:
        name, path = _split(option, list(dtypes))
        paths.append(path)
        for key, array in _by_input(name, path, list(dtypes)).items():
            if key in feeds:
                raise ArgumentError(f"The input {key!r} is given twice.")
            feeds[key] = _restored(array, dtypes.get(key))
    return feeds, paths


def _split(option: str, names: list[str]) -> tuple[str | None, str]:
    """Both a name and a path may hold "="."""
    name = max((n for n in names if option.startswith(f"{n}=")), key=len, default=None)
    if name is None and "=" in option and not os.path.exists(option):
        name = option.partition("=")[0]
    path = option if name is None else option[len(name) + 1 :]
    # A shell leaves "~" alone after "=".
    return name, os.path.expanduser(path)


def _by_input(name: str | None, path: str, names: list[str]) -> dict[str, Any]:
    content = _read(path)
    if not isinstance(content, dict):
        if name is None and len(names) != 1:
            raise ArgumentError(
                f"Say which input {path} is, as -i NAME={path}. "
                f"The model takes {', '.join(names) or 'nothing'}."
            )
        return {names[0] if name is None else name: content}
    if name is None:
        return content
    if name in content or len(content) == 1:
        return {name: content[name] if name in content else next(iter(content.values()))}
    raise ArgumentError(f"{path} has no array {name!r}. It has {', '.join(content) or 'none'}.")


def _read(path: str) -> Any:
    """Return the array of a .npy file, or a dict of those in a .npz file."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ArgumentError(f"Cannot read {path!r}: {error.strerror}.") from error
    if not data.startswith((_NPY_START, _ZIP_START)):
        raise ArgumentError(f"{path} is not a .npy or .npz file. Write it with numpy.save.")
    try:
        content = np.load(io.BytesIO(data), allow_pickle=False)
        arrays = content if isinstance(content, np.ndarray) else dict(content)
    # What a damaged file raises depends on the layer that notices: zip, zlib, tokenize or NumPy.
    except Exception as error:
        if "allow_pickle" in str(error):
            raise ArgumentError(
                f"{path} holds pickled objects, which could run code when read. "
                "Save numbers, or text with .astype(str)."
            ) from error
        raise ArgumentError(f"{path} is damaged or cut short ({error}).") from error
    if isinstance(arrays, dict) and not all(isinstance(x, np.ndarray) for x in arrays.values()):
        raise ArgumentError(f"{path} is a zip file, but not of arrays. Write it with numpy.savez.")
    return arrays


def _is_foreign(dtype: np.dtype[Any]) -> bool:
    """Whether it comes from ml_dtypes, so that a .npy file cannot name it."""
    return dtype.isbuiltin == 2


def _restored(array: Any, wanted: np.dtype[Any] | None) -> Any:
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8", "surrogateescape")
    if wanted is None or not _is_foreign(wanted):
        return array
    if array.dtype.kind == "V" and array.dtype.itemsize == wanted.itemsize:
        return array.view(wanted)
    return array.astype(wanted) if array.dtype.kind in "fiu" else array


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


def check_destination(path: str, sources: Sequence[str], example: str = "outputs.npz") -> None:
    """Refuse now what would fail, or do harm, only after the model has run."""
    target = Path(path)
    if path.endswith(os.sep) or (target.exists() and not target.is_file()):
        raise ArgumentError(f"Cannot save to {path!r}. Name a plain file, such as {example}.")
    if not target.parent.is_dir():
        raise ArgumentError(f"Cannot save to {path}: there is no folder {target.parent}.")
    if target.exists() and any(map(target.samefile, sources)):
        raise ArgumentError(f"Saving to {path} would replace the model or an input.")


def write_arrays(path: str, arrays: Mapping[str, Any]) -> None:
    """Write the whole file, or leave what was there."""
    single = path.lower().endswith(".npy")
    if single and len(arrays) != 1:
        raise ArgumentError(f"A .npy file holds one array, but there are {len(arrays)}. Use .npz.")
    target = Path(path).resolve()
    draft = target.with_name(f".opdock-{os.urandom(8).hex()}.part")
    try:
        with draft.open("xb") as file:
            if single:
                np.save(file, _storable(*arrays.values()), allow_pickle=False)
            else:
                _write_zip(file, arrays)
        draft.replace(target)
    except OSError as error:
        raise ArgumentError(f"Cannot save to {path}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)


def _write_zip(file: io.BufferedWriter, arrays: Mapping[str, Any]) -> None:
    # numpy.savez takes names as keywords, so it fails on an output named "file".
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _storable(array), allow_pickle=False)


def _storable(array: Any) -> Any:
    if array.dtype.hasobject:
        return array.astype(str)
    if _is_foreign(array.dtype):
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array
