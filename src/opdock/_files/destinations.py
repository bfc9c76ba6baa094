"""Check where a command is to save, before it does the work."""

import os
from collections.abc import Sequence
from pathlib import Path

from opdock_core import ArgumentError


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
