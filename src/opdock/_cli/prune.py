"""Cut an ONNX model at any of its values, and save the part that is still needed."""

import argparse
from typing import Any

import opdock
from opdock._cli.printing import print_json, print_table
from opdock._terminal import counted, printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an ONNX file")
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="where to save the pruned model"
    )
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    parser.add_argument("--outputs", **names, help="the values to return; by default, the model's")
    parser.add_argument("--inputs", **names, help="the values to feed rather than compute")
    parser.add_argument("--strict", action="store_true", help="refuse an input that nothing reads")
    parser.add_argument(
        "--external-data",
        action="store_true",
        default=None,
        help="put the weights in a file beside the model, even if they are under 2 GB",
    )


def execute(arguments: argparse.Namespace) -> int:
    whole = opdock.load(arguments.model)
    part = whole.prune(arguments.outputs, arguments.inputs, strict=arguments.strict)
    part.save(arguments.output, external_data=arguments.external_data)
    report = {
        "inputs": list(map(_summary, part.inputs)),
        "outputs": list(map(_summary, part.outputs)),
        "before": _size(whole),
        "after": _size(part),
        "saved": arguments.output,
    }
    print_json(report) if arguments.json else _print_report(report)
    return 0


def _summary(value: opdock.Value) -> dict[str, Any]:
    dtype = None if value.dtype is None else "string" if value.dtype.hasobject else value.dtype.name
    shape = None if value.shape is None or value.container else list(value.shape)
    return {"name": value.name, "dtype": value.container or dtype, "shape": shape}


def _size(graph: opdock.Graph) -> dict[str, int]:
    weights = sum(array.nbytes for array in graph.constants.values())
    return {"nodes": len(graph.nodes), "weight_bytes": weights}


def _print_report(report: dict[str, Any]) -> None:
    def spelled(value: dict[str, Any]) -> str:
        sizes = ",".join(
            "?" if size is None else printable(str(size)) for size in value["shape"] or ()
        )
        return (value["dtype"] or "?") + ("" if value["shape"] is None else f"[{sizes}]")

    sides = ("input", "output")
    print_table([[side, v["name"], spelled(v)] for side in sides for v in report[f"{side}s"]])
    before, after = report["before"], report["after"]
    print(
        f"Kept {after['nodes']} of {counted(before['nodes'], 'node')}, and "
        f"{after['weight_bytes']:,} of {before['weight_bytes']:,} bytes of weights."
    )
    print(f"Saved to {printable(report['saved'])}.")
