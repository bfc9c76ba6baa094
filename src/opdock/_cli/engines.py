"""The engines of each device, and what they run, from the registry's public queries."""

from typing import NamedTuple

from opdock import registry


class Engine(NamedTuple):
    name: str
    plugins: list[str]
    ops: frozenset[str]

    @property
    def switched_off(self) -> bool:
        """It has kernels, yet the registry lists no operator for it."""
        return not self.ops


def engines_by_device() -> dict[str, list[Engine]]:
    """Return each device type's engines, by name. No device is probed."""
    plugins: dict[str, dict[str, set[str]]] = {d.name: {} for d in registry.list_devices()}
    for op in registry.list_ops():
        for kernel in registry.kernels(op):
            plugins[kernel.device_type].setdefault(kernel.engine, set()).add(kernel.plugin)
    return {
        device: [
            Engine(name, sorted(owners), frozenset(registry.list_ops(device=device, engine=name)))
            for name, owners in sorted(engines.items())
        ]
        for device, engines in plugins.items()
    }
