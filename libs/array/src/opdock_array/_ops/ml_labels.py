"""The ai.onnx.ml operators that translate labels, categories and maps."""

from typing import Any

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._arguments import scalar
from opdock_array._casting import cast
from opdock_array._memo import memoized
from opdock_array._table import Array, Namespace, kernel
from opdock_array._vocabulary import Vocabulary

_MAP_TARGETS = {"TO_FLOAT": np.float32, "TO_INT64": np.int64, "TO_STRING": object}


@memoized
def _vocabulary(keys: Any, dtype: Any) -> Vocabulary:
    return Vocabulary.of(np.array(keys, dtype))


def _find(xp: Namespace, x: Array, keys: Any, attribute: str) -> Array:
    if keys is None:
        raise ValueError(f"the input is {x.dtype}, so {attribute} must be set")
    return _vocabulary(keys, x.dtype).find(xp, x)


def _choose(places: Array, values: Any, default: Any, dtype: Any) -> Array:
    table = np.concatenate([np.array(values, dtype), np.array([default], dtype)])
    return table[places.reshape(-1)].reshape(places.shape)


def _check_lengths(keys: Any, values: Any) -> None:
    if len(keys) != len(values):
        raise ValueError(f"there are {len(keys)} keys but {len(values)} values: pair them up")


@kernel("ai.onnx.ml.LabelEncoder", host_only=True)
def label_encoder(
    xp: Namespace,
    x: Array,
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
) -> Array:
    listed = {"f": keys_floats, "i": keys_int64s, "O": keys_strings}[x.dtype.kind]
    keys = listed if keys_tensor is None else keys_tensor
    # Keys take the dtype of what is looked up, and must not wrap around into a narrow one.
    wide = x.astype(np.int64, copy=False) if x.dtype.kind == "i" else x
    places = _find(xp, wide, keys, "the keys_* attribute of that type")
    choices = ((values_floats, np.float32), (values_int64s, np.int64), (values_strings, object))
    given = [np.array(values, dtype) for values, dtype in choices if values is not None]
    given += [values_tensor] if values_tensor is not None else []
    if len(given) != 1:
        raise ValueError(f"{len(given)} of the values_* attributes are set: set exactly one")
    (values,) = given
    _check_lengths(keys, values)
    default = {"f": default_float, "i": default_int64, "O": default_string}[values.dtype.kind]
    if default_tensor is not None:
        default = scalar("default_tensor", default_tensor)
    return _choose(places, values, default, values.dtype)


@kernel("ai.onnx.ml.LabelEncoder", opsets=(1,), host_only=True)
def label_encoder_1(
    xp: Namespace,
    x: Array,
    *,
    classes_strings: list[str] | None,
    default_int64: int,
    default_string: str,
) -> Array:
    classes = classes_strings or []
    if x.dtype == object:
        places = _find(xp, x, classes, "classes_strings")
        return np.where(places < 0, default_int64, places)
    return _choose(np.where((x < 0) | (x >= len(classes)), -1, x), classes, default_string, object)


@kernel("ai.onnx.ml.CategoryMapper", host_only=True)
def category_mapper(
    xp: Namespace,
    x: Array,
    *,
    cats_int64s: list[int] | None,
    cats_strings: list[str] | None,
    default_int64: int,
    default_string: str,
) -> Array:
    numbers, strings = cats_int64s or [], cats_strings or []
    _check_lengths(strings, numbers)
    if x.dtype == object:
        return _choose(_find(xp, x, strings, "cats_strings"), numbers, default_int64, np.int64)
    return _choose(_find(xp, x, numbers, "cats_int64s"), strings, default_string, object)


@kernel("ai.onnx.ml.OneHotEncoder", host_only=True)
def one_hot_encoder(
    xp: Namespace,
    x: Array,
    *,
    cats_int64s: list[int] | None,
    cats_strings: list[str] | None,
    zeros: int,
) -> Array:
    if x.dtype == object:
        places = _find(xp, x, cats_strings, "cats_strings")
    else:
        places = _find(xp, x.astype(np.int64), cats_int64s, "cats_int64s")
        # What NaN and the infinities become as integers depends on the processor.
        places = np.where(np.isfinite(x), places, -1)
    if not zeros and (places < 0).any():
        unknown = x[places < 0].tolist()[0]
        raise ValueError(f"{unknown!r} is not among the categories: set zeros=1 to allow that")
    count = len((cats_strings if x.dtype == object else cats_int64s) or ())
    return (places[..., None] == np.arange(count)).astype(np.float32)


@kernel("ai.onnx.ml.ZipMap", host_only=True)
def zip_map(
    xp: Namespace,
    x: Array,
    *,
    classlabels_int64s: list[int] | None,
    classlabels_strings: list[str] | None,
) -> list[dict[Any, float]]:
    labels = classlabels_strings or classlabels_int64s or []
    if x.ndim not in (1, 2) or x.shape[-1] != len(labels):
        raise ValueError(f"the input has shape {x.shape}: give rows of {len(labels)}, one a label")
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()]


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


@kernel("ai.onnx.ml.DictVectorizer", host_only=True)
def dict_vectorizer(
    xp: Namespace,
    x: dict[Any, Any],
    *,
    int64_vocabulary: list[int] | None,
    string_vocabulary: list[str] | None,
) -> Array:
    """Turn maps into rows, with a column for each key of the vocabulary.

    Keys outside the vocabulary are ignored, as in scikit-learn.
    """
    known = string_vocabulary or int64_vocabulary or []
    keys = np.array(list(x), object if string_vocabulary else np.int64)
    places = _find(xp, keys, known, "a vocabulary")
    # A model's input states the dtype, which an empty map cannot show.
    values = _map_values(list(x.values())) if x else np.empty(0, getattr(x, "dtype", np.float32))
    return _scatter(values[places >= 0], places[places >= 0], len(known))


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
