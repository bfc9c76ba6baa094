"""Parse a binary model, with its large weights read straight into memory of their own.

Protobuf would copy each weight three times. Parsing the parts of a message one after another gives
the same as parsing it whole, so we cut the weights out, and protobuf parses all that is around.
"""

import io
import mmap
from collections.abc import Callable
from typing import IO, Any

from opdock_core.planning import suppress
from opdock_graph._onnx.messages import model_class

# The tags of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_GRAPH, _INITIALIZER, _RAW_DATA = (number << 3 | 2 for number in (7, 5, 9))
_LARGE, _HUGE = 64 << 10, 8 << 20
#: Generated code may load a whole vector where a weight ends.
_MARGIN = 256


def parse_binary(file: IO[bytes]) -> tuple[Any, dict[int, Any]]:
    """Return a `ModelProto`, and by position the bytes of each initializer that it lacks."""
    model, contents = model_class()(), {}

    def graph(size: int) -> None:
        _merge(file, size, model.graph, _INITIALIZER, initializer)

    def initializer(size: int) -> None:
        _merge(file, size, model.graph.initializer.add(), _RAW_DATA, raw_data)

    def raw_data(size: int) -> None:
        contents[len(model.graph.initializer) - 1] = memory = weight_memory(size)
        if file.readinto(memory) != size:  # type: ignore[attr-defined]
            raise EOFError

    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    _merge(file, size, model, _GRAPH, graph)
    return model, contents


def _merge(
    file: IO[bytes], size: int, message: Any, wanted: int, take: Callable[[int], None]
) -> None:
    """Parse `size` bytes into `message`, but let `take` read the large fields that are `wanted`."""
    start = position = file.tell()
    end = start + size
    while end - position > _LARGE:
        tag, length = _varint(file), 0
        if tag & 7 == 2:
            length = _varint(file)
        elif tag & 7 == 0:
            _varint(file)
        else:  # A run of numbers may follow, which protobuf passes far more quickly.
            break
        content = file.tell()
        if content + length > end:
            raise EOFError
        if tag == wanted and length >= _LARGE:
            file.seek(start)
            message.MergeFromString(file.read(position - start))
            file.seek(content)
            take(length)
            start = content + length
        position = file.seek(content + length)
    file.seek(start)
    message.MergeFromString(file.read(end - start))


def _varint(file: IO[bytes]) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise EOFError


class _HugePages(mmap.mmap):
    """The memory of one weight, which nothing writes to once that has been read."""


def owner_of(array: Any) -> Any:
    """Return the object whose memory an array lies in."""
    while (
        base := getattr(array, "obj" if type(array) is memoryview else "base", None)
    ) is not None:
        array = base
    return array


def is_huge_weight(array: Any) -> bool:
    """Whether an array is all of a weight that lies as a kernel wants it, so needs no copy."""
    return type(owner := owner_of(array)) is _HugePages and array.nbytes + _MARGIN == len(owner)


def weight_memory(size: int) -> Any:
    """Return writable bytes. Large ones go back to the system, where the heap might keep them."""
    if size < _LARGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return bytearray(size)
    try:
        if size < _HUGE:
            return mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
        memory = _HugePages(-1, size + _MARGIN, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(error) from error
    with suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)[:size]
