"""Find something other than a kernel that computes the same call."""

import functools
import inspect
from typing import Any

import attrs

from opdock.testing._guessing import is_standard
from opdock.testing._trial import Trial
from opdock_core import CPU, ArgumentError, DeviceOption, Kernel, NoKernelError
from opdock_core.planning import Operation, Target, decide
from opdock_kernel.classes import frozen


@frozen
class Answer:
    source: str
    outputs: list[Any]
    #: False for a standard operator's body, which computes some calls that ONNX forbids.
    proves_valid: bool


def plainest(host: Target) -> Target:
    """Return the CPU with its priorities reversed, and with no engine preferred."""
    kernels = {
        key: tuple(attrs.evolve(kernel, priority=-kernel.priority) for kernel in each)
        for key, each in host.snapshot.kernels.items()
        if key[0] == CPU
    }
    settings = {key: each for key, each in host.snapshot.settings.items() if key[0] != "prefer"}
    snapshot = attrs.evolve(host.snapshot, kernels=kernels, settings=settings)
    return Target(snapshot, DeviceOption(CPU))


def with_kernels(target: Target, op: str, kernels: tuple[Kernel, ...]) -> Target:
    """Return the target with only these kernels for one operator."""
    table = {**target.snapshot.kernels, (target.device.device_type, op): kernels}
    return attrs.evolve(target, snapshot=attrs.evolve(target.snapshot, kernels=table))


def references_of(kernel: Kernel, plain: Target) -> list[Target]:
    """Return the places to ask, in order. None of them can run the kernel's own code."""
    others = tuple(
        other
        for other in plain.snapshot.kernels.get((CPU, kernel.op), ())
        if _code(other) != _code(kernel)
        # What outranks a CPU kernel is an optimisation of it, and no judge of it.
        and (kernel.device_type != CPU or -other.priority <= max(kernel.priority, 0))
    )
    # A third party's body is its definition.
    body_first = not is_standard(plain.snapshot.versions(kernel.op)[-1])
    return [with_kernels(plain, kernel.op, each) for each in [()] * body_first + [others]]


def _code(kernel: Kernel) -> tuple[int, ...]:
    function = kernel.function
    if isinstance(function, functools.partial):
        inspect.signature(function)  # One of opdock-array's finds its function only then.
        return tuple(map(id, (function.func, *function.args, *function.keywords.values())))
    return (id(function),)


def ask(references: list[Target], trial: Trial) -> Answer | None:
    """Return None if nothing can compute the call. An `OpdockError` means that it is not valid."""
    for target in references:
        call = trial.call(target.device)
        inputs = [fresh(x) for x in trial.schema.pad_inputs(trial.inputs)]
        try:
            decision = decide(target, call)
        except ArgumentError:
            continue  # It is an old form that the newest cannot stand in for.
        try:
            outputs = Operation(target, call.schema, call.attributes, call.wanted)(inputs)
        except NoKernelError:
            continue
        if decision.kernel is not None:
            source = f"the CPU's {decision.kernel.engine} kernel"
        else:
            source = "its newest form" if decision.adapts else "its body"
        proves_valid = decision.kernel is not None or not is_standard(trial.schema)
        return Answer(source, fresh(list(outputs)), proves_valid)
    return None


def fresh(value: Any) -> Any:
    """Copy a value that is on the host."""
    if isinstance(value, list):
        return [fresh(item) for item in value]
    return None if value is None else value.copy()
