"""Run an ONNX model on arrays from files, and summarise or save its outputs."""

import argparse
import collections
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

import opdock
from opdock._cli import options
from opdock._cli.input_options import read_inputs
from opdock._cli.printing import print_json, print_table
from opdock._files.destinations import check_destination
from opdock._files.writing import as_plain_arrays, write_npy, write_npz
from opdock._simulating import device_type_of, simulating
from opdock._terminal import counted, printable
from opdock_graph.files import whole_file
from opdock_graph.inspecting import model_files, outline_of

_VALUES_SHOWN = 6


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an ONNX file")
    options.add_inputs(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help="save the outputs as .npz, or the only one as .npy; with --each, in this folder",
    )
    parser.add_argument("--each", metavar="FOLDER", help="run every input file in it, or resume")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="with --each, run on a Dask cluster")
    options.add_placement(parser)
    parser.set_defaults(device=None)
    options.add_simulation(parser)
    options.add_threads(parser)
    parser.add_argument("--profile", action="store_true", help="run again, and time each step")
    parser.add_argument("--trace", metavar="FILE", help="save that profile as a Chrome trace")


def execute(arguments: argparse.Namespace) -> int:
    card = arguments.simulate
    usual = opdock.CPU if card is None else device_type_of(card)
    arguments.device = usual if arguments.device is None else arguments.device
    if card is not None and opdock.DeviceOption.parse(arguments.device).device_type != usual:
        raise opdock.ArgumentError(f"--simulate {card} plays {usual}. Leave --device out.")
    if card is not None and arguments.scheduler is not None:
        raise opdock.ArgumentError(
            "A cluster's workers cannot be simulated. Leave --scheduler out."
        )
    with simulating(card):
        return _run(arguments)


def _run(arguments: argparse.Namespace) -> int:
    if arguments.each is not None:
        from opdock._cli import each

        return each.execute(arguments)
    if arguments.scheduler is not None:
        raise opdock.ArgumentError("A cluster runs a folder of inputs. Add --each FOLDER -o OUT.")
    session = options.open_session(arguments.model, arguments)
    graph = outline_of(session)
    feeds, paths = read_inputs(arguments.input, graph)
    sources: list[str | Path] = [*model_files(session), *paths]
    if arguments.output is not None:
        check_destination(arguments.output, sources, example="outputs.npz")
        if arguments.output.lower().endswith(".pb"):
            raise opdock.ArgumentError("Outputs are saved as .npz or .npy. Name such a file.")
    if arguments.trace is not None:
        check_destination(arguments.trace, sources, example="trace.json")
        if os.path.realpath(arguments.trace) == os.path.realpath(arguments.output or os.curdir):
            raise opdock.ArgumentError("The trace and the outputs need a file each.")
    names = [value.name for value in graph.outputs]
    outputs = as_plain_arrays(dict(zip(names, session.run(None, feeds), strict=True)))
    if arguments.output is not None:
        _save(arguments.output, outputs)
    steps = collections.Counter((str(step.device), step.engine) for step in session.placement())
    report: dict[str, Any] = {
        "outputs": [_summary(name, array) for name, array in outputs.items()],
        "placement": [{"device": d, "engine": e, "steps": n} for (d, e), n in steps.most_common()],
        "saved": arguments.output,
        **options.simulation_note(arguments),
    }
    profile = None
    if arguments.profile or arguments.trace is not None:
        profile = session.profile(feeds, warm_up=False)
        if arguments.trace is not None:
            profile.save_trace(arguments.trace)
        report |= {"profile": _times(profile), "trace": arguments.trace}
    print_json(report) if arguments.json else _print_report(report, profile)
    return 0


def _save(path: str, arrays: dict[str, Any]) -> None:
    single = path.lower().endswith(".npy")
    if single and len(arrays) != 1:
        raise opdock.ArgumentError(
            f"A .npy file holds one array, but there are {len(arrays)}. Use .npz."
        )
    with whole_file(path) as file:
        write_npy(file, *arrays.values()) if single else write_npz(file, arrays)


def _times(profile: Any) -> dict[str, Any]:
    steps = [
        {
            "node": time.node,
            "ops": time.step.ops,
            "device": str(time.step.device),
            "engine": time.step.engine,
            "plugin": time.step.plugin,
            "calls": time.calls,
            "seconds": time.seconds,
        }
        for time in profile.steps
    ]
    parts = {name: getattr(profile, name) for name in ("seconds", "copies", "shapes", "overhead")}
    return {**parts, "steps": steps}


def _summary(name: str, array: Any) -> dict[str, Any]:
    is_text = array.dtype.kind in "OU"
    head = array.flat[:_VALUES_SHOWN]
    summary = {
        "name": name,
        "dtype": "string" if is_text else array.dtype.name,
        "shape": list(array.shape),
        "first": [_for_json(item) for item in head.tolist()],
    }
    if is_text or array.dtype.kind == "c":
        return summary
    # The arithmetic of ml_dtypes is partial, and float32 holds all of their values.
    numbers = array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
    finite = numbers[np.isfinite(numbers)]
    if finite.size:
        summary["min"], summary["max"] = finite.min().item(), finite.max().item()
        with np.errstate(all="ignore"):
            summary["mean"] = _for_json(finite.mean(dtype=np.float64).item())
    summary["nan"] = int(np.isnan(numbers).sum())
    summary["infinite"] = numbers.size - finite.size - summary["nan"]
    return summary


def _for_json(item: Any) -> Any:
    """JSON has no NaN, infinity or complex number."""
    unfit = isinstance(item, complex) or (isinstance(item, float) and not math.isfinite(item))
    return str(item) if unfit else item


def _print_report(report: dict[str, Any], profile: object) -> None:
    rows = []
    for output in report["outputs"]:
        kind = f"{output['dtype']}[{','.join(map(str, output['shape']))}]"
        rows.append([output["name"], kind, _contents(output)])
    print_table(rows)
    places = [
        f"{counted(place['steps'], 'step')} on {place['device']} {place['engine'] or ''}".strip()
        for place in report["placement"]
    ]
    print(f"Ran {', '.join(places) or 'no steps'}.")
    options.print_simulation_note(report)
    if report["saved"] is not None:
        print(f"Saved to {printable(report['saved'])}.")
    if profile is not None:
        print(f"\n{profile}")
    if report.get("trace") is not None:
        print(f"Saved the trace to {printable(report['trace'])}.")


def _contents(output: dict[str, Any]) -> str:
    def spell(item: Any) -> str:
        if output["dtype"] == "string":
            return repr(item)
        return f"{item:.4g}" if isinstance(item, float) else str(item)

    values = [spell(item) for item in output["first"]]
    if math.prod(output["shape"]) <= len(values):
        return " ".join(values) or "empty"
    facts = [f"{key} {spell(output[key])}" for key in ("min", "mean", "max") if key in output]
    facts += [f"{output[key]} {key}" for key in ("nan", "infinite") if output.get(key)]
    return "\n".join(filter(None, [", ".join(facts), " ".join([*values, "..."])]))
