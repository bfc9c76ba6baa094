"""DequantizePacked: the block formats of GGUF files, after ONNX's docs/DequantizePacked.md.

Each decoder takes uint8 [blocks, bytes] and gives float32 [blocks, ...]. The specification fixes
where each product is rounded, so the order of multiplications matters.
"""

import functools
import json
import math
from collections.abc import Callable
from importlib import resources

import numpy as np

from opdock_array._casting import cast
from opdock_array._table import Array, Namespace, kernel
from opdock_core import dtype_from_code

_IQ4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_HALVED_E8M0 = tuple(2.0 ** (code - 128) for code in range(256))
_HALVED_E4M3 = tuple(
    (code != 127) * ((code & 7) + 8 * bool(code & 120)) * 2.0 ** (max(code >> 3 & 15, 1) - 11)
    for code in range(256)
)
_SIGNS = tuple(tuple(1 - 2 * (code >> bit & 1) for bit in range(8)) for code in range(256))
_EVEN_SIGNS = tuple(_SIGNS[code | (code.bit_count() & 1) << 7] for code in range(128))


@functools.lru_cache(maxsize=8)
def _codebook(name: str) -> np.ndarray:
    lines = resources.files(__package__).joinpath("gguf_codebooks.jsonl").read_text().splitlines()
    book = next(book for book in map(json.loads, lines) if book.get("name") == name)
    digits = np.frombuffer(book["rows"].encode(), np.uint8) - ord("0")
    return np.array(book["values"], np.float32)[digits].reshape(-1, book["width"])


def _look_up(xp: Namespace, table: object, indices: Array) -> Array:
    entries = _codebook(table) if isinstance(table, str) else np.array(table, np.float32)
    return xp.asarray(entries)[indices.astype(np.int32)].reshape(len(indices), -1)


def _field(xp: Namespace, b: Array, start: int, dtype: type, count: int = 1) -> Array:
    stop = start + count * np.dtype(dtype).itemsize
    return xp.ascontiguousarray(b[:, start:stop]).view(dtype)


def _half(xp: Namespace, b: Array, start: int = 0) -> Array:
    return _field(xp, b, start, np.float16).astype(np.float32)


