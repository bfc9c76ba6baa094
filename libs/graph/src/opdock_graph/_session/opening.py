"""Begin a session: with the registry as it is now, and with a stored plan if one serves."""

import functools
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import opdock_core
from opdock_core import CPU, DeviceOption, Registry
from opdock_core.planning import Target, signal_error
from opdock_graph._cache.installed import normalised
from opdock_graph._errors import UnstorableError
from opdock_graph._ir.graph import Graph
from opdock_graph._onnx.stamps import changed, origin_of
from opdock_graph._stored_plans.store import PlanStore


class Options(NamedTuple):
    device: DeviceOption
    threads: int | None
    engine: str | None
    engine_options: Mapping[str, Mapping[str, Any]]

    def target(self, registry: Registry) -> Target:
        target = registry.target(self.device, CPU, engines=self.engine, threads=self.threads)
        target.snapshot.device(target.device)
        return target.with_options(self.engine_options)


def _state(registry: Registry) -> Any:
    """Every public way to ask a registry would load its plugins."""
    return registry._store.current()


def deferred_target(options: Options) -> Callable[[], Target]:
    """Return what gives the global registry's target as it is now, though it is asked for later."""
    registry = opdock_core.registry

    @functools.cache
    def target() -> Target:
        return options.target(
            Registry(plugins=True) if _state(registry).is_programs_own else registry
        )

    if CPU in (_state(registry).loaded or ()):
        target()
    return target


def store_for(model: Any, options: Options, registry: Registry, fallback: bool) -> PlanStore | str:
    """Return where a session's plan is kept, or why it cannot be."""
    state = _state(registry)
    if options.device != DeviceOption(CPU) or fallback:
        return "plans are stored only for the CPU, and without fallback"
    if registry is not opdock_core.registry or state.is_programs_own:
        return "the program has registrations of its own"
    origin = origin_of(model) if isinstance(model, Graph) else None
    path = origin[0] if origin else model
    if not isinstance(path, bytes | str | os.PathLike):
        return "the model is neither a file nor bytes"
    named = os.environ.get("OPDOCK_DISABLE_ENGINES", "").upper().replace(",", " ").split()
    disabled = sorted({*named} if state.loaded is None else state.disabled)
    try:
        key = json.dumps(options[1:], sort_keys=True)
        store = PlanStore(path if isinstance(path, bytes) else Path(path).absolute(), key, disabled)
    except (OSError, TypeError, UnstorableError) as error:
        if signal_error():
            raise
        return str(error)
    if origin and changed(origin[1]):
        return "the model's files have changed since they were read"
    loaded = {normalised(plugin.name) for plugin in state.plugins}
    if state.loaded is not None and loaded != store.installation.plugins:
        return "the plugins that are loaded are not those that are installed"
    return store
