"""Show the plugins, devices and engines, and say why one does not work."""

import argparse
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


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if a plugin failed to load, or no device is available."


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
    problems = [
        f"{plugin.name} failed to load. Upgrade it, or remove it: pip uninstall {plugin.name}"
        for plugin in plugins
        if plugin.error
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
        "problems": problems,
    }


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
