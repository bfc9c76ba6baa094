"""Execution providers, as names for opdock's devices."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

from opdock.ort._enums import OrtExecutionProviderDevicePolicy
from opdock_core import (
    CPU,
    CUDA,
    HIP,
    ArgumentError,
    DeviceOption,
    DeviceUnavailableError,
    registry,
)

_SUFFIX = "ExecutionProvider"
_RENAMED = {HIP: "ROCM"}
_FASTEST_FIRST = (
    OrtExecutionProviderDevicePolicy.PREFER_GPU,
    OrtExecutionProviderDevicePolicy.MAX_PERFORMANCE,
)

#: Each is a name, or a name with its options.
Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None


class Choice(NamedTuple):
    device: DeviceOption
    #: The CPU is listed after the device.
    fallback: bool
    #: Why each provider that is listed before it cannot be used.
    passed_over: list[str]


def provider_name(device_type: str) -> str:
    return _RENAMED.get(device_type, device_type.upper()) + _SUFFIX


def present_devices() -> dict[str, int]:
    """Return how many there are of each type of device that is present."""
    return {device.name: device.count for device in registry.list_devices() if device.available}


def _cpu_last(device_types: Iterable[str]) -> list[str]:
    return [provider_name(name) for name in sorted(device_types, key=lambda name: name == CPU)]


def get_available_providers() -> list[str]:
    """Return a provider for each type of device that is present, with the CPU last."""
    return _cpu_last(present_devices())


def get_all_providers() -> list[str]:
    """Return a provider for each type of device that opdock or a plugin knows, present or not."""
    return _cpu_last(dict.fromkeys([CUDA, HIP, *(each.name for each in registry.list_devices())]))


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


def providers_for(
    added: Sequence[Any], policy: OrtExecutionProviderDevicePolicy | None
) -> list[Any]:
    """Return the providers that a session's options ask for."""
    if not added and policy in _FASTEST_FIRST:
        return get_available_providers()
    return [*added, provider_name(CPU)]


def _with_options(providers: Any, options: Any) -> list[tuple[str, Mapping[str, Any]]]:
    match providers:
        case str() | (str(), Mapping()) if providers:
            providers = [providers]
    if providers and not isinstance(providers, Collection):
        raise ArgumentError(f"providers must be a list, such as [{provider_name(CPU)!r}].")
    # The CPU reads no options, so it does not matter how they are written.
    if all(entry == provider_name(CPU) for entry in providers or ()):
        return [(provider_name(CPU), {})]
    if isinstance(providers, Set):
        providers = sorted(providers, key=lambda name: (name == provider_name(CPU), str(name)))
    if isinstance(options, Mapping):
        options = [options] * len(providers)
    if options and len(options) != len(providers):
        raise ArgumentError("provider_options must have a dict for each of the providers.")
    listed: list[tuple[str, Mapping[str, Any]]] = []
    for entry, given in zip(providers, options or [{}] * len(providers), strict=True):
        match (entry, given) if isinstance(entry, str) else entry:
            case (str(name), (Mapping() | None) as values):
                listed.append((name, values or {}))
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
    if kind != CPU:  # The CPU may have a stored plan, which needs no plugin loaded.
        registry.target(device).snapshot.device(device)
    return device
