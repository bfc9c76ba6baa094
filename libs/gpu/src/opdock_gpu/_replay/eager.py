"""The least that repeats an eager call on a card, once it is checked and dispatched."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from opdock_core.planning import KernelRun, Operation, kernel_error
from opdock_gpu._cupy import cupy
from opdock_gpu._replay.tape import INPUT_ALIGNMENT, Tape, is_recordable, record


def shortcut(
    operation: Operation,
    inputs: Sequence[Any],
    given: Sequence[Any],
    result: Any,
    package: Callable[[Sequence[Any]], Any],
) -> Callable[..., Any] | None:
    """What is returned gives None for a call that must take the long way."""
    target, absent = operation.target, inputs[len(given) :]
    is_as_given = all(x is y for x, y in zip(inputs, given, strict=False))
    if not is_as_given or any(x is not None for x in absent):
        return None
    if not all(type(x) is cupy.ndarray for x in (*given, result)):
        return None
    run = operation.runner(inputs)
    if not isinstance(run, KernelRun):
        return None
    if not is_recordable(target, run.kernel.plugin, run.kernel.engine, [run.kernel.op]):
        return None
    card, current_card = target.device.device_id, cupy.cuda.get_device_id
    thread = threading.local()
    tape: Tape | None = None
    is_recorded = False

    def repeat(*arrays: Any) -> Any:
        nonlocal tape, is_recorded
        addresses = []
        for x in arrays:
            addresses.append(address := (data := x.data).ptr)
            if data.device_id != card or address % INPUT_ALIGNMENT or not x.flags.c_contiguous:
                return None
        if tape and current_card() == card:
            if not hasattr(thread, "has_context"):
                cupy.cuda.runtime.setDevice(card)
                thread.has_context = True
            try:
                return tape.play(addresses)[0]
            except RuntimeError as error:
                raise kernel_error(run.culprit(), error) from error
        if is_recorded:
            return None
        results, made = record(target, lambda own: run([*own, *absent], None), arrays)
        if made and len(made.reads) == len(arrays) and len(results) == 1:
            tape = made
        is_recorded = True
        return package(target.detach(results, arrays))

    return repeat
