"""`opdock run --each`."""

import argparse
import logging
from typing import Any

from opdock import ArgumentError
from opdock._batch.job import Job
from opdock._cli import options
from opdock._cli.input_options import read_inputs
from opdock._cli.printing import print_json
from opdock._terminal import counted, printable, tell


def execute(arguments: argparse.Namespace) -> int:
    if arguments.output is None:
        raise ArgumentError("--each needs a folder for the results. Add -o OUT.")
    if arguments.profile or arguments.trace is not None:
        raise ArgumentError("A profile is of one run. Give one input with -i instead of --each.")
    job = Job(
        arguments.model,
        arguments.each,
        arguments.output,
        on_failure=lambda name, reason: tell(f"{printable(name)}: {reason}"),
        device_option=arguments.device,
        threads=arguments.threads,
        engine=arguments.engine,
        fallback=arguments.fallback,
    )
    shared, _ = read_inputs(arguments.input, job.graph)
    if arguments.scheduler is not None and not arguments.traceback:
        # Dask logs tracebacks of what it then raises, and of its tries to connect again.
        logging.disable()
    try:
        report = job.run(shared, arguments.scheduler, progress=True)
    except KeyboardInterrupt:
        saved = counted(job.report.done, "new result")
        raise KeyboardInterrupt(f"Saved {saved}. Run the same command to resume.") from None
    finally:
        logging.disable(logging.NOTSET)
    facts = {
        "done": report.done,
        "skipped": report.skipped,
        "ignored": report.ignored,
        "failed": [{"input": name, "error": reason} for name, reason in report.failed.items()],
        "saved": arguments.output,
        **(options.simulation_note(arguments) if arguments.simulate else {"simulated": None}),
    }
    print_json(facts) if arguments.json else _print_report(facts)
    return 1 if report.failed else 0


def _print_report(facts: dict[str, Any]) -> None:
    counts = {
        "done": facts["done"],
        "done before": facts["skipped"],
        "failed": len(facts["failed"]),
    }
    parts = ", ".join(f"{count} {fate}" for fate, count in counts.items() if count)
    print(f"{counted(sum(counts.values()), 'input')}: {parts}.")
    options.print_simulation_note(facts)
    if facts["ignored"]:
        print(f"Left out {counted(facts['ignored'], 'file')}: not .npy, .npz or .pb.")
    if facts["done"] or facts["skipped"]:
        print(f"The results are in {printable(facts['saved'])}.")
