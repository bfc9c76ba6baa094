"""Object code on disk. The cache is disposable: whatever goes wrong with it costs only time."""

import hashlib
import itertools
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from opdock_core.planning import signal_error, suppress

_DIGEST_BYTES = 32
#: Past either, the oldest entries go until three quarters are left.
_MAX_BYTES, _MAX_ENTRIES = 512 << 20, 8192
_WRITES = itertools.count()


def cached_binary(key: str, build: Callable[[], bytes]) -> bytes:
    """Return what `build` gave for this key in any process, or else call it and keep the result.

    The key must hold all that the result depends on, such as the source and the compiler's version.
    """
    name = hashlib.sha256(key.encode()).hexdigest()[:40]
    if (code := _read(name)) is None:
        code = build()
        _write(name, code)
    return code


def _folder() -> Path | None:
    """Return the cache's folder, unless it cannot be made or another user could put code there."""
    try:
        home = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
        root = os.environ.get("OPDOCK_CACHE_DIR") or Path(home or Path.home() / ".cache", "opdock")
        folder = Path(root, "jit")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        if signal_error():
            raise
        return None
    private = sys.platform == "win32" or (
        status.st_uid == os.getuid() and not status.st_mode & 0o022
    )
    return folder if private else None


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _read(key: str) -> bytes | None:
    if (folder := _folder()) is None:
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
    if (folder := _folder()) is None:
        return
    with suppress(OSError):
        if next(_WRITES) % 256 == 0:
            _trim(folder)
        handle, partial = tempfile.mkstemp(dir=folder, suffix=".partial")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_digest(key, code) + code)
            os.replace(partial, folder / f"{key}.o")
        finally:
            Path(partial).unlink(missing_ok=True)


def _trim(folder: Path) -> None:
    """Delete the oldest entries of a cache that has outgrown its limit.

    Entries of earlier versions, and what a killed writer left, are the oldest.
    """
    entries = []
    for path in (*folder.glob("*.o"), *folder.glob("*.partial")):
        with suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total, count = sum(size for _, size, _ in entries), len(entries)
    if total <= _MAX_BYTES and count <= _MAX_ENTRIES:
        return
    for _, size, path in sorted(entries):
        if total <= _MAX_BYTES * 0.75 and count <= _MAX_ENTRIES * 0.75:
            break
        with suppress(OSError):
            path.unlink()
        total, count = total - size, count - 1
