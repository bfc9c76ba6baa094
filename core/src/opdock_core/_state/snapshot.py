"""The registry's state at one moment. A change makes a new snapshot."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import attrs

from opdock_core._device import CPU, CUDA, HIP, Device, DeviceOption, DeviceType
from opdock_core._device.allocator import Allocator, AllocatorEntry, Wrapper
from opdock_core._errors import (
    DeviceUnavailableError,
    RegistrationError,
    UnknownOperatorError,
    did_you_mean,
)
from opdock_core._schemas.schema import Schema
from opdock_core._schemas.standard import FUNCTIONAL_OPSETS, standard_names, standard_versions
from opdock_core._state.kernel import Body, Kernel

_BACK_ENDS = {CPU: "cpu", CUDA: "cuda", HIP: "rocm"}
_MAX_CACHED = 4096
_Item = TypeVar("_Item")


@attrs.frozen
class PluginInfo:
    """An installed plugin, named after its distribution."""

    name: str  #: The distribution's name.
    version: str  #: The distribution's version.
    error: str | None = None  #: Why it did not load, or None if it did.


@attrs.frozen(eq=False, repr=False)
class Setting:
    """A value, and the plugin that set it."""

    value: Any
    plugin: str


@attrs.frozen(eq=False, repr=False)
class Snapshot:
    """Everything that is registered. No mapping here is changed once the snapshot is shared."""

    declared: Mapping[str, tuple[Schema, ...]] = attrs.Factory(dict)
    #: By operator and version.
    bodies: Mapping[tuple[str, int], Body] = attrs.Factory(dict)
    devices: Mapping[str, DeviceType] = attrs.Factory(dict)
    allocators: Mapping[str, tuple[AllocatorEntry, ...]] = attrs.Factory(dict)
    wrappers: Mapping[str, tuple[Wrapper, ...]] = attrs.Factory(dict)
    #: By device type and operator.
    kernels: Mapping[tuple[str, str], tuple[Kernel, ...]] = attrs.Factory(dict)
    #: Aliases, preferences and the body runner, each under a key that starts with its kind.
    settings: Mapping[tuple[str | None, ...], Setting] = attrs.Factory(dict)
    #: By "pattern" or "gradient", and operator.
    rules: Mapping[tuple[str, str], tuple[Body, ...]] = attrs.Factory(dict)
    plugins: tuple[PluginInfo, ...] = ()
    #: Engines that are switched off, as "ENGINE" or "DEVICE:ENGINE".
    disabled: frozenset[str] = frozenset()
    #: Device types whose kernels the plugins have registered; None until the plugins are loaded.
    loaded: frozenset[str] | None = None
    is_programs_own: bool = False  #: Whether anything but a plugin has changed it.
    #: What has been worked out from this snapshot, and so ends with it.
    cache: dict[Hashable, Any] = attrs.field(factory=dict, init=False, repr=False)

    def remember(self, key: Hashable, value: _Item) -> _Item:
        if len(self.cache) >= _MAX_CACHED:
            self.cache.clear()
        self.cache[key] = value
        return value

    def setting(self, *key: str | None) -> Any:
        found = self.settings.get(key)
        return None if found is None else found.value

    def op_names(self) -> frozenset[str]:
        return standard_names().union(self.declared)

    def versions(self, name: str) -> tuple[Schema, ...]:
        """Return every version of an operator, oldest first; none if it is unknown."""
        standard = standard_versions(name) if name in standard_names() else ()
        return self.declared.get(name, ()) + standard

    def schema(self, name: str, opset: int | None = None) -> Schema:
        """Return the operator as it is at `opset` of its domain; by default, as in `Functional`."""
        versions = self.versions(name)
        if not versions:
            raise UnknownOperatorError(
                f"There is no operator {name!r}.{did_you_mean(name, self.op_names())} "
                f"registry.list_ops() lists those that are installed.{self.plugin_failures()}"
            )
        if opset is None and name in standard_names():
            opset = FUNCTIONAL_OPSETS[versions[0].domain]
        for schema in reversed(versions):
            if opset is None or schema.version <= opset:
                return schema
        raise UnknownOperatorError(
            f"{name} does not exist at opset {opset}. Use opset {versions[0].version} or later."
        )

    def served_by(self, kernel: Kernel) -> list[Schema]:
        """Return the versions of its operator that a kernel computes."""
        versions = self.versions(kernel.op)
        if kernel.opsets is None or not versions:
            return list(versions[-1:])
        opsets = sorted(opset for opset in kernel.opsets if opset >= versions[0].version)
        return list(dict.fromkeys(self.schema(kernel.op, opset) for opset in opsets))

    def device_type(self, name: str) -> DeviceType:
        """Return a registered type of device, whether or not its hardware is present."""
        if name in self.devices:
            return self.devices[name]
        if own := _BACK_ENDS.get(name):
            remedy = f" Install opdock-{own}: in a checkout of opdock, pip install ./plugins/{own}"
        else:
            installed = ", ".join(sorted(self.devices)) or "none"
            remedy = f"{did_you_mean(name, self.devices)} Installed device types: {installed}."
        raise DeviceUnavailableError(
            f"No plugin provides the device type {name!r}.{remedy}{self.plugin_failures()}"
        )

    def device(self, option: DeviceOption) -> Device:
        """Return the device, or say why it cannot be used."""
        return self.device_type(option.device_type).require(option.device_id)

    def allocator(self, device_type: str) -> Allocator:
        found: Allocator | None = self.cache.get(("allocator", device_type))
        if found is not None:
            return found
        entries = sorted(self.allocators.get(device_type, ()), key=lambda entry: -entry.priority)
        if not entries:
            owner = self.device_type(device_type).plugin
            raise DeviceUnavailableError(
                f"{device_type} has no allocator. {owner} must call registry.set_allocator."
            )
        first, *others = entries
        # A program may replace its own allocator; between two plugins, load order must not decide.
        for entry in others:
            if entry.priority == first.priority and entry.plugin != first.plugin:
                raise RegistrationError(
                    f"The {device_type} allocators of {first.plugin} and {entry.plugin} tie at "
                    f"priority {first.priority}. Uninstall one, or set one with a higher priority."
                )
        allocator = first.allocator
        for wrapper in self.wrappers.get(device_type, ()):
            allocator = wrapper.around(allocator)
        return self.remember(("allocator", device_type), allocator)

    def plugin_failures(self) -> str:
        """Return a line for each plugin that failed, to end a message that it may explain."""
        return "".join(
            f"\n  The plugin {plugin.name} failed to load: {plugin.error}"
            for plugin in self.plugins
            if plugin.error
        )

    def without(self, plugin: str) -> "Snapshot":
        """Drop all that a plugin has registered."""

        def single(table: Mapping[Any, Any]) -> dict[Any, Any]:
            return {key: item for key, item in table.items() if item.plugin != plugin}

        def several(table: Mapping[Any, tuple[Any, ...]]) -> dict[Any, tuple[Any, ...]]:
            kept = {k: tuple(i for i in items if i.plugin != plugin) for k, items in table.items()}
            return {key: items for key, items in kept.items() if items}

        tables: dict[str, Callable[[Any], Any]] = {
            **dict.fromkeys(("bodies", "devices", "settings"), single),
            **dict.fromkeys(("declared", "allocators", "wrappers", "kernels", "rules"), several),
        }
        return attrs.evolve(self, **{at: keep(getattr(self, at)) for at, keep in tables.items()})
