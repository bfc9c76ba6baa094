"""The ai.onnx.ml operators that translate labels, categories and maps."""

import collections
import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._arguments import scalar
from opdock_array._casting import cast
from opdock_array._table import Array, Namespace, Prepared, kernel
from opdock_array._vocabulary import Vocabulary

_MAP_TARGETS = {"TO_FLOAT": np.float32, "TO_INT64": np.int64, "TO_STRING": object}
_MANY_ROWS = 16


def _finder(keys: Any, attribute: str) -> Callable[[Array], Array]:
    """Return the function that gives each element's place among the keys, or -1."""

    @functools.cache
    def vocabulary(dtype: Any) -> Vocabulary:
        if keys is None:
            raise ValueError(f"the input is {dtype}, so {attribute} must be set")
        return Vocabulary.of(np.array(keys, dtype))

    return lambda x: vocabulary(x.dtype).find(np, x)


def _chooser(values: Any, default: Any, dtype: Any) -> Callable[[Array], Array]:
    """Return the function that gives the value at each place, or the default for -1."""
    table = np.concatenate([np.array(values, dtype), np.array([default], dtype)])
    return lambda places: table.take(places.reshape(-1)).reshape(places.shape)


def _check_lengths(keys: Any, values: Any) -> None:
    if len(keys) != len(values):
        raise ValueError(f"there are {len(keys)} keys but {len(values)} values: pair them up")


@kernel("ai.onnx.ml.LabelEncoder", host_only=True, prepares=True)
def label_encoder(
    xp: Namespace,
    *,
    default_float: float,
    default_int64: int,
    default_string: str,
    default_tensor: np.ndarray | None,
    keys_floats: list[float] | None,
    keys_int64s: list[int] | None,
    keys_strings: list[str] | None,
    keys_tensor: np.ndarray | None,
    values_floats: list[float] | None,
    values_int64s: list[int] | None,
    values_strings: list[str] | None,
    values_tensor: np.ndarray | None,
) -> Prepared:
    choices = ((values_floats, np.float32), (values_int64s, np.int64), (values_strings, object))
    given = [np.array(values, dtype) for values, dtype in choices if values is not None]
    given += [values_tensor] if values_tensor is not None else []
    if len(given) != 1:
        raise ValueError(f"{len(given)} of the values_* attributes are set: set exactly one")
    (values,) = given
    default = {"f": default_float, "i": default_int64, "O": default_string}[values.dtype.kind]
    if default_tensor is not None:
        default = scalar("default_tensor", default_tensor)
    keys: dict[str, Any] = {"f": keys_floats, "i": keys_int64s, "O": keys_strings}
    keys = keys if keys_tensor is None else dict.fromkeys(keys, keys_tensor)
    finders = {kind: _finder(x, "the keys_* attribute of that type") for kind, x in keys.items()}
    choose = _chooser(values, default, values.dtype)

    def run(x: Array) -> Array:
        kind = x.dtype.kind
        # Keys take the dtype of what is looked up, and must not wrap around into a narrow one.
        places = finders[kind](x.astype(np.int64, copy=False) if kind == "i" else x)
        _check_lengths(keys[kind], values)
        return choose(places)

    return run


@kernel("ai.onnx.ml.LabelEncoder", opsets=(1,), host_only=True, prepares=True)
def label_encoder_1(
    xp: Namespace,
    *,
    classes_strings: list[str] | None,
    default_int64: int,
    default_string: str,
) -> Prepared:
    classes = classes_strings or []
    find, choose = _finder(classes, "classes_strings"), _chooser(classes, default_string, object)

    def run(x: Array) -> Array:
        if x.dtype == object:
            places = find(x)
            return np.where(places < 0, default_int64, places)
        return choose(np.where((x < 0) | (x >= len(classes)), -1, x))

    return run


@kernel("ai.onnx.ml.CategoryMapper", host_only=True, prepares=True)
def category_mapper(
    xp: Namespace,
    *,
    cats_int64s: list[int] | None,
    cats_strings: list[str] | None,
    default_int64: int,
    default_string: str,
) -> Prepared:
    numbers, strings = cats_int64s or [], cats_strings or []
    _check_lengths(strings, numbers)
    find_string, find_number = _finder(strings, "cats_strings"), _finder(numbers, "cats_int64s")
    number_at = _chooser(numbers, default_int64, np.int64)
    string_at = _chooser(strings, default_string, object)
    return lambda x: number_at(find_string(x)) if x.dtype == object else string_at(find_number(x))


