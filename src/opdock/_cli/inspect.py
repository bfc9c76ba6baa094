"""Show a model's inputs, outputs and operators, what would run each, and what is missing."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import opdock
from opdock._cli import options
from opdock._cli.drawing import save_svg
from opdock._cli.printing import print_json, print_table, tally
from opdock._files.destinations import check_destination
from opdock._terminal import counted, printable
from opdock_graph.files import files_of
from opdock_graph.inspecting import Survey, describe, survey

_MAX_FUSED = 10
_MAX_KINDS = 6
_LONGEST_METADATA = 70
#: What runs a node: the device, the engine and the plugin, and whether by the node's body.
_Runner = tuple[str, str | None, str | None, bool]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an ONNX file")
    options.add_placement(parser)
    parser.add_argument("--svg", metavar="FILE", help="draw the steps, with Graphviz")
    parser.epilog = "The device is not probed, so its hardware may be absent."


def execute(arguments: argparse.Namespace) -> int:
    graph = opdock.load(arguments.model)
    if arguments.svg is not None:
        check_destination(arguments.svg, files_of(graph), example="model.svg")
    target = opdock.registry.target(arguments.device, opdock.CPU, engines=arguments.engine)
    found = survey(graph, target, fallback=arguments.fallback)
    if arguments.svg is not None:
        save_svg(arguments.svg, graph, found)
    report = {
        "device": str(target.device),
        "inputs": list(map(_value, graph.inputs)),
        "outputs": list(map(_value, graph.outputs)),
        "metadata": dict(graph.metadata),
        "nodes": len(found.nodes),
        "weight_bytes": sum(array.nbytes for array in graph.constants.values()),
        "operators": _operators(found),
        "steps": _steps(found),
        "matches": [_finding(x) for x in found.findings if x.kernel],
        "near_misses": [_finding(x) for x in found.findings if not x.kernel],
        "missing": _missing(found),
        "failed_plugins": {p.name: p.error for p in opdock.registry.list_plugins() if p.error},
        "saved": arguments.svg,
    }
    print_json(report) if arguments.json else _print_report(report, arguments)
    return 0


def _value(value: opdock.Value) -> dict[str, Any]:
    return {"name": value.name, "type": describe(value), "shape": value.shape}


def _finding(finding: Any) -> dict[str, Any]:
    kernel, place = finding.kernel, {"op": finding.op, "nodes": [x.label for x in finding.nodes]}
    if kernel is None:
        return {**place, "reason": finding.reason}
    return {**place, "engine": kernel.engine, "plugin": kernel.plugin}


def _operators(found: Survey) -> list[dict[str, Any]]:
    own = {part.node for each in found.steps for part in each.parts if part.op == part.node.op}
    runners: dict[opdock.Node, dict[_Runner, None]] = defaultdict(dict)
    lacking, matched = set(), {n: x.op for x in found.findings if x.kernel for n in x.nodes}
    for each in found.steps:
        for node in (part.node for part in each.parts if part.node not in matched):
            if (step := each.step) is None:
                lacking.add(node)
            else:
                runners[node][str(step.device), step.engine, step.plugin, node not in own] = None
    by_op: dict[str, list[opdock.Node]] = defaultdict(list)
    for node in found.nodes:
        by_op[node.op].append(node)

    def row(op: str, nodes: list[opdock.Node]) -> dict[str, Any]:
        taken = Counter(runner for node in nodes for runner in runners.get(node, ()))
        keys = "device", "engine", "plugin", "body", "nodes"
        return {
            "op": op,
            "nodes": len(nodes),
            "runs_on": [dict(zip(keys, (*r, n), strict=True)) for r, n in taken.most_common()],
            "missing": sum(node in lacking for node in nodes),
            "matched": dict(Counter(matched[node] for node in nodes if node in matched)),
            "no_step": sum(not (x in runners or x in lacking or x in matched) for x in nodes),
        }

    return [row(op, by_op[op]) for op in sorted(by_op, key=lambda op: (-len(by_op[op]), op))]


def _steps(found: Survey) -> list[dict[str, Any]]:
    return [
        {
            "ops": each.step.ops,
            "nodes": [part.node.label for part in each.parts],
            "device": str(each.step.device),
            "engine": each.step.engine,
            "plugin": each.step.plugin,
        }
        for each in found.steps
        if each.step
    ]


def _missing(found: Survey) -> list[dict[str, Any]]:
    nodes = defaultdict(list)
    for each in found.steps:
        if each.missing:
            nodes[each.parts[0].op, *each.missing].append(each.parts[0].node.label)
    return [
        {
            "op": op,
            "dtype": dtype or None,
            "nodes": len(labels),
            "example": labels[0],
            "reason": why,
        }
        for (op, dtype, why), labels in nodes.items()
    ]


def _print_report(report: dict[str, Any], arguments: argparse.Namespace) -> None:
    size, steps = _size(report["weight_bytes"]), report["steps"]
    print(f"{printable(arguments.model)}: {counted(report['nodes'], 'node')}, {size} of weights")
    sections = {
        "Inputs": [[v["name"], printable(v["type"])] for v in report["inputs"]] or [["none"]],
        "Outputs": [[v["name"], printable(v["type"])] for v in report["outputs"]] or [["none"]],
        "Metadata": [[key, _brief(text)] for key, text in report["metadata"].items()],
        "Operators": [[o["op"], str(o["nodes"]), _fates(o)] for o in report["operators"]],
        "Patterns": _finding_rows(report["matches"], lambda x: f"{x['engine']} ({x['plugin']})"),
        "Near misses": _finding_rows(report["near_misses"], lambda x: printable(x["reason"])),
        "Fused": _fused_rows(steps),
        "Missing": list(map(_missing_row, report["missing"])),
        "Plugins that failed to load": list(map(list, report["failed_plugins"].items())),
    }
    for title, rows in sections.items():
        if rows:
            print(f"\n{title}")
            print_table(rows, "  ")
    print()
    if any(operator["no_step"] for operator in report["operators"]):
        print("A node needs no step if it is constant, arithmetic on shapes, or unused.")
    places = Counter(map(_runner, steps)).most_common()
    print(f"Steps: {', '.join(f'{n} on {place}' for place, n in places) or 'none'}.")
    print(_verdict(report, arguments))
    if report["saved"] is not None:
        print(f"Saved to {printable(report['saved'])}.")


def _size(nbytes: int) -> str:
    unit, scale = ("MB", 1e6) if nbytes >= 1e6 else ("kB", 1e3)
    return f"{nbytes / scale:.1f} {unit}"


def _brief(text: str) -> str:
    return printable(text[:_LONGEST_METADATA]) + "..." * (len(text) > _LONGEST_METADATA)


def _runner(place: dict[str, Any]) -> str:
    if place["engine"] is None:
        return f"{place['device']} (engine chosen at run time)"
    return f"{place['device']} {place['engine']} ({place['plugin']})"


def _fates(operator: dict[str, Any]) -> str:
    fates = [(_runner(r) + " by its body" * r["body"], r["nodes"]) for r in operator["runs_on"]]
    fates += [(f"within {printable(op)}", count) for op, count in operator["matched"].items()]
    fates += [("MISSING", operator["missing"]), ("no step", operator["no_step"])]
    return ", ".join(fate if n == operator["nodes"] else f"{n} {fate}" for fate, n in fates if n)


def _finding_rows(findings: list[dict[str, Any]], say: Callable[[Any], str]) -> list[list[str]]:
    places = defaultdict(list)
    for finding in findings:
        places[finding["op"], say(finding)].append(finding["nodes"][-1])
    rows = [
        [
            op,
            counted(len(ends), "place"),
            f"{text}\n{'such as ' * (len(ends) > 1)}up to {ends[0]!r}",
        ]
        for (op, text), ends in places.items()
    ]
    more = [["", "", f"and {len(rows) - _MAX_FUSED} more; --json lists all"]]
    return rows[:_MAX_FUSED] + more * (len(rows) > _MAX_FUSED)


def _fused_rows(steps: list[dict[str, Any]]) -> list[list[str]]:
    fused = [(number, step) for number, step in enumerate(steps, 1) if len(step["ops"]) > 1]
    fused.sort(key=lambda pair: -len(pair[1]["ops"]))
    rows = []
    for number, step in sorted(fused[:_MAX_FUSED], key=lambda pair: pair[0]):
        kinds = tally(step["ops"])
        ops = ", ".join(kinds[:_MAX_KINDS]) + ", ..." * (len(kinds) > _MAX_KINDS)
        place = f"{step['device']} {step['engine']}"
        rows.append([f"step {number}", place, f"{len(step['ops'])} operators: {ops}"])
    if len(fused) > _MAX_FUSED:
        rows.append(["", "", f"and {len(fused) - _MAX_FUSED} smaller; --json lists all"])
    return rows


def _missing_row(missing: dict[str, Any]) -> list[str]:
    nodes = "1 node," if missing["nodes"] == 1 else f"{missing['nodes']} nodes, such as"
    reason = printable(missing["reason"]).replace("; ", "\n")
    return [missing["op"], missing["dtype"] or "", f"{nodes} {missing['example']!r}\n{reason}"]


def _verdict(report: dict[str, Any], arguments: argparse.Namespace) -> str:
    device = report["device"]
    if not report["missing"]:
        return f"Nothing is missing on {device}{', with fallback' * arguments.fallback}."
    remedies = ["Install a plugin that has what is missing"]
    if arguments.engine and "DEFAULT" not in arguments.engine.upper():
        remedies.append(f"pass --engine {printable(arguments.engine)},DEFAULT")
    if opdock.DeviceOption.parse(device).device_type != opdock.CPU and not arguments.fallback:
        remedies.append("try --fallback")
    return f"The model cannot run on {device}.\n{', or '.join(remedies)}."
