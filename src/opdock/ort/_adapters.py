"""LoRA adapters: named weights that a run takes as further inputs."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import attrs

from opdock.ort._adapter_file import FORMAT_VERSION, Adapter, parse, serialise
from opdock.ort._errors import misuse
from opdock.ort._refusal import Partial
from opdock.ort._values import OrtValue
from opdock_graph.files import whole_file


def _read(path: str | os.PathLike[str]) -> Adapter:
    try:
        return parse(Path(path).read_bytes())
    except OSError as error:
        raise misuse(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise misuse(f"{path} is not an adapter's file: {error}. Export it again.") from error


class LoraAdapter(Partial):
    """Weights for `RunOptions.add_active_adapter`."""

    def __init__(self) -> None:
        self._parameters: Mapping[str, Any] = {}

    def Load(self, file_path: str | os.PathLike[str]) -> None:
        """Read an `.onnx_adapter` file."""
        self._parameters = _read(file_path).parameters


class AdapterFormat(Partial):
    """Reads and writes `.onnx_adapter` files."""

    def __init__(self) -> None:
        self._adapter = Adapter()

    @classmethod
    def read_adapter(cls, file_path: str | os.PathLike[str]) -> Self:
        """Read a file."""
        made = cls()
        made._adapter = _read(file_path)
        return made

    def export_adapter(self, file_path: str | os.PathLike[str]) -> None:
        """Write a file, whole or not at all."""
        with whole_file(file_path) as file:
            file.write(serialise(self._adapter))

    def get_format_version(self) -> int:
        """Return the version of the file format."""
        return FORMAT_VERSION

    def get_adapter_version(self) -> int:
        """Return the adapter's own version."""
        return self._adapter.adapter_version

    def set_adapter_version(self, adapter_version: int) -> None:
        """Set the adapter's own version."""
        self._adapter = attrs.evolve(self._adapter, adapter_version=adapter_version)

    def get_model_version(self) -> int:
        """Return the version of the model that it is for."""
        return self._adapter.model_version

    def set_model_version(self, model_version: int) -> None:
        """Set the version of the model that it is for."""
        self._adapter = attrs.evolve(self._adapter, model_version=model_version)

    def get_parameters(self) -> dict[str, OrtValue]:
        """Return the weights, by name."""
        return {name: OrtValue._of(array) for name, array in self._adapter.parameters.items()}

    def set_parameters(self, params: Mapping[str, OrtValue]) -> None:
        """Set the weights, by name."""
        arrays = {name: value.numpy() for name, value in params.items()}
        self._adapter = attrs.evolve(self._adapter, parameters=arrays)
