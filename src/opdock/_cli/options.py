"""The options that several commands share."""

import argparse
from typing import Any

import opdock


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy or .pb file for the input NAME, or a .npz of named inputs; may be repeated",
    )


def add_sizes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dim",
        action="append",
        default=[],
        metavar="NAME=N",
        help="a size of the inputs that are made up, by default 1; may be repeated",
    )


def add_placement(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default=opdock.CPU, help="such as cpu (the default) or cuda:1")
    parser.add_argument("--engine", help="the engines to try, in order, such as JIT,DEFAULT")
    parser.add_argument(
        "--fallback", action="store_true", help="run on the CPU what the device cannot"
    )


def add_simulation(parser: Any) -> None:
    parser.add_argument(
        "--simulate",
        metavar="CARD",
        help="use a simulated GPU: cuda, hip, or an architecture such as sm_80 or gfx1100",
    )


def simulation_note(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keys by which a report says that its device is simulated."""
    if opdock.DeviceOption.parse(arguments.device).device_type == opdock.CPU:
        return {"simulated": None}
    target = opdock.registry.target(arguments.device)
    return {"simulated": getattr(target.driver, "simulated", None)}


def print_simulation_note(report: dict[str, Any]) -> None:
    if report["simulated"]:
        print(f"The card was a simulated {report['simulated']}: no GPU ran this.")


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="the most that an engine may use")


def open_session(model: opdock.Graph | str, arguments: argparse.Namespace) -> opdock.Session:
    return opdock.Session(
        model,
        arguments.device,
        threads=arguments.threads,
        engine=arguments.engine,
        fallback=arguments.fallback,
    )
