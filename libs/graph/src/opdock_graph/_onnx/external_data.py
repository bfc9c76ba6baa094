"""The files of one model: the model's own, and the weight files beside it, which are mapped."""

import os
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from opdock_graph._errors import ModelError
from opdock_graph._onnx.file_kinds import parse_model
from opdock_graph._onnx.mapped_weights import MappedFile
from opdock_graph._onnx.stamps import Stamps, stamp_of

# A mapped file holds two file descriptors, and some exporters write a file for each weight.
_MAX_MAPPED = 64


class ModelFiles:
    """Reads a model's files, and remembers which, and in what state they were."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.label = os.fspath(path)
        self.path = Path(path).absolute()
        self.stamps: Stamps = {}
        self._contents: dict[str, memoryview] = {}

    def parse(self) -> tuple[Any, dict[int, Any]]:
        try:
            with self._open(self.path) as file:
                return parse_model(file, self.label)
        except OSError as error:
            message = f"Cannot read {self.label}: {error.strerror}. Check the path."
            raise ModelError(message) from error

    def weight(self, name: str, location: str, offset: int, nbytes: int) -> memoryview:
        """Return the bytes of the weight `name`, without reading them."""
        if location not in self._contents:
            self._contents[location] = self._map(location)
        content = self._contents[location]
        if not 0 <= offset <= offset + nbytes <= len(content):
            raise ModelError(
                f"The weight {name!r} takes the bytes {offset:,} to {offset + nbytes:,} of "
                f"{location}, which has {len(content):,}. Download the model's files again."
            )
        return content[offset : offset + nbytes]

    def _open(self, path: Path) -> IO[bytes]:
        self.stamps[path] = stamp_of(path)
        return path.open("rb")

    def _map(self, location: str) -> memoryview:
        path = self.path.parent / location
        spelled = PureWindowsPath(location)
        try:
            real = None if spelled.anchor or ".." in spelled.parts else _real(path)
            if real is None or not any(map(real.is_relative_to, self._homes())):
                raise ModelError(
                    f"{self.label} keeps weights in {location!r}, which leads out of the model's "
                    "folder. Put the weight file itself beside the model."
                )
            if not real.is_file():
                raise OSError(0, "Not a plain file")
            with self._open(path) as file:
                if len(self._contents) >= _MAX_MAPPED or not real.stat().st_size:
                    return memoryview(file.read())
                return memoryview(MappedFile(file, path))
        except OSError as error:
            raise ModelError(
                f"Cannot read the weight files of {self.label}: {location}: {error.strerror}. "
                "Keep them in the model's folder, under their own names."
            ) from error

    def _homes(self) -> list[Path]:
        """Return the folders that a weight file may really be in."""
        folder = _real(self.path.parent)
        homes = [folder, _real(self.path).parent]
        # In Hugging Face's cache each file is a link into its repository's blobs, or the cache's.
        for parent in folder.parents:
            if parent.name == "snapshots" and parent.parent.name.startswith("models--"):
                homes += [parent.parent / "blobs", parent.parent.parent / "blobs"]
        return homes


def _real(path: Path) -> Path:
    """Resolve a path's links.

    Only the strict form lets every OSError through, such as a signal handler's.
    """
    return Path(os.path.realpath(path, strict=True))
