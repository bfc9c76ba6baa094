"""ONNX Runtime's files of LoRA adapters: one FlatBuffer, with two kinds of table.

An adapter has its format's version, its own, its model's, and its parameters. A parameter has a
name, a shape, ONNX's code for its dtype, and its bytes.
"""

import struct
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from opdock.ort._memory import element_dtype
from opdock_core import dtype_code
from opdock_kernel.classes import frozen

FORMAT_VERSION = 1
_IDENTIFIER = b"TORT"
_FIELDS = 4


@frozen
class Adapter:
    adapter_version: int = 0
    model_version: int = 0
    parameters: Mapping[str, Any] = attrs.Factory(dict)


def parse(data: bytes) -> Adapter:
    """Raise ValueError if it is not an adapter, or is cut short."""

    def number(form: str, at: int) -> int:
        if not 0 <= at <= len(data) - struct.calcsize(form):
            raise ValueError("it is cut short")
        return int(struct.unpack_from(f"<{form}", data, at)[0])

    def fields(pointer: int) -> list[int]:
        """Return where each field of a table is, or 0 for one that is left at its default."""
        table = pointer + number("I", pointer)
        layout = table - number("i", table)
        slots = range(layout + 4, layout + number("H", layout), 2)[:_FIELDS]
        offsets = [number("H", slot) for slot in slots] + [0] * _FIELDS
        return [offset and table + offset for offset in offsets[:_FIELDS]]

    def vector(pointer: int, itemsize: int) -> range:
        start = pointer + number("I", pointer) + 4
        stop = start + number("I", start - 4) * itemsize if pointer else start
        if stop > len(data):
            raise ValueError("it is cut short")
        return range(start, stop, itemsize)

    def content(pointer: int) -> memoryview:
        span = vector(pointer, 1)
        return memoryview(data)[span.start : span.stop]

    if data[4:8] != _IDENTIFIER:
        raise ValueError("it does not start as one")
    *versions, listed = fields(0)
    form, own, model = (at and number("i", at) for at in versions)
    if form != FORMAT_VERSION:
        raise ValueError(f"its format is version {form}")
    parameters = {}
    for name, shape, code, raw in map(fields, vector(listed, 4)):
        array = np.frombuffer(content(raw), element_dtype(code and number("i", code)))
        sizes = [number("q", at) for at in vector(shape, 8)]
        parameters[str(content(name), "utf-8")] = array.reshape(sizes)
    return Adapter(own, model, parameters)


def serialise(adapter: Adapter) -> bytes:
    """A pointer may only lead forward, so each is filled in when its target is written."""
    data = bytearray(b"\0\0\0\0" + _IDENTIFIER)
    # Both kinds of table have four fields of four bytes, so they share this layout.
    layout = len(data)
    data += struct.pack("<6H", 12, 20, 4, 8, 12, 16)

    def point_here(pointer: int) -> None:
        struct.pack_into("<I", data, pointer, len(data) - pointer)

    def table(pointer: int, *values: int) -> range:
        data.extend(bytes(-len(data) % 4))
        point_here(pointer)
        data.extend(struct.pack("<5i", len(data) - layout, *values))
        return range(len(data) - 16, len(data), 4)

    def vector(pointer: int, count: int, content: bytes) -> int:
        data.extend(bytes(-(len(data) + 4) % 8))
        point_here(pointer)
        data.extend(struct.pack("<I", count) + content)
        return len(data) - len(content)

    count = len(adapter.parameters)
    *_, listed = table(0, FORMAT_VERSION, adapter.adapter_version, adapter.model_version, 0)
    first = vector(listed, count, bytes(4 * count))
    for index, (key, array) in enumerate(adapter.parameters.items()):
        name, shape, _, raw = table(first + 4 * index, 0, 0, dtype_code(array.dtype), 0)
        vector(name, len(key.encode()), key.encode() + b"\0")
        vector(shape, array.ndim, struct.pack(f"<{array.ndim}q", *array.shape))
        vector(raw, array.nbytes, array.tobytes())
    return bytes(data)