@kernel("ai.onnx.ml.OneHotEncoder", host_only=True, prepares=True)
def one_hot_encoder(
    xp: Namespace,
    *,
    cats_int64s: list[int] | None,
    cats_strings: list[str] | None,
    zeros: int,
) -> Prepared:
    find_string = _finder(cats_strings, "cats_strings")
    find_number = _finder(cats_int64s, "cats_int64s")

    def run(x: Array) -> Array:
        is_text = x.dtype == object
        places = find_string(x) if is_text else find_number(x.astype(np.int64, copy=False))
        if x.dtype.kind == "f":
            # What NaN and the infinities become as integers depends on the processor.
            places = np.where(np.isfinite(x), places, -1)
        if not zeros and (places < 0).any():
            unknown = x[places < 0].tolist()[0]
            raise ValueError(f"{unknown!r} is not among the categories: set zeros=1 to allow that")
        count = len((cats_strings if is_text else cats_int64s) or ())
        check_allocation(np, [*x.shape, count], 4)
        y = np.zeros((*x.shape, count), np.float32)
        if count:
            cells = np.arange(0, y.size, count) + np.maximum(places := places.reshape(-1), 0)
            y.reshape(-1)[cells] = places >= 0
        return y

    return run


@kernel("ai.onnx.ml.ZipMap", host_only=True, prepares=True)
def zip_map(
    xp: Namespace,
    *,
    classlabels_int64s: list[int] | None,
    classlabels_strings: list[str] | None,
) -> Prepared:
    labels = classlabels_strings or classlabels_int64s or []
    blank = dict.fromkeys(labels)

    def run(x: Array) -> list[dict[Any, Any]]:
        if x.ndim not in (1, 2) or x.shape[-1] != len(labels):
            raise ValueError(
                f"the input has shape {x.shape}: give rows of {len(labels)}, one a label"
            )
        if x.ndim == 1 or len(x) < _MANY_ROWS:
            rows = x.tolist() if x.ndim == 2 else [x.tolist()]
            return [dict(zip(labels, row, strict=True)) for row in rows]
        # Copying a dict and setting a column at a time keeps every loop in C.
        maps = list(map(dict.copy, itertools.repeat(blank, len(x))))
        for label, column in zip(labels, x.T, strict=True):
            stores = map(operator.setitem, maps, itertools.repeat(label), column.tolist())
            collections.deque(stores, maxlen=0)
        return maps

    return run


def _map_values(values: list[Any]) -> np.ndarray:
    """Return a map's values as an array.

    A map carries no dtype: NumPy scalars keep theirs, and Python's floats are float32.
    """
    kinds = {type(value) for value in values}
    if not kinds or float in kinds:
        return np.array(values, np.float32)
    if any(issubclass(kind, str) for kind in kinds):
        return np.array(values, object)
    return np.array(values)


def _scatter(values: np.ndarray, places: Array, width: int) -> Array:
    check_allocation(np, [width], values.itemsize)
    row = np.full((1, width), "" if values.dtype == object else 0, values.dtype)
    row[0, places] = values
    return row


@kernel("ai.onnx.ml.DictVectorizer", host_only=True, prepares=True)
def dict_vectorizer(
    xp: Namespace,
    *,
    int64_vocabulary: list[int] | None,
    string_vocabulary: list[str] | None,
) -> Prepared:
    """Turn maps into rows, with a column for each key of the vocabulary.

    Keys outside the vocabulary are ignored, as in scikit-learn.
    """
    known = string_vocabulary or int64_vocabulary or []
    find = _finder(known, "a vocabulary")

    def run(x: dict[Any, Any]) -> Array:
        places = find(np.array(list(x), object if string_vocabulary else np.int64))
        # A model's input states the dtype, which an empty map cannot show.
        dtype = getattr(x, "dtype", np.float32)
        values = _map_values(list(x.values())) if x else np.empty(0, dtype)
        return _scatter(values[places >= 0], places[places >= 0], len(known))

    return run


@kernel("ai.onnx.ml.CastMap", host_only=True)
def cast_map(
    xp: Namespace, x: dict[int, Any], *, cast_to: str, map_form: str, max_map: int
) -> Array:
    if cast_to not in _MAP_TARGETS or map_form not in ("DENSE", "SPARSE"):
        raise ValueError(
            f"cast_to is {cast_to!r} and map_form {map_form!r}: "
            "use TO_FLOAT, TO_INT64 or TO_STRING, and DENSE or SPARSE"
        )
    keys = sorted(x)
    values = cast(np, _map_values([x[key] for key in keys]), _MAP_TARGETS[cast_to])
    if map_form == "DENSE":
        return values[None]
    if keys and not 0 <= keys[0] <= keys[-1] < max_map:
        raise IndexError(f"keys run from {keys[0]} to {keys[-1]}, but max_map is {max_map}")
    return _scatter(values, np.array(keys, np.intp), max_map)
