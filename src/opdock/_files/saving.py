"""Put a file in place whole, or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from opdock_core import ArgumentError

#: Matches the drafts that a killed process leaves.
DRAFTS = ".opdock-*.part"


def check_destination(path: str, sources: Sequence[str | Path], example: str) -> None:
    """Refuse now what would fail, or do harm, only after the model has run."""
    target = Path(path)
    if path.endswith(os.sep) or (target.exists() and not target.is_file()):
        raise ArgumentError(f"Cannot save to {path!r}. Name a plain file, such as {example}.")
    if not target.parent.is_dir():
        raise ArgumentError(f"Cannot save to {path}: there is no folder {target.parent}.")
    if target.exists() and any(map(target.samefile, sources)):
        raise ArgumentError(f"Saving to {path} would replace the model or an input.")
    if not os.access(os.path.dirname(os.path.realpath(path)), os.W_OK):
        raise ArgumentError(f"Cannot save to {path}: its folder is read-only. Choose another.")


@contextlib.contextmanager
def whole_file(path: str | Path) -> Iterator[IO[bytes]]:
    """Open a draft, which takes the place of `path` if the block ends well."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(DRAFTS.replace("*", os.urandom(8).hex()))
    try:
        with draft.open("xb") as file:
            # Some file systems have no modes, and there may be no old file.
            with contextlib.suppress(OSError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise ArgumentError(f"Cannot save to {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
