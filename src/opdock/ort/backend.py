"""ONNX's backend interface, as `onnxruntime.backend` spells it."""

from typing import Any

import attrs

from opdock.ort._options import SessionOptions
from opdock.ort._providers import get_available_providers, get_device
from opdock.ort._session import InferenceSession
from opdock_core import ArgumentError, DeviceUnavailableError
from opdock_kernel.classes import frozen

__all__ = ["is_compatible", "prepare", "run", "supports_device"]


@frozen
class _Prepared:
    _session: InferenceSession

    def run(self, inputs: Any, **ignored: Any) -> list[Any]:
        """Run on a list of the model's inputs, or on its only one."""
        given = inputs if isinstance(inputs, list) else [inputs]
        names = [value.name for value in self._session.get_inputs()]
        if len(given) != len(names):
            raise ArgumentError(f"The model takes {len(names)} inputs, but got {len(given)}.")
        return self._session.run(None, dict(zip(names, given, strict=True)))


def supports_device(device: str) -> bool:
    """Whether "CPU", or "GPU" or "CUDA", is present."""
    return device in ("CPU", get_device()) or (device == "CUDA" and get_device() == "GPU")


def is_compatible(model: Any, device: str | None = None, **ignored: Any) -> bool:
    """Whether the device is present. The model is not looked at."""
    return supports_device(device or "CPU")


def prepare(model: Any, device: str | None = None, **options: Any) -> _Prepared:
    """Make a session of a model, with those fields of `SessionOptions` that are given."""
    if isinstance(model, _Prepared | InferenceSession):
        return model if isinstance(model, _Prepared) else _Prepared(model)
    if not is_compatible(model, device):
        raise DeviceUnavailableError(f"There is no {device} here. Pass device='CPU'.")
    fields = attrs.fields_dict(SessionOptions)
    known = SessionOptions(**{name: value for name, value in options.items() if name in fields})
    providers = None if device == "CPU" else get_available_providers()
    return _Prepared(InferenceSession(model, known, providers))


def run(model: Any, inputs: Any, device: str | None = None, **options: Any) -> list[Any]:
    """Prepare a model, and run it once."""
    return prepare(model, device, **options).run(inputs)
