"""List operators by device and engine, or describe one."""

import argparse
from typing import Any

from opdock import CPU, ArgumentError, DeviceOption, registry
from opdock._cli.engines import Engine, engines_by_device
from opdock._cli.printing import print_json, print_table
from opdock._terminal import counted

#: In place of an engine, for an operator that runs as the operators that it is made of.
_BODY = "(body)"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="an operator, to show its signature and kernels")
    parser.add_argument("--device", help="only what this type of device can run")
    parser.add_argument("--engine", help="only what this engine has a kernel for")
    parser.add_argument("--domain", help="only this domain, such as ai.onnx or com.microsoft")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.name is not None:
        registry.schema(arguments.name)
    names = registry.list_ops(
        device=arguments.device, engine=arguments.engine, domain=arguments.domain
    )
    engines = engines_by_device()
    if arguments.device is not None:
        device = DeviceOption.parse(arguments.device).device_type
        engines = {device: engines[device]}
    if not names:
        _check_filters(arguments, engines)
    if arguments.name is None:
        listing = _listing(names, engines)
        print_json(listing) if arguments.json else _print_listing(listing, list(engines))
    else:
        description = _description(arguments.name, engines)
        print_json(description) if arguments.json else _print_description(description)
    return 0


def _check_filters(arguments: argparse.Namespace, engines: dict[str, list[Engine]]) -> None:
    """Raise if a filter names nothing that exists.

    An empty list must not hide a typing mistake.
    """
    if arguments.domain is not None and not registry.list_ops(domain=arguments.domain):
        domains = {name.rpartition(".")[0] or "ai.onnx" for name in registry.list_ops()}
        raise ArgumentError(
            f"There is no domain {arguments.domain!r}. There are {', '.join(sorted(domains))}."
        )
    if arguments.engine is None or registry.list_ops(
        device=arguments.device, engine=arguments.engine
    ):
        return
    known = sorted({engine.name for each in engines.values() for engine in each})
    if arguments.engine.upper() in known:
        raise ArgumentError(f"{arguments.engine} is switched off by OPDOCK_DISABLE_ENGINES.")
    raise ArgumentError(
        f"There is no engine {arguments.engine!r} here. There are {', '.join(known) or 'none'}."
    )


def _listing(names: list[str], engines: dict[str, list[Engine]]) -> list[dict[str, Any]]:
    runnable = {device: set(registry.list_ops(device=device)) for device in engines}
    return [
        {
            "name": name,
            "devices": {
                device: [engine.name for engine in each if name in engine.ops]
                for device, each in engines.items()
                if name in runnable[device]
            },
        }
        for name in names
    ]


def _print_listing(listing: list[dict[str, Any]], devices: list[str]) -> None:
    def cell(engines: list[str] | None) -> str:
        return "-" if engines is None else ", ".join(engines) or _BODY

    rows = [[op["name"], *(cell(op["devices"].get(d)) for d in devices)] for op in listing]
    print_table([["operator", *devices], *rows])
    print(counted(len(listing), "operator"))


def _description(name: str, engines: dict[str, list[Engine]]) -> dict[str, Any]:
    schema = registry.schema(name)
    off = {(d, e.name) for d, each in engines.items() for e in each if e.switched_off}
    (listed,) = _listing([name], engines)
    return {
        **listed,
        "signature": str(schema),
        "doc": schema.doc,
        "version": schema.version,
        "older_versions": _older_versions(name, schema.version),
        "side_effects": schema.side_effects,
        "plugin": schema.plugin,
        "dtypes": [
            {
                "of": [p.name for p in (*schema.inputs, *schema.outputs) if p.type == variable],
                "allowed": sorted(allowed),
            }
            for variable, allowed in schema.types.items()
        ],
        "kernels": [
            {
                "device": kernel.device_type,
                "engine": kernel.engine,
                "priority": kernel.priority,
                "plugin": kernel.plugin,
                "switched_off": (kernel.device_type, kernel.engine) in off,
            }
            for kernel in registry.kernels(name)
            if kernel.device_type in engines
        ],
    }


def _older_versions(name: str, newest: int) -> list[int]:
    versions = registry.target(CPU).snapshot.versions(name)
    return [schema.version for schema in versions if schema.version < newest]


def _print_description(op: dict[str, Any]) -> None:
    print(op["signature"])
    print("\n" + f"{op['doc']}\nVersion {op['version']}, from {op['plugin']}.".strip())
    if op["older_versions"]:
        print(f"Older versions: {', '.join(map(str, op['older_versions']))}.")
    if op["side_effects"]:
        print("It has side effects, so a model neither folds it nor drops it.")
    if op["dtypes"]:
        print("\nDtypes")
        print_table([[", ".join(t["of"]), ", ".join(t["allowed"])] for t in op["dtypes"]], "  ")
    rows = [
        [
            kernel["device"],
            kernel["engine"],
            "switched off" if kernel["switched_off"] else f"priority {kernel['priority']}",
            kernel["plugin"],
        ]
        for kernel in op["kernels"]
    ]
    rows += [[device, _BODY, "", ""] for device, engines in op["devices"].items() if not engines]
    print("\nRuns on")
    print_table(rows or [["nothing: no plugin has a kernel for it here"]], "  ")
