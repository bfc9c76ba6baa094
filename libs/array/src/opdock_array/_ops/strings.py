"""Operators on text. A string tensor is a NumPy object array of `str`."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._table import Array, Namespace, Prepared, kernel
from opdock_array._vocabulary import Vocabulary
from opdock_kernel.classes import frozen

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


@kernel("StringNormalizer", host_only=True, prepares=True)
def string_normalizer(
    xp: Namespace,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    locale: str | None,
    stopwords: list[str] | None,
) -> Prepared:
    """Case follows Unicode's default rules in every locale, so results are the same everywhere."""
    if case_change_action not in _CASE_CHANGES:
        raise ValueError(f"case_change_action is {case_change_action!r}: use LOWER, UPPER or NONE")
    change = _CASE_CHANGES[case_change_action]
    fold = _CASE_CHANGES["NONE" if is_case_sensitive else "LOWER"]
    dropped = {fold(word) for word in stopwords or ()}

    def run(x: Array) -> Array:
        if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
            raise ValueError(f"the input has shape {x.shape}: reshape it to [C] or [1, C]")
        words = x.ravel().tolist()
        kept = [word for word in words if fold(word) not in dropped] if dropped else words
        return np.array(list(map(change, kept)) or [""], object).reshape(*x.shape[:-1], -1)

    return run


@frozen
class _Grams:
    """The n-grams of one length, as a trie with a level for each token."""

    #: Each maps `prefix * base + token` to the number of the longer prefix.
    levels: list[Vocabulary]
    #: The place in the pool of each n-gram that the last level numbers.
    places: np.ndarray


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
    prefix = grams.levels[0].find(np, ids[:, :width]).reshape(-1)
    starts = np.flatnonzero(prefix >= 0)
    rows, prefix = starts // width, prefix[starts]  # `np.divmod` is not vectorised.
    columns = starts - rows * width
    for depth, level in enumerate(grams.levels[1:], 1):
        token = ids[rows, columns + depth * stride]
        prefix = level.find(np, np.where(token < 0, -1, prefix * base + token))
        found = prefix >= 0
        rows, columns, prefix = rows[found], columns[found], prefix[found]
    return rows, grams.places[prefix]


@kernel("TfIdfVectorizer", host_only=True, prepares=True)
def tfidf_vectorizer(
    xp: Namespace,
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
) -> Prepared:
    if mode not in ("TF", "IDF", "TFIDF"):
        raise ValueError(f"mode is {mode!r}: use TF, IDF or TFIDF")
    columns, width = np.array(ngram_indexes, np.int64), max(ngram_indexes, default=-1) + 1
    if mode != "TF" and len(weights or ()) not in (0, 1, len(columns)):
        raise ValueError(f"weights must have one value for each of {len(columns)} n-grams")
    factors = np.array(weights if mode != "TF" and weights else 1, np.float32)
    factors = np.broadcast_to(factors, columns.shape)

    @functools.cache
    def pool_for(is_text: bool) -> tuple[int, Vocabulary, list[_Grams]]:
        items = pool_strings if is_text else pool_int64s
        if items is None:
            raise ValueError("the pool does not fit the input: use pool_strings for strings alone")
        tokens, pool = _pool(items, ngram_counts)
        total = sum([len(grams.places) for grams in pool])
        if len(columns) < total or columns.min(initial=0) < 0:
            raise ValueError(f"ngram_indexes must give each of {total} n-grams a column, from 0")
        return len(items), tokens, pool

    def run(x: Array) -> Array:
        if x.ndim not in (1, 2):
            raise ValueError(f"the input has shape {x.shape}: reshape it to [C] or [N, C]")
        base, tokens, pool = pool_for(x.dtype == object)
        ids = tokens.find(np, x if x.ndim == 2 else x[None])
        check_allocation(np, (len(ids), width), 4)
        y, hits = np.zeros(len(ids) * width, np.float32), []
        for length, grams in enumerate(pool, 1):
            if min_gram_length <= length <= max_gram_length and length <= ids.shape[1]:
                widest = (ids.shape[1] - 1) // (length - 1) if length > 1 else 1
                for stride in range(1, min(max_skip_count + 1, widest) + 1):
                    rows, places = _find_grams(ids, grams, base, stride)
                    hits.append((rows, places))
        # Counting in float32 is exact so far, and needs no sort.
        if mode == "TF" and sum(len(rows) for rows, _ in hits) <= 1 << 24:
            for rows, places in hits:
                np.add.at(y, rows * width + columns[places], np.float32(1))
        elif hits and width:
            keys = np.concatenate([rows * len(columns) + places for rows, places in hits])
            distinct, counts = np.unique(keys, return_counts=True)
            rows, places = np.divmod(distinct, len(columns))
            values = factors[places] * (1 if mode == "IDF" else counts.astype(np.float32))
            np.add.at(y, rows * width + columns[places], values)
        return y.reshape(*x.shape[:-1], width)

    return run
