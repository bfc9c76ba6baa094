"""Object code, in the cache on disk."""

import itertools
from collections.abc import Callable

from opdock_core.planning import signal_error, suppress
from opdock_graph._cache.folder import folder_for, new_entry, trim
from opdock_graph._cache.plan_file import digest_of

_DIGEST_BYTES = 32
_MAX_BYTES, _MAX_ENTRIES = 512 << 20, 8192
_WRITES = itertools.count()


def cached_binary(key: str, build: Callable[[], bytes]) -> bytes:
    """Return what `build` gave for this key in any process, or else call it and keep the result.

    The key must hold all that the result depends on, such as the source and the compiler's version.
    """
    name = _name_of(key)
    if (code := _read(name)) is None:
        code = build()
        _write(name, code)
    return code


def is_cached(key: str) -> bool:
    return _read(_name_of(key)) is not None


def _name_of(key: str) -> str:
    return digest_of([key.encode()])


def _digest(key: str, code: bytes) -> bytes:
    return digest_of([key.encode(), code]).encode()


def _read(key: str) -> bytes | None:
    if (folder := folder_for("jit")) is None:
        return None
    try:
        data = (folder / f"{key}.o").read_bytes()
    except OSError:
        if signal_error():
            raise
        return None
    code = data[_DIGEST_BYTES:]
    return code if data[:_DIGEST_BYTES] == _digest(key, code) else None


def _write(key: str, code: bytes) -> None:
    if (folder := folder_for("jit")) is None:
        return
    with suppress(OSError):
        if next(_WRITES) % 256 == 0:
            trim(folder, _MAX_BYTES, _MAX_ENTRIES)
        with new_entry(folder / f"{key}.o") as file:
            file.write(_digest(key, code) + code)
