"""Compile a model ahead of time, and keep its plan in the cache."""

import argparse
import time

import opdock
from opdock._cli import options
from opdock._cli.input_options import read_inputs
from opdock._cli.made_up_inputs import blaming, make_up
from opdock._cli.printing import print_json, print_table
from opdock._terminal import printable, progress_line
from opdock_graph import caching
from opdock_graph.inspecting import describe, outline_of, plan_afresh, why_unstored


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an ONNX file")
    options.add_inputs(parser)
    options.add_sizes(parser)
    parser.add_argument("--engine", help="as the model will be run with")
    options.add_threads(parser)


def execute(arguments: argparse.Namespace) -> int:
    start = time.perf_counter()
    with progress_line() as line, caching.following(line.count):
        line.show("Planning")
        session = opdock.Session(
            arguments.model, threads=arguments.threads, engine=arguments.engine
        )
        _check_stored(session)
        plan_afresh(session)
        graph = outline_of(session)
        given, _ = read_inputs(arguments.input, graph)
        if overridden := given.keys() - {value.name for value in graph.inputs}:
            raise opdock.ArgumentError(
                f"{min(overridden)!r} is no input that a run must have. Leave it out."
            )
        made_up, assumed = make_up(graph.inputs, given, arguments.dim)
        feeds = given | made_up
        with blaming(bool(made_up)):
            session.run(None, feeds)
    _check_stored(session)
    inputs = {name: describe(opdock.Value(name, x.dtype, x.shape)) for name, x in feeds.items()}
    folder, seconds = str(caching.root()), time.perf_counter() - start
    if arguments.json:
        print_json(
            {"inputs": inputs, "sizes_taken_as_1": assumed, "folder": folder, "seconds": seconds}
        )
        return 0
    print_table([*inputs.items()])
    if assumed:
        print(
            printable(
                f"Taken as 1: {', '.join(assumed)}. Set those that will be larger with --dim."
            )
        )
    print(f"The plan for such inputs is in {printable(folder)}, after {seconds:.1f} s.")
    return 0


def _check_stored(session: opdock.Session) -> None:
    if reason := why_unstored(session):
        raise opdock.ArgumentError(f"The plan cannot be stored: {reason}.")
