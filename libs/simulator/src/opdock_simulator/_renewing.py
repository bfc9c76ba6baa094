"""Have a GPU plugin register afresh, since its objects remember what they found at first."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from opdock_core import Allocator, registry

_SINGLE, _SEVERAL = ("devices", "settings"), ("allocators", "wrappers", "kernels")


@contextlib.contextmanager
def renewed(device_type: str, wrap: Callable[[Allocator], Allocator]) -> Iterator[None]:
    """What others register, before the block or in it, stays."""
    store = registry._store
    before = store.loaded(device_type)
    plugin = before.device_type(device_type).plugin
    hooks = dict(store._managers)[plugin].hook
    with store._running(plugin, before.without(plugin), device_type):
        hooks.opdock_register_devices(registry=registry)
        hooks.opdock_register_kernels(registry=registry, device_type=device_type)
        registry.wrap_allocator(device_type, wrap)
        fresh = store.current()
    try:
        store.change(lambda state: _with_entries(state, plugin, fresh))
        yield
    finally:
        store.change(lambda state: _with_entries(state, plugin, before))


def _with_entries(state: Any, plugin: str, source: Any) -> Any:
    """Return the state with a plugin's entries as `source` has them."""
    rest = state.without(plugin)
    tables = {name: dict(getattr(rest, name)) for name in (*_SINGLE, *_SEVERAL)}
    for name in _SINGLE:
        own = {key: x for key, x in getattr(source, name).items() if x.plugin == plugin}
        tables[name] = own | tables[name]
    for name in _SEVERAL:
        for key, items in getattr(source, name).items():
            if mine := [x for x in items if x.plugin == plugin]:
                tables[name][key] = (*mine, *tables[name].get(key, ()))
    return attrs.evolve(rest, **tables)
