"""Find plugins and call their hooks, so that one's failure cannot hurt another."""

import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import attrs
import pluggy

from opdock_core._errors import RegistrationError, signal_error
from opdock_core._host import ForkSafeLock
from opdock_core._state.snapshot import PluginInfo, Snapshot

if TYPE_CHECKING:
    from opdock_core._registry import Registry

OPDOCK_API = 1  #: The version of the interface that plugins are written for.
hookimpl = pluggy.HookimplMarker("opdock")  #: The decorator that marks a plugin's hooks.
_hookspec = pluggy.HookspecMarker("opdock")
# A plugin that calls sys.exit has failed; it has not ended the program.
_FAILURES = (Exception, SystemExit)


class _Hooks:
    @_hookspec
    def opdock_register_devices(self, registry: "Registry") -> None:
        """Register device types and allocators."""

    @_hookspec
    def opdock_register_ops(self, registry: "Registry") -> None:
        """Register schemas."""

    @_hookspec
    def opdock_register_kernels(self, registry: "Registry", device_type: str) -> None:
        """Register kernels for a device type, when it is first used or listed."""

    @_hookspec
    def opdock_samples(self) -> Any:
        """Yield `(operator, inputs, attributes)` for `opdock check`, which alone calls this."""


class _ThreadState(threading.local):
    #: The plugin whose code this thread is running.
    plugin: str | None = None
    #: What that plugin's hook has registered so far, hidden from other threads.
    draft: Snapshot | None = None
    #: The device type that the hook was called for.
    device_type: str | None = None


class Store:
    """Holds a registry's snapshot, and fills it from the plugins when it is first needed."""

    def __init__(self, registry: "Registry", discover: bool) -> None:
        self.state = Snapshot()
        self.thread = _ThreadState()
        self._registry = registry
        self._discover = discover
        self._lock = ForkSafeLock()
        self._managers: list[tuple[str, pluggy.PluginManager]] = []

    def current(self) -> Snapshot:
        """Return what is registered now, loading nothing."""
        return self.thread.draft or self.state

    def change(self, edit: Callable[[Snapshot], Snapshot]) -> None:
        with self._lock:
            if self.thread.draft is None:
                is_own = self.state.is_programs_own or self.thread.plugin is None
                self.state = edit(attrs.evolve(self.state, is_programs_own=is_own))
            else:
                self.thread.draft = edit(self.thread.draft)

    def loaded(self, *device_types: str) -> Snapshot:
        """Return a snapshot with all devices and schemas, and the kernels of these device types."""
        state = self.state
        if state.loaded is not None and state.loaded.issuperset(device_types):
            return self.current()
        if self.thread.plugin is not None:
            return self.current()
        if state.loaded is None:
            self._load_plugins()
        with self._lock:
            # The state is swapped only at the end, so an interrupt or a fork sees no half of it.
            state = self.state
            for name in device_types:
                done = state.loaded or frozenset()
                if name not in done and name in state.devices:
                    state = self._stage(state, "opdock_register_kernels", device_type=name)
                    state = attrs.evolve(state, loaded=done | {name})
            self.state = state
            return state

    def _load_plugins(self) -> None:
        # Imported outside the lock: a thread that is importing a plugin may be waiting for it.
        metadata: Any = self._discover and importlib.import_module("importlib.metadata")
        points = metadata.entry_points(group="opdock") if metadata else ()
        found = sorted(map(self._import, points), key=lambda pair: pair[0].name)
        # A distribution with several entry points has failed if any of them has.
        infos = {info.name: info for info, _ in found}
        infos |= {info.name: info for info, _ in found if info.error}
        disabled = os.environ.get("OPDOCK_DISABLE_ENGINES", "").upper().replace(",", " ").split()
        with self._lock:
            if self.state.loaded is not None:
                return
            self._managers = [(info.name, manager) for info, manager in found]
            state = self._drop_failed(attrs.evolve(self.state, plugins=tuple(infos.values())))
            for hook in ("opdock_register_devices", "opdock_register_ops"):
                state = self._drop_failed(self._stage(state, hook))
            self.state = attrs.evolve(state, disabled=frozenset(disabled), loaded=frozenset())

    def _drop_failed(self, state: Snapshot) -> Snapshot:
        failed = {plugin.name for plugin in state.plugins if plugin.error}
        self._managers = [pair for pair in self._managers if pair[0] not in failed]
        return functools.reduce(Snapshot.without, failed, state)

    def _import(self, point: Any) -> tuple[PluginInfo, pluggy.PluginManager]:
        details = point.dist.metadata if point.dist else {"Name": point.name, "Version": ""}
        info = PluginInfo(details["Name"] or point.name, details["Version"] or "")
        # A manager each, so that each plugin's hooks can be called, and can fail, alone.
        manager = pluggy.PluginManager("opdock")
        manager.add_hookspecs(_Hooks)
        try:
            with self._running(info.name, None, None):
                module = point.load()
            if (wanted := getattr(module, "OPDOCK_API", OPDOCK_API)) != OPDOCK_API:
                raise RegistrationError(
                    f"it states OPDOCK_API = {wanted!r}, but this opdock offers {OPDOCK_API}. "
                    "Upgrade whichever of the two is older."
                )
            manager.register(module, info.name)
            manager.check_pending()
            _check_marked(module, manager)
        except _FAILURES as error:
            if signal_error():
                raise
            info = attrs.evolve(info, error=f"{type(error).__name__}: {error}")
        return info, manager

    def _stage(self, state: Snapshot, hook: str, **arguments: str) -> Snapshot:
        """Call each plugin's hook on a draft, and keep the draft only if the hook returns."""
        for plugin, manager in self._managers:
            try:
                with self._running(plugin, state, arguments.get("device_type")):
                    getattr(manager.hook, hook)(registry=self._registry, **arguments)
                    state = self.current()
            except _FAILURES as error:
                if signal_error():
                    raise
                where = f"{hook}({', '.join(map(repr, arguments.values()))})"
                text = f"{type(error).__name__} in {where}: {error}"
                plugins = tuple(
                    attrs.evolve(info, error=info.error or text) if info.name == plugin else info
                    for info in state.plugins
                )
                state = attrs.evolve(state, plugins=plugins)
        return state

    @contextmanager
    def _running(self, plugin: str, draft: Snapshot | None, device: str | None) -> Iterator[None]:
        self.thread.plugin, self.thread.draft, self.thread.device_type = plugin, draft, device
        try:
            yield
        finally:
            self.thread.plugin = self.thread.draft = self.thread.device_type = None


def _check_marked(module: Any, manager: pluggy.PluginManager) -> None:
    for name in vars(_Hooks):
        hook = getattr(manager.hook, name) if name.startswith("opdock_") else None
        if hook is not None and hasattr(module, name) and not hook.get_hookimpls():
            raise RegistrationError(f"{name} would never be called. Mark it @opdock.hookimpl.")
