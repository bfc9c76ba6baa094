"""Execution providers, as names for opdock's devices."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opdock_core import CPU, HIP, ArgumentError, DeviceOption, DeviceUnavailableError, registry

_SUFFIX = "ExecutionProvider"
_RENAMED = {HIP: "ROCM"}


class Choice(NamedTuple):
    device: DeviceOption
    #: The CPU is listed after the device.
    fallback: bool
    #: Why each provider that is listed before it cannot be used.
    passed_over: list[str]


def provider_name(device_type: str) -> str:
    return _RENAMED.get(device_type, device_type.upper()) + _SUFFIX


def get_available_providers() -> list[str]:
    """Return a provider for each type of device that is present, with the CPU last."""
    present = [device.name for device in registry.list_devices() if device.available]
    return [provider_name(name) for name in sorted(present, key=lambda name: name == CPU)]


def get_device() -> str:
    """Return "GPU" if any device but the CPU is present, and "CPU" if not."""
    return "GPU" if set(get_available_providers()) - {provider_name(CPU)} else "CPU"


def choose(providers: Sequence[Any] | None, options: Sequence[Any] | None) -> Choice:
    """Take the first provider that can be used."""
    listed = _with_options(providers, options)
    reasons: list[str] = []
    for position, (name, given) in enumerate(listed):
        try:
            device = _device(name, given)
        except DeviceUnavailableError as error:
            reasons.append(f"{name}: {error}")
            continue
        cpu_follows = any(later == provider_name(CPU) for later, _ in listed[position + 1 :])
        return Choice(device, cpu_follows and device.device_type != CPU, reasons)
    remedy = f"To allow the CPU instead, list {provider_name(CPU)} last."
    raise DeviceUnavailableError(
        "\n  ".join(["No provider can be used:", *reasons]) + f"\n{remedy}"
    )


def _with_options(providers: Any, options: Any) -> list[tuple[str, Mapping[str, Any]]]:
    if not providers:
        return [(provider_name(CPU), {})]
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise ArgumentError(f"providers must be a list, such as [{provider_name(CPU)!r}].")
    if options and len(options) != len(providers):
        raise ArgumentError("provider_options must have a dict for each of the providers.")
    listed = []
    for entry, given in zip(providers, options or [{}] * len(providers), strict=True):
        match (entry, given) if isinstance(entry, str) else entry:
            case (str(name), Mapping() as values):
                listed.append((name, values))
            case other:
                raise ArgumentError(f"A provider is a name, with a dict of options, not {other!r}.")
    return listed


def _device(provider: str, options: Mapping[str, Any]) -> DeviceOption:
    kind = provider.removesuffix(_SUFFIX).lower()
    kind = next((name for name, other in _RENAMED.items() if other.lower() == kind), kind)
    if not provider.endswith(_SUFFIX) or not kind.isidentifier():
        raise DeviceUnavailableError(f"The name of a provider is like {provider_name(CPU)}.")
    # Programs pass the same options to whichever provider they find.
    index = 0 if kind == CPU else options.get("device_id", 0)
    device = DeviceOption(kind, int(index) if str(index).isdecimal() else index)
    registry.target(device).snapshot.device(device)
    return device
