"""MurmurHash3, in its 32-bit form for x86."""

from collections import defaultdict

import numpy as np

from opdock_array._table import Array, Namespace, kernel, only_as_declared


def _rotated(x: Array, bits: int) -> Array:
    return (x << bits) | (x >> (32 - bits))


def _hashes(keys: Array, seed: int) -> Array:
    """Hash each row of a matrix of bytes."""
    length = keys.shape[1]
    words = np.pad(keys, [(0, 0), (0, -length % 4)]).view("<u4")
    words = _rotated(words * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
    state = np.full(len(keys), seed & 0xFFFFFFFF, np.uint32)
    for at, column in enumerate(words.T):
        state ^= column
        if at < length // 4:
            state = _rotated(state, 13) * np.uint32(5) + np.uint32(0xE6546B64)
    state ^= np.uint32(length)
    state = (state ^ (state >> 16)) * np.uint32(0x85EBCA6B)
    state = (state ^ (state >> 13)) * np.uint32(0xC2B2AE35)
    return state ^ (state >> 16)


def _hashes_of_strings(x: Array, seed: int) -> Array:
    texts = [text.encode(errors="surrogateescape") for text in x.flat]
    by_length = defaultdict(list)
    for place, text in enumerate(texts):
        by_length[len(text)].append(place)
    y = np.empty(len(texts), np.uint32)
    for length, places in by_length.items():
        keys = np.frombuffer(b"".join([texts[place] for place in places]), np.uint8)
        y[places] = _hashes(keys.reshape(len(places), length), seed)
    return y


@kernel("com.microsoft.MurmurHash3", accepts=only_as_declared, host_only=True)
def murmur_hash_3(xp: Namespace, x: Array, *, positive: int, seed: int) -> Array:
    if x.dtype.hasobject:
        y = _hashes_of_strings(x, seed)
    else:
        y = _hashes(x.flatten().view(np.uint8).reshape(x.size, x.itemsize), seed)
    return y.view(np.uint32 if positive == 1 else np.int32).reshape(x.shape)
