"""Operators on text. A string tensor is a NumPy object array of `str`."""

import itertools
from collections.abc import Callable

import attrs
import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._memo import memoized
from opdock_array._table import Array, Namespace, kernel
from opdock_array._vocabulary import Vocabulary

_CASE_CHANGES: dict[str, Callable[[str], str]] = {
    "NONE": str,
    "LOWER": str.lower,
    "UPPER": str.upper,
}


@kernel("StringConcat", host_only=True)
def string_concat(xp: Namespace, x: Array, y: Array) -> Array:
    return np.asarray(x + y, dtype=object)


@kernel("StringSplit", host_only=True)
def string_split(
    xp: Namespace, x: Array, *, delimiter: str | None, maxsplit: int | None
) -> tuple[Array, Array]:
    limit = -1 if maxsplit is None else maxsplit
    # An empty string holds no substrings, as in ONNX Runtime; Python would find one.
    rows: list[list[str]] = [
        (text if delimiter else text.strip()).split(delimiter or None, limit) if text else []
        for text in x.flat
    ]
    counts = np.array([len(row) for row in rows], np.int64)
    width = int(counts.max(initial=0))
    parts = np.array([row + [""] * (width - len(row)) for row in rows], object)
    return parts.reshape(*x.shape, width), counts.reshape(x.shape)


@kernel("StringNormalizer", host_only=True)
def string_normalizer(
    xp: Namespace,
    x: Array,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    locale: str | None,
    stopwords: list[str] | None,
) -> Array:
    """Drop stop words, and change the case of the rest.

    Case follows Unicode's default rules in every locale, so results are the same everywhere.
    """
    if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
        raise ValueError(f"the input has shape {x.shape}: reshape it to [C] or [1, C]")
    if case_change_action not in _CASE_CHANGES:
        raise ValueError(f"case_change_action is {case_change_action!r}: use LOWER, UPPER or NONE")
    change = _CASE_CHANGES[case_change_action]
    fold = _CASE_CHANGES["NONE" if is_case_sensitive else "LOWER"]
    dropped = {fold(word) for word in stopwords or ()}
    words = [change(word) for word in x.flat if fold(word) not in dropped]
    return np.array(words or [""], object).reshape(*x.shape[:-1], -1)


@attrs.frozen
class _Grams:
    """The n-grams of one length, as a trie with a level for each token."""

    #: Each maps `prefix * base + token` to the number of the longer prefix.
    levels: list[Vocabulary]
    #: The place in the pool of each n-gram that the last level numbers.
    places: np.ndarray


@memoized
def _pool(items: list[int] | list[str], starts: list[int]) -> tuple[Vocabulary, list[_Grams]]:
    pool = np.array(items, object if items and isinstance(items[0], str) else np.int64)
    tokens = Vocabulary.of(pool)
    ids, grams, place = tokens.find(np, pool), [], 0
    for length, (start, stop) in enumerate(itertools.pairwise([*starts, len(items)]), 1):
        if not 0 <= start <= stop or (stop - start) % length:
            raise ValueError(f"ngram_counts {starts} does not cut the pool into whole n-grams")
        rows = ids[start:stop].reshape(-1, length)
        levels, prefix = [], np.zeros(len(rows), np.int64)
        for column in rows.T:
            keys = prefix * len(items) + column
            levels.append(Vocabulary.of(keys))
            prefix = levels[-1].find(np, keys)
        grams.append(_Grams(levels, place + np.arange(len(rows))))
        place += len(rows)
    return tokens, grams


def _find_grams(ids: Array, grams: _Grams, base: int, stride: int) -> tuple[Array, Array]:
    """The row, and the place in the pool, of each n-gram whose tokens lie `stride` apart."""
    width = ids.shape[1] - (len(grams.levels) - 1) * stride
    prefix = np.zeros((len(ids), width), np.int64)
    for depth, level in enumerate(grams.levels):
        column = ids[:, depth * stride :][:, :width]
        prefix = level.find(np, np.where((prefix < 0) | (column < 0), -1, prefix * base + column))
    return np.nonzero(prefix >= 0)[0], grams.places[prefix[prefix >= 0]]


@kernel("TfIdfVectorizer", host_only=True)
def tfidf_vectorizer(
    xp: Namespace,
    x: Array,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None,
    pool_strings: list[str] | None,
    weights: list[float] | None,
) -> Array:
    if mode not in ("TF", "IDF", "TFIDF"):
        raise ValueError(f"mode is {mode!r}: use TF, IDF or TFIDF")
    if x.ndim not in (1, 2):
        raise ValueError(f"the input has shape {x.shape}: reshape it to [C] or [N, C]")
    items = pool_strings if x.dtype == object else pool_int64s
    if items is None:
        raise ValueError("the pool does not fit the input: use pool_strings for strings alone")
    tokens, pool = _pool(items, ngram_counts)
    total = sum([len(grams.places) for grams in pool])
    if len(ngram_indexes) < total or min(ngram_indexes, default=0) < 0:
        raise ValueError(f"ngram_indexes must give a column, from 0, to each of {total} n-grams")
    if mode != "TF" and len(weights or ()) not in (0, 1, len(ngram_indexes)):
        raise ValueError(f"weights must have one value for each of {len(ngram_indexes)} n-grams")
    ids = tokens.find(np, np.atleast_2d(x))
    counts = np.zeros((len(ids), len(ngram_indexes)), np.float32)
    for length, grams in enumerate(pool, 1):
        if min_gram_length <= length <= max_gram_length and length <= ids.shape[1]:
            widest = (ids.shape[1] - 1) // (length - 1) if length > 1 else 1
            for stride in range(1, min(max_skip_count + 1, widest) + 1):
                np.add.at(counts, _find_grams(ids, grams, len(items), stride), 1)
    if mode == "IDF":
        np.minimum(counts, 1, out=counts)
    if mode != "TF" and weights:
        counts *= np.array(weights, np.float32)
    shape = len(ids), max(ngram_indexes, default=-1) + 1
    check_allocation(np, shape, 4)
    y = np.zeros(shape, np.float32)
    np.add.at(y.T, np.array(ngram_indexes, np.intp), counts.T)
    return y.reshape(*x.shape[:-1], y.shape[1])
