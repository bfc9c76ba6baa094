"""Find plugins and call their hooks, so that one's failure cannot hurt another."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import attrs
import pluggy

from opdock_core._errors import RegistrationError
from opdock_core._snapshot import PluginInfo, Snapshot

if TYPE_CHECKING:
    from opdock_core._registry import Registry

OPDOCK_API = 1
hookimpl = pluggy.HookimplMarker("opdock")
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


class _ThreadState(threading.local):
    #: The plugin whose code this thread is running.
    plugin: str | None = None
    #: What that plugin's hook has registered so far, hidden from other threads.
    draft: Snapshot | None = None


class Store:
    """Holds a registry's snapshot, and fills it from the plugins when it is first needed."""

    def __init__(self, registry: "Registry", discover: bool) -> None:
        self.state = Snapshot()
        self.thread = _ThreadState()
        self._registry = registry
        self._discover = discover
        self._lock = threading.RLock()
        self._managers: list[tuple[str, pluggy.PluginManager]] = []
        _STORES.add(self)

    def current(self) -> Snapshot:
        """Return what is registered now, loading nothing."""
        return self.thread.draft or self.state

    def change(self, edit: Callable[[Snapshot], Snapshot]) -> None:
        with self._lock:
            if self.thread.draft is None:
                self.state = edit(self.state)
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
            for name in device_types:
                done = self.state.loaded or frozenset()
                if name not in done and name in self.state.devices:
                    for plugin, manager in self._managers:
                        self._stage(plugin, manager.hook.opdock_register_kernels, device_type=name)
                    self.state = attrs.evolve(self.state, loaded=done | {name})
            return self.state

    def _load_plugins(self) -> None:
        # Imported outside the lock: a thread that is importing a plugin may be waiting for it.
        points = metadata.entry_points(group="opdock") if self._discover else ()
        found = sorted(map(self._import, points), key=lambda pair: pair[0].name)
        with self._lock:
            if self.state.loaded is not None:
                return
            before = self.state
            try:
                self._register(found)
            except BaseException:
                self.state = before
                raise

    def _register(self, found: list[tuple[PluginInfo, pluggy.PluginManager]]) -> None:
        infos = {info.name: info for info, _ in sorted(found, key=lambda p: bool(p[0].error))}
        self.state = attrs.evolve(self.state, plugins=tuple(infos[name] for name in sorted(infos)))
        self._managers = [(info.name, manager) for info, manager in found]
        self._drop_failed()
        for hook in ("opdock_register_devices", "opdock_register_ops"):
            for plugin, manager in self._managers:
                self._stage(plugin, getattr(manager.hook, hook))
            self._drop_failed()
        disabled = os.environ.get("OPDOCK_DISABLE_ENGINES", "").upper().replace(",", " ").split()
        self.state = attrs.evolve(self.state, disabled=frozenset(disabled), loaded=frozenset())

    def _drop_failed(self) -> None:
        failed = {plugin.name for plugin in self.state.plugins if plugin.error}
        self._managers = [pair for pair in self._managers if pair[0] not in failed]
        for name in failed:
            self.state = self.state.without(name)

    def _import(self, point: metadata.EntryPoint) -> tuple[PluginInfo, pluggy.PluginManager]:
        details = point.dist.metadata if point.dist else {"Name": point.name, "Version": ""}
        info = PluginInfo(details["Name"] or point.name, details["Version"] or "")
        # A manager each, so that each plugin's hooks can be called, and can fail, alone.
        manager = pluggy.PluginManager("opdock")
        manager.add_hookspecs(_Hooks)
        try:
            with self._running(info.name, None):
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
            info = attrs.evolve(info, error=f"{type(error).__name__}: {error}")
        return info, manager

    def _stage(self, plugin: str, hook: pluggy.HookCaller, **arguments: str) -> None:
        """Call a hook on a draft, and keep the draft only if the hook returns."""
        try:
            with self._running(plugin, self.state):
                hook(registry=self._registry, **arguments)
                self.state = self.current()
        except _FAILURES as error:
            where = f"{hook.name}({', '.join(map(repr, arguments.values()))})"
            text = f"{type(error).__name__} in {where}: {error}"
            plugins = tuple(
                attrs.evolve(info, error=info.error or text) if info.name == plugin else info
                for info in self.state.plugins
            )
            self.state = attrs.evolve(self.state, plugins=plugins)

    @contextmanager
    def _running(self, plugin: str, draft: Snapshot | None) -> Iterator[None]:
        self.thread.plugin, self.thread.draft = plugin, draft
        try:
            yield
        finally:
            self.thread.plugin = self.thread.draft = None


def _check_marked(module: Any, manager: pluggy.PluginManager) -> None:
    for name in vars(_Hooks):
        hook = getattr(manager.hook, name) if name.startswith("opdock_") else None
        if hook is not None and hasattr(module, name) and not hook.get_hookimpls():
            raise RegistrationError(f"{name} would never be called. Mark it @opdock.hookimpl.")


def _renew_locks() -> None:
    for store in _STORES:
        store._lock = threading.RLock()


_STORES: WeakSet[Store] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
