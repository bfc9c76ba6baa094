"""A model's files, as something to recognise again and to send to another machine."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from opdock_graph import Graph
from opdock_graph.files import files_of
from opdock_kernel.classes import frozen


@frozen
class ModelParts:
    folder: Path
    #: The model's own file, and then its weight files, each relative to the folder.
    names: tuple[str, ...]
    sha256: str

    @classmethod
    def of(cls, graph: Graph) -> "ModelParts":
        paths = files_of(graph)
        folder = paths[0].parent
        return cls(folder, tuple(p.relative_to(folder).as_posix() for p in paths), digest(paths))

    def paths(self) -> list[Path]:
        return [self.folder / name for name in self.names]


def digest(paths: Iterable[Path]) -> str:
    """Hash the files end to end, so that a model of one file has the sum that sha256sum gives."""
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: total)
    return total.hexdigest()
