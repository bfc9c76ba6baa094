"""Check that a plugin's GPU kernels compile for one architecture, with no card."""

from collections.abc import Collection
from typing import Any

from opdock._terminal import counted
from opdock.testing._judging import Skipped, Subject, accepted, placed
from opdock.testing._kernels import Bench, Record, trials
from opdock.testing._references import with_kernels
from opdock.testing._report import FAILED, PASSED, UNEXERCISED, Result
from opdock_core import DeviceOption, Kernel, OpdockError
from opdock_core.planning import Operation, Target


def check_compiling(
    bench: Bench, plugin: str, ops: Collection[str] | None, found: Any
) -> list[Result]:
    """`found` is what the simulator notes of the compiler's work."""
    return [
        _check(bench, kernel, found)
        for (device_type, op), each in sorted(bench.host.snapshot.kernels.items())
        for kernel in each
        if (device_type, kernel.plugin) == (found.device_type, plugin)
        if (ops is None or op in ops) and not hasattr(kernel.function, "is_bid")
    ]


def _check(bench: Bench, kernel: Kernel, found: Any) -> Result:
    """A source is known only once a call has reached its launch."""
    snapshot, record = bench.host.snapshot, Record()
    title = f"{kernel.op} on {kernel.device_type} ({kernel.engine})"
    device = Target(snapshot, DeviceOption(kernel.device_type), kernel.engine)
    subject = Subject(with_kernels(device, kernel.op, (kernel,)), kernel, [])
    found.launched, found.errors = set(), []
    for trial in (x for s in snapshot.served_by(kernel) for x in trials(bench, subject, s, record)):
        try:
            call = accepted(subject, trial)
            operation = Operation(subject.target, call.schema, call.attributes, call.wanted)
            operation(placed(subject.target, trial)[0])
            record.worked.append(trial)
        except (Skipped, OpdockError):
            if found.errors:
                spelled = trial.spelled(device.device, kernel.engine, is_newest=True)
                return Result("kernel", title, FAILED, found.errors[0], "compilation", spelled)
        if len(record.worked) == bench.max_calls:
            break
    if not record.worked:
        detail = "no call was found for it\nGive it one in the hook opdock_samples."
        return Result("kernel", title, UNEXERCISED, detail)
    made = f"{found.compiler} compiled {counted(len(found.launched), 'kernel')}"
    outcome = made if found.launched else "it has no kernel of its own to compile"
    return Result("kernel", title, PASSED, f"{outcome}, in {counted(len(record.worked), 'call')}")