def _planes(xp: Namespace, words: Array, bits: int, run: int = 1, count: int = 0) -> Array:
    """Split words into fields: the lowest field of `run` words in a row, then their next."""
    shifts = xp.arange(count or 8 // bits, dtype=words.dtype)[:, None] * bits
    fields = (words.reshape(len(words), -1, 1, run) >> shifts) & (2**bits - 1)
    return fields.reshape(len(words), -1).astype(np.int16)


def _times(scales: Array, values: Array) -> Array:
    """Multiply equal runs of `values`, each by its own scale."""
    runs = values.astype(np.float32, copy=False).reshape(*scales.shape, -1)
    return (scales[:, :, None] * runs).reshape(len(scales), -1)


def _less(values: Array, minima: Array) -> Array:
    return values.reshape(*minima.shape, -1) - minima[:, :, None]


def _five_bits(xp: Namespace, b: Array) -> Array:
    return _planes(xp, b[:, 4:], 4, 16) | _planes(xp, b[:, :4], 1) << 4


def _q2_k(xp: Namespace, b: Array) -> Array:
    values = _times(_times(_half(xp, b, 80), b[:, :16] & 15), _planes(xp, b[:, 16:80], 2, 32))
    return _less(values, _times(_half(xp, b, 82), b[:, :16] >> 4))


def _q3_k(xp: Namespace, b: Array) -> Array:
    scales = _planes(xp, b[:, 96:104], 4, 8) | _planes(xp, b[:, 104:108], 2, 4) << 4
    codes = _planes(xp, b[:, 32:96], 2, 32) | _planes(xp, b[:, :32], 1, 32) << 2
    return _times(_times(_half(xp, b, 108), scales - 32), codes - 4)


def _q4_k(xp: Namespace, b: Array) -> Array:
    """Q4_K, and Q5_K, which has 32 bytes of fifth bits before its nibbles."""
    codes = _planes(xp, b[:, -128:], 4, 32)
    if b.shape[1] > 144:
        codes |= _planes(xp, b[:, 16:48], 1, 32) << 4
    first, second, shared = b[:, 4:8], b[:, 8:12], b[:, 12:16]
    scales = xp.concatenate([first & 63, shared & 15 | first >> 6 << 4], axis=1)
    minima = xp.concatenate([second & 63, shared >> 4 | second >> 6 << 4], axis=1)
    return _less(_times(_times(_half(xp, b), scales), codes), _times(_half(xp, b, 2), minima))


def _q6_k(xp: Namespace, b: Array) -> Array:
    codes = _planes(xp, b[:, :128], 4, 64) | _planes(xp, b[:, 128:192], 2, 32) << 4
    return _times(_times(_half(xp, b, 208), _field(xp, b, 192, np.int8, 16)), codes - 32)


def _iq4_xs(xp: Namespace, b: Array) -> Array:
    scales = _planes(xp, b[:, 4:8], 4) | _planes(xp, b[:, 2:4], 2) << 4
    values = _look_up(xp, _IQ4, _planes(xp, b[:, 8:], 4, 16))
    return _times(_times(_half(xp, b), scales - 32), values)


def _tq1_0(xp: Namespace, b: Array) -> Array:
    # A byte is a fraction in base 3: multiplying it, with wrap-around, brings a digit to the top.
    runs = ((b[:, :32], 5), (b[:, 32:48], 5), (b[:, 48:52], 4))
    tops = xp.concatenate([run * 3**place for run, count in runs for place in range(count)], axis=1)
    return _times(_half(xp, b, 52), (tops.astype(np.int16) * 3 >> 8) - 1)


def _signed_grid(xp: Namespace, b: Array, scales: Array, unit: float, grid: Array) -> Array:
    return _times(_times(_half(xp, b), scales.astype(np.float32) + 0.5) * unit, grid)


def _iq2_xxs(xp: Namespace, b: Array) -> Array:
    extras = _field(xp, b, 2, np.uint32, 16)[:, 1::2]
    grid = _look_up(xp, "iq2xxs", b[:, 2:].reshape(-1, 8, 8)[:, :, :4])
    signs = _look_up(xp, _EVEN_SIGNS, _planes(xp, extras, 7, count=4))
    return _signed_grid(xp, b, extras >> 28, 0.25, grid * signs)


def _iq2_xs(xp: Namespace, b: Array) -> Array:
    words = _field(xp, b, 2, np.uint16, 32)
    grid = _look_up(xp, "iq2xs", words & 511) * _look_up(xp, _EVEN_SIGNS, words >> 9)
    return _signed_grid(xp, b, _planes(xp, b[:, 66:], 4), 0.25, grid)


def _iq2_s(xp: Namespace, b: Array) -> Array:
    grid = _look_up(xp, "iq2s", b[:, 2:34] | _planes(xp, b[:, 66:74], 2) << 8)
    signs = _look_up(xp, _SIGNS, b[:, 34:66])
    return _signed_grid(xp, b, _planes(xp, b[:, 74:], 4), 0.25, grid * signs)


def _iq3_xxs(xp: Namespace, b: Array) -> Array:
    extras = _field(xp, b, 66, np.uint32, 8)
    signs = _look_up(xp, _EVEN_SIGNS, _planes(xp, extras, 7, count=4))
    return _signed_grid(xp, b, extras >> 28, 0.5, _look_up(xp, "iq3xxs", b[:, 2:66]) * signs)


def _iq3_s(xp: Namespace, b: Array) -> Array:
    grid = _look_up(xp, "iq3s", b[:, 2:66] | _planes(xp, b[:, 66:74], 1) << 8)
    signs = _look_up(xp, _SIGNS, b[:, 74:106])
    return _signed_grid(xp, b, _planes(xp, b[:, 106:], 4), 2, grid * signs)


def _shifted_grid(xp: Namespace, scale: Array, scales: Array, rows: Array, down: Array) -> Array:
    grid = _less(_look_up(xp, "iq1s", rows), down.astype(np.float32) / 4 - 0.125)
    return _times(_times(scale, 2 * scales + 1), grid)


def _iq1_s(xp: Namespace, b: Array) -> Array:
    words = _field(xp, b, 34, np.uint16, 8)
    rows = b[:, 2:34] | _planes(xp, words, 3, count=4) << 8
    return _shifted_grid(xp, _half(xp, b), words >> 12 & 7, rows, words >> 15)


def _iq1_m(xp: Namespace, b: Array) -> Array:
    words, high = _field(xp, b, 48, np.uint16, 4), _planes(xp, b[:, 32:48], 4)
    # The block's float16 scale is spread over the top nibbles of the four words.
    nibbles = (words >> 12).astype(np.uint8)
    scale = _half(xp, nibbles[:, ::2] | nibbles[:, 1::2] << 4)
    rows = b[:, :32] | (high & 7) << 8
    return _shifted_grid(xp, scale, _planes(xp, words, 3, count=4), rows, high >> 3)


def _e2m1(xp: Namespace, scales: Array, packed: Array, run: int) -> Array:
    return _times(scales, _look_up(xp, _DOUBLED_E2M1, _planes(xp, packed, 4, run)))


def _q8(xp: Namespace, scale: Array, codes: Array) -> Array:
    return _times(scale, _field(xp, codes, 0, np.int8, codes.shape[1]))


#: Values in a block, bytes in a block, and the decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[Namespace, Array], Array]]] = {
    "q1_0": (128, 18, lambda xp, b: _times(_half(xp, b), 2 * _planes(xp, b[:, 2:], 1) - 1)),
    "q2_0": (64, 18, lambda xp, b: _times(_half(xp, b), _planes(xp, b[:, 2:], 2) - 1)),
    "q4_0": (32, 18, lambda xp, b: _times(_half(xp, b), _planes(xp, b[:, 2:], 4, 16) - 8)),
    "q4_1": (
        32,
        20,
        lambda xp, b: _times(_half(xp, b), _planes(xp, b[:, 4:], 4, 16)) + _half(xp, b, 2),
    ),
    "q5_0": (32, 22, lambda xp, b: _times(_half(xp, b), _five_bits(xp, b[:, 2:]) - 16)),
    "q5_1": (
        32,
        24,
        lambda xp, b: _times(_half(xp, b), _five_bits(xp, b[:, 4:])) + _half(xp, b, 2),
    ),
    "q8_0": (32, 34, lambda xp, b: _q8(xp, _half(xp, b), b[:, 2:])),
    "q8_1": (32, 36, lambda xp, b: _q8(xp, _half(xp, b), b[:, 4:])),
    "q2_k": (256, 84, _q2_k),
    "q3_k": (256, 110, _q3_k),
    "q4_k": (256, 144, _q4_k),
    "q5_k": (256, 176, _q4_k),
    "q6_k": (256, 210, _q6_k),
    "q8_k": (256, 292, lambda xp, b: _q8(xp, _field(xp, b, 0, np.float32), b[:, 4:260])),
    "iq1_s": (256, 50, _iq1_s),
    "iq1_m": (256, 56, _iq1_m),
    "iq2_xxs": (256, 66, _iq2_xxs),
    "iq2_xs": (256, 74, _iq2_xs),
    "iq2_s": (256, 82, _iq2_s),
    "iq3_xxs": (256, 98, _iq3_xxs),
    "iq3_s": (256, 110, _iq3_s),
    "iq4_nl": (
        32,
        18,
        lambda xp, b: _times(_half(xp, b), _look_up(xp, _IQ4, _planes(xp, b[:, 2:], 4, 16))),
    ),
    "iq4_xs": (256, 136, _iq4_xs),
    "tq1_0": (256, 54, _tq1_0),
    "tq2_0": (256, 66, lambda xp, b: _times(_half(xp, b, 64), _planes(xp, b[:, :64], 2, 32) - 1)),
    "mxfp4": (32, 17, lambda xp, b: _e2m1(xp, _look_up(xp, _HALVED_E8M0, b[:, 0]), b[:, 1:], 16)),
    "nvfp4": (64, 36, lambda xp, b: _e2m1(xp, _look_up(xp, _HALVED_E4M3, b[:, :4]), b[:, 4:], 8)),
}


@kernel("DequantizePacked")
def dequantize_packed(
    xp: Namespace, x: Array, *, format: str, output_dtype: int, shape: list[int]
) -> Array:
    family, _, name = format.partition(":")
    if family != "gguf" or name not in _FORMATS:
        known = ", ".join(f"gguf:{name}" for name in _FORMATS)
        raise ValueError(f"format {format!r} is unknown: use one of {known}")
    values, nbytes, decode = _FORMATS[name]
    if not shape or min(shape) < 0 or shape[-1] % values:
        raise ValueError(f"shape is {shape}: for {format} it must end in a multiple of {values}")
    blocks = math.prod(shape) // values
    if x.shape != (blocks * nbytes,):
        raise ValueError(
            f"{format} of shape {shape} takes a vector of {blocks * nbytes} bytes, "
            f"but x has shape {x.shape}"
        )
    dtype = dtype_from_code(output_dtype)
    if not blocks:
        return xp.empty(shape, dtype)
    return cast(xp, decode(xp, x.reshape(blocks, nbytes)).reshape(shape), dtype)
