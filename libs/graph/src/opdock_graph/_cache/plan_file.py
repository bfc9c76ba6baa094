"""The file of a stored plan: a header, JSON, arrays, and then copies of the model's files.

A digest covers the file's name, the JSON and the arrays. The file is mapped, so that processes
share its arrays. The copies are rarely read, so each is checked only then.
"""

import itertools
import mmap
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from opdock_core.planning import suppress
from opdock_graph._cache.folder import is_private, new_entry

#: The bytes of JSON and of arrays, and the digest.
_HEADER = struct.Struct("<QQ16s")
ALIGNMENT = 64
#: The page cache gives a huge page to a write that fills one.
_HUGE_PAGE = 2 << 20
_CHUNK = 256 << 10


class PlanFile(NamedTuple):
    text: bytes
    arrays: Any
    copies: Any
    mapping: mmap.mmap


def chunks_of(source: Path | bytes) -> Iterator[Any]:
    """Yield the contents of a file. Each chunk is valid only until the next."""
    if isinstance(source, bytes):
        yield source
        return
    buffer = memoryview(bytearray(_CHUNK))
    with source.open("rb", buffering=0) as file:
        while count := file.readinto(buffer):
            yield buffer[:count]


def digest_of(chunks: Iterable[Any]) -> str:
    import xxhash

    digest = xxhash.xxh3_128()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def read(path: Path) -> PlanFile | None:
    """Return None for a file that is damaged, or that another user could have written."""
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if not is_private(status) or status.st_size < _HEADER.size:
            return None
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    # Huge pages are only a gain in speed, and some kernels are built without them.
    with suppress(OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(mapping, np.uint8)
    length, nbytes, stated = _HEADER.unpack_from(mapping)
    start = _HEADER.size + length
    parts = whole[_HEADER.size : start], whole[start : start + nbytes]
    if digest_of([path.name.encode(), *parts]) != stated.hex():
        return None
    return PlanFile(parts[0].tobytes(), parts[1], whole[start + nbytes :], mapping)


def beginning(path: Path) -> str:
    """Return enough of the JSON to hold a path, unchecked."""
    with path.open("rb") as file:
        return file.read(1 << 15)[_HEADER.size :].decode("latin-1")


def write(path: Path, text: bytes, arrays: Sequence[Any], copies: Iterable[Any]) -> None:
    """`arrays` are bytes, and start at a multiple of `ALIGNMENT`."""
    text += b" " * (-(_HEADER.size + len(text)) % ALIGNMENT)
    digest = bytes.fromhex(digest_of([path.name.encode(), text, *arrays]))
    header = _HEADER.pack(len(text), sum(map(len, arrays)), digest)
    with new_entry(path) as file:
        _write_in_pages(file, itertools.chain([header, text], arrays, copies))


def _write_in_pages(file: IO[bytes], pieces: Iterable[Any]) -> None:
    page, used = memoryview(bytearray(_HUGE_PAGE)), 0
    for piece in (memoryview(each) for each in pieces):
        while piece:
            part, piece = piece[: _HUGE_PAGE - used], piece[_HUGE_PAGE - used :]
            page[used : used + len(part)] = part
            if (used := used + len(part)) == _HUGE_PAGE:
                file.write(page)
                used = 0
    file.write(page[:used])
