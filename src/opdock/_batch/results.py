"""The folder of results. Each says in its zip comment which model and input it answers."""

import contextlib
import errno
import json
import os
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

import attrs

from opdock_core import ArgumentError, OpdockError
from opdock_graph.files import DRAFTS, whole_file
from opdock_kernel.classes import frozen

# Every later result would fail in the same way.
_FATAL = errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO


class DiskError(OpdockError, OSError):
    """No more results can be saved."""


@frozen
class Stamp:
    model_sha256: str
    input_sha256: str

    def encode(self) -> bytes:
        return json.dumps(attrs.asdict(self)).encode()


def read_stamp(path: Path) -> Stamp | None:
    """Return None where a result is absent or damaged. Raise if something else is in its place."""
    if not os.path.lexists(path):
        return None
    try:
        if path.is_file():
            with zipfile.ZipFile(path) as archive:
                fields = json.loads(archive.comment)
            return Stamp(fields["model_sha256"], fields["input_sha256"])
    except (zipfile.BadZipFile, NotImplementedError):
        return None
    except json.JSONDecodeError as error:
        # The comment comes last, so a file that is barely cut short lacks only a part of it.
        if error.doc.startswith('{"model_sha256'):
            return None
    except (ValueError, TypeError, KeyError):
        pass
    except OSError as error:
        raise ArgumentError(f"Cannot read {path}: {error.strerror}.") from error
    raise ArgumentError(f"{path} is in the way, and is not a result. Move it, or save elsewhere.")


def discard(path: Path) -> None:
    """Remove a result, but nothing else that has its name."""
    try:
        stamp = read_stamp(path)
    except ArgumentError:
        return
    if stamp is not None:
        with _changing(f"Cannot remove the old result {path}"):
            path.unlink(missing_ok=True)


def save(path: Path, content: bytes) -> None:
    with _changing(f"Cannot save to {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(path) as file:
            file.write(content)


@contextlib.contextmanager
def _changing(trouble: str) -> Iterator[None]:
    """Tell a fault of one file, an `ArgumentError`, from one that ends the job."""
    try:
        yield
    except (OSError, ArgumentError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        assert isinstance(cause, OSError)
        message = f"{trouble}: {cause.strerror}."
        if cause.errno in _FATAL:
            raise DiskError(
                f"{message} Make room or mend the disk, and run again to resume."
            ) from cause
        raise ArgumentError(message) from cause


def sweep(folder: Path) -> None:
    """Remove what a killed job was writing."""
    with contextlib.suppress(OSError):
        for draft in folder.glob(DRAFTS):
            draft.unlink()


@contextlib.contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Make the folder, and keep other jobs out of it. The claim ends with the process."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArgumentError(f"Cannot make the folder {out}: {error.strerror}.") from error
    if not os.access(out, os.R_OK | os.W_OK):
        raise ArgumentError(f"Cannot save to {out}: the folder is read-only. Choose another.")
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            handle = os.open(out, os.O_RDONLY)
            stack.callback(os.close, handle)
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # A process that was forked meanwhile would keep the lock.
                stack.callback(fcntl.flock, handle, fcntl.LOCK_UN)
            except BlockingIOError:
                raise ArgumentError(
                    f"Another job is saving to {out}. Wait for it, or choose another folder."
                ) from None
            except OSError:
                pass  # NFS cannot lock a folder. Two jobs there still write only whole results.
        yield
