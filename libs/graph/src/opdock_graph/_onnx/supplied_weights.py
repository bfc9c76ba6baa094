"""Read a model whose weight files the caller holds in memory, or keeps in another folder."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from opdock_graph._errors import ModelError
from opdock_graph._ir.graph import Graph
from opdock_graph._ir.limits import explain_exhaustion
from opdock_graph._onnx.external_data import ModelFiles
from opdock_graph._onnx.file_kinds import parse_model
from opdock_graph._onnx.read import read_file
from opdock_kernel.classes import frozen


@frozen
class Supplies:
    """What stands in for a model's weight files."""

    #: Arrays, by the name of the weight.
    weights: Mapping[str, Any]
    #: The contents of files, by the location that the model gives.
    files: Mapping[str, bytes]
    #: Where the other files are, for a model that comes as bytes.
    folder: str | None


@explain_exhaustion()
def load_supplied(model: str | bytes, supplies: Supplies) -> Graph:
    """Read a model from a path or from bytes, and take its external weights from `supplies`."""
    # A copy has no origin, so nobody tries to read it again without the supplies.
    return attrs.evolve(read_file(_SuppliedFiles(model, supplies)))


class _SuppliedFiles(ModelFiles):
    def __init__(self, model: str | bytes, supplies: Supplies) -> None:
        super().__init__(model if isinstance(model, str) else Path(supplies.folder or "", "model"))
        self._data = model if isinstance(model, bytes) else None
        self._supplies = supplies
        self._files = {os.path.normpath(name): data for name, data in supplies.files.items()}
        if self._data is not None:
            self.label = "The model"

    def parse(self) -> tuple[Any, dict[int, Any]]:
        if self._data is None:
            return super().parse()
        return parse_model(io.BytesIO(self._data), self.label)

    def _homes(self) -> list[Path]:
        return super()._homes() if self._data is None else [self.path.parent.resolve()]

    def weight(self, name: str, location: str, offset: int, nbytes: int) -> memoryview:
        if name in self._supplies.weights:
            found = memoryview(np.asarray(self._supplies.weights[name]).tobytes())
        elif (content := self._files.get(os.path.normpath(location))) is not None:
            found = memoryview(content)[offset : offset + nbytes]
        elif self._data is None or self._supplies.folder is not None:
            return super().weight(name, location, offset, nbytes)
        else:
            raise ModelError(
                f"The weight {name!r} is in the file {location!r}, and neither was supplied. "
                "Supply one, or pass the model's path."
            )
        if len(found) != nbytes:
            raise ModelError(
                f"The weight {name!r} takes {nbytes:,} bytes, but what was supplied for it has "
                f"{len(found):,}. Supply the weights that were exported with this model."
            )
        return found
