"""Show the plugins, devices and engines, and say why one does not work."""

import argparse
import itertools
import platform
import sys
import warnings
from typing import Any

import numpy as np

import opdock
from opdock import registry
from opdock._cli.engines import Engine, engines_by_device
from opdock._cli.printing import print_json, print_table
from opdock._terminal import counted

#: Operators to try an engine on, with the number of their inputs.
_TRIALS = {"Relu": 1, "Add": 2}
_ALLOCATOR = "the allocator"
_TIE_REMEDIES = (
    "Such calls fail until you choose with engine=, registry.prefer_engine or "
    "OPDOCK_DISABLE_ENGINES.",
    "Uninstall one, or set an allocator with a higher priority.",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The exit status is 1 if a plugin failed to load, two tie, or no device is available."
    )


def execute(arguments: argparse.Namespace) -> int:
    report = _examine()
    print_json(report) if arguments.json else _print_report(report)
    return 1 if report["problems"] else 0


def _examine() -> dict[str, Any]:
    plugins, devices, engines = (
        registry.list_plugins(),
        registry.list_devices(),
        engines_by_device(),
    )
    ties = _ties()
    problems = [_failure(plugin.name, plugin.error) for plugin in plugins if plugin.error]
    problems += [
        f"{' and '.join(tie['plugins'])} tie for {tie['what']} on {tie['device']}, at priority "
        f"{tie['priority']}. {_TIE_REMEDIES[tie['what'] == _ALLOCATOR]}"
        for tie in ties
        if tie["certain"]
    ]
    if not any(device.available for device in devices):
        problems.append(
            "No device is available. In a checkout of opdock: pip install ./plugins/cpu"
        )
    return {
        "version": opdock.__version__,
        "python": platform.python_version(),
        "platform": f"{sys.platform} {platform.machine()}",
        "plugins": [{"name": p.name, "version": p.version, "error": p.error} for p in plugins],
        "devices": [
            {
                "name": device.name,
                "plugin": device.plugin,
                "available": device.available,
                "count": device.count,
                "reason": device.reason,
                "operators": len(registry.list_ops(device=device.name)),
                "engines": [
                    {
                        "name": engine.name,
                        "plugins": engine.plugins,
                        "operators": len(engine.ops),
                        "switched_off": engine.switched_off,
                        "trouble": _trouble(device.name, engine) if device.available else None,
                    }
                    for engine in engines[device.name]
                ],
            }
            for device in devices
        ],
        "ties": ties,
        "problems": problems,
    }


def _failure(plugin: str, error: str) -> str:
    if error.startswith(opdock.RegistrationError.__name__) and "already has" in error:
        # Which of the two fails depends on their names, and not on which is in the right.
        return f"{plugin} clashes with another plugin, and failed to load. See its line above."
    return f"{plugin} failed to load. Upgrade it, or remove it: pip uninstall {plugin}"


def _ties() -> list[dict[str, Any]]:
    """Return the pairs of plugins that are both first. `accepts` may still tell two apart."""
    snapshot, found = registry.target(opdock.CPU).snapshot, []
    claims: list[tuple[str, str, Any]] = [(d, op, x) for (d, op), x in snapshot.kernels.items()]
    claims += [(device, _ALLOCATOR, each) for device, each in snapshot.allocators.items()]
    for device, what, rivals in sorted(claims, key=lambda claim: claim[:2]):
        for pair in itertools.combinations(rivals, 2):
            if pair[0].priority != pair[1].priority or pair[0].plugin == pair[1].plugin:
                continue
            if what == _ALLOCATOR or _overlap(snapshot, *pair):
                higher = [x for x in rivals if x.priority > pair[0].priority]
                chosen = any(snapshot.setting("prefer", device, op) for op in (what, None))
                is_open = any(getattr(x, "accepts", None) for x in pair)
                tie = {"device": device, "what": what, "plugins": sorted(x.plugin for x in pair)}
                is_certain = not (higher or is_open or (chosen and what != _ALLOCATOR))
                found.append({**tie, "priority": pair[0].priority, "certain": is_certain})
    return found


def _overlap(snapshot: Any, a: opdock.Kernel, b: opdock.Kernel) -> bool:
    shares_dtype = a.dtypes is None or b.dtypes is None or bool(a.dtypes & b.dtypes)
    engines = {name for k in (a, b) for name in (k.engine, f"{k.device_type.upper()}:{k.engine}")}
    shares_form = bool({*snapshot.served_by(a)} & {*snapshot.served_by(b)})
    return shares_dtype and shares_form and engines.isdisjoint(snapshot.disabled)


def _trouble(device: str, engine: Engine) -> str | None:
    """Give an engine one call, large enough to use its threads, and say what went wrong."""
    op = next((op for op in _TRIALS if op in engine.ops), None)
    if op is None or engine.switched_off:
        return None
    inputs = [np.ones(1 << 20, np.float32)] * _TRIALS[op]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            opdock.to_numpy(
                opdock.Functional[op](*inputs, device_option=device, engine=engine.name)
            )
        except opdock.OpdockError as error:
            refusals = error.refusals if isinstance(error, opdock.NoKernelError) else {}
            return refusals.get(engine.name) or f"fails: {str(error).splitlines()[0]}"
    return str(caught[0].message) if caught else None


def _print_report(report: dict[str, Any]) -> None:
    print(f"opdock {report['version']}, Python {report['python']}, {report['platform']}")
    plugins = [
        [plugin["name"], plugin["version"], f"FAILED: {e}" if (e := plugin["error"]) else "ok"]
        for plugin in report["plugins"]
    ]
    devices = [[d["name"], d["plugin"], _device_state(d)] for d in report["devices"]]
    engines = [
        [device["name"], engine["name"], ", ".join(engine["plugins"]), _engine_state(engine)]
        for device in report["devices"]
        for engine in device["engines"]
    ]
    for title, rows in (("Plugins", plugins), ("Devices", devices), ("Engines", engines)):
        print(f"\n{title}")
        print_table(rows or [["none"]], "  ")
    possible = [
        [tie["device"], tie["what"], " and ".join(tie["plugins"]), f"at priority {tie['priority']}"]
        for tie in report["ties"]
        if not tie["certain"]
    ]
    if possible:
        print("\nTies, for any call that both accept and nothing else takes")
        print_table(possible, "  ")
    print("", *(report["problems"] or ["opdock is ready."]), sep="\n")


def _device_state(device: dict[str, Any]) -> str:
    if not device["available"]:
        return f"unavailable: {device['reason']}"
    return f"{device['count']} available, {counted(device['operators'], 'operator')}"


def _engine_state(engine: dict[str, Any]) -> str:
    if engine["switched_off"]:
        return "switched off by OPDOCK_DISABLE_ENGINES"
    count = counted(engine["operators"], "operator")
    return f"{count}; on a trial call: {engine['trouble']}" if engine["trouble"] else count
