"""Run one call on one kernel or body, and hold it to the contract."""

import contextlib
import functools
import gc
from typing import Any

import attrs
import numpy as np

from opdock.testing._comparing import (
    Agreement,
    arrays_in,
    close,
    compare,
    identical,
    is_inexact,
    tolerance_of,
    widened,
)
from opdock.testing._plain_python import Launches, beside_python
from opdock.testing._references import Answer, ask, fresh
from opdock.testing._report import Fault
from opdock.testing._trial import LAYOUTS, Trial
from opdock_core import Call, Kernel, KernelError, OpdockError, Spec, as_dtype
from opdock_core.planning import Operation, Target, decide, stats_of
from opdock_graph.suite import stated_outputs
from opdock_kernel.classes import frozen

_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomUniform")
_LEAK_ROUNDS = 4


class Skipped(Exception):
    """The call is not one that this kernel must serve."""


class Raised(Skipped):
    """The kernel raised, and nothing can tell whether the call was valid."""


@frozen
class Subject:
    """A kernel, or with none a body, on a target where nothing else can serve its operator."""

    target: Target
    kernel: Kernel | None
    references: list[Target]
    launches: Launches = attrs.Factory(Launches)


def judge(subject: Subject, trial: Trial) -> str | None:
    """Return what the values agreed with, if anything. Raise `Fault` or `Skipped` otherwise."""
    target, schema = subject.target, trial.schema
    call = accepted(subject, trial)
    try:
        stated = stated_outputs(target, call, schema.pad_inputs(trial.inputs))
        answer = ask(subject.references, trial)
    except Exception as error:
        if trial.promised:
            raise Fault("sample", f"the operator refuses this sample: {_brief(error)}") from None
        raise Skipped(_brief(error)) from None
    operation = Operation(target, schema, call.attributes, call.wanted)
    inputs, bases = placed(target, trial)
    differences: list[Fault] = []
    try:
        with contextlib.ExitStack() as stack:
            # Python's `math` computes in float64, so it overflows later than a kernel's does.
            if subject.kernel is not None and not trial.extreme:
                differences = stack.enter_context(beside_python(target, subject.launches))
            results = list(operation(inputs))
        outputs = _fetched(target, results)
    except Exception as error:
        # There is no cause where a kernel returned, but broke its contract.
        if type(error) is KernelError and error.__cause__ is None:
            detail = f"returned {error.returned}." if error.returned else str(error)
            raise Fault(error.fault, detail) from None
        if not (trial.promised or (answer is not None and answer.proves_valid)):
            raise Raised(_brief(error)) from None
        raise Fault("error", f"raised {_brief(error)}") from None

    if differences:
        raise differences[0]
    for position, (base, original) in enumerate(bases):
        name = schema.input(position).name
        _expect("wrote to an input: {}", "written input", name, _fetched(target, base), original)
    names = [schema.output(i).name for i in range(len(outputs))]
    for name, output, spec in zip(names, outputs, stated, strict=False):
        _check_rule(name, output, spec)
    agree = _agreement(trial, outputs)
    if answer is not None:
        _check_answer(names, outputs, answer, agree)
    _check_second_run(operation, trial, names, results, outputs, agree)
    return answer.source if answer is not None and agree is not None else None


def accepted(subject: Subject, trial: Trial) -> Call:
    try:
        call = trial.call(subject.target.device)
        decision = decide(subject.target, call)
    except KernelError as error:
        raise Fault("error", str(error)) from None
    except OpdockError as error:
        raise Skipped(_brief(error)) from None
    if decision.kernel is not subject.kernel:
        raise Skipped(f"it {'; '.join(decision.error().refusals.values()) or 'has no kernel'}")
    return call


def _has_nan(trial: Trial) -> bool:
    return any(np.isnan(widened(x)).any() for x in arrays_in(trial.inputs) if is_inexact(x.dtype))


def _brief(error: BaseException) -> str:
    while isinstance(error, KernelError) and error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"


def _check_rule(name: str, output: Any, stated: Spec) -> None:
    if not isinstance(output, np.ndarray):
        return
    dtype, shape = stated.dtype, stated.shape
    if dtype is not None and dtype != as_dtype(output.dtype):
        raise Fault("dtype", f"{name} is {output.dtype}, but the shape rule says {dtype}")
    if shape is not None and (
        len(shape) != output.ndim
        or any(size not in (None, n) for size, n in zip(shape, output.shape, strict=True))
    ):
        raise Fault("shape", f"{name} has the shape {output.shape}, but the rule says {shape}")


def placed(target: Target, trial: Trial) -> tuple[list[Any], list[tuple[Any, Any]]]:
    """Return the inputs on the device, and for each the memory behind it with its content."""
    inputs, bases = [], []
    try:
        for position, x in enumerate(trial.inputs):
            layout = trial.layout if trial.is_strided(position) else None
            content = x if layout is None else LAYOUTS[layout][0](x)
            base = target.place(fresh(content), host=trial.schema.input(position).host)
            inputs.append(base if layout is None else LAYOUTS[layout][1](base))
            bases.append((base, content))
    except Exception as error:
        raise Skipped(f"the device has no such array: {_brief(error)}") from None
    return trial.schema.pad_inputs(inputs), bases


def _fetched(target: Target, value: Any) -> Any:
    return fresh(target.place(value, host=True))


def _expect(
    message: str, fault: str, name: str, actual: Any, expected: Any, agree: Agreement = identical
) -> None:
    try:
        compare(name, actual, expected, agree)
    except Fault as difference:
        raise Fault(fault, message.format(difference.detail)) from None


def is_random(trial: Trial) -> bool:
    name = trial.schema.name
    trains = name == "Dropout" and len(trial.inputs) > 2 and bool(trial.inputs[2])
    return trial.schema.side_effects or trains or name.removesuffix("Like") in _RANDOM


def _agreement(trial: Trial, outputs: list[Any]) -> Agreement | None:
    """Return None where the values are not fixed."""
    floats = [x for x in arrays_in(trial.inputs) if is_inexact(x.dtype)]
    # ONNX fixes neither the place of a NaN in an order, nor its value as an integer.
    gives_integers = any("int" in y.dtype.name for y in arrays_in(outputs))
    if is_random(trial) or (gives_integers and _has_nan(trial)):
        return None
    agree = functools.partial(close, least=tolerance_of(*floats))

    def agreement(actual: Any, expected: Any) -> Any:
        if trial.extreme and is_inexact(expected.dtype):
            return agree(actual, expected) | ~np.isfinite(widened(expected))
        return agree(actual, expected)

    return agreement


def _check_answer(
    names: list[str], outputs: list[Any], answer: Answer, agree: Agreement | None
) -> None:
    try:
        for name, actual, expected in zip(names, outputs, answer.outputs, strict=True):
            compare(name, actual, expected, agree)
    except Fault as fault:
        raise Fault(fault.name, f"{fault.detail} as from {answer.source}") from None


def _check_second_run(
    operation: Operation,
    trial: Trial,
    names: list[str],
    results: list[Any],
    outputs: list[Any],
    agree: Agreement | None,
) -> None:
    """The second run has inputs of its own, so a result that is a view of an input is allowed."""
    target = operation.target
    try:
        again = list(operation(placed(target, trial)[0]))
        repeated = _fetched(target, again)
    except OpdockError as error:
        raise Fault("error", f"raised {_brief(error)} when the call was repeated") from None
    for x, content in zip(arrays_in(again), arrays_in(repeated), strict=True):
        _overwrite(target, x, content)
    for name, result, before, second in zip(names, results, outputs, repeated, strict=True):
        reused = f"{name} is in memory that the next call reuses. Return new memory: ctx.output."
        _expect(reused, "aliased output", name, _fetched(target, result), before)
        if agree is not None:
            differs = (
                "a second run differs: {}. Write every element, or if it is random, declare "
                "side_effects=True"
            )
            _expect(differs, "value", name, second, before, agree)


def _overwrite(target: Target, x: Any, content: Any) -> None:
    if content.dtype.hasobject or (isinstance(x, np.ndarray) and not x.flags.writeable):
        return
    other = np.asarray(content == np.zeros((), content.dtype)).astype(content.dtype)
    with target.activated():
        if target.driver.contiguous(x) is x and content.size:
            target.driver.copy(other, x)


def check_for_leak(subject: Subject, trial: Trial) -> None:
    """Repeat a working call. A cache that fills once is no leak."""
    target = subject.target
    call = trial.call(target.device)
    operation = Operation(target, call.schema, call.attributes, call.wanted)

    def growth(collect: bool) -> int:
        held = []
        for _ in range(_LEAK_ROUNDS):
            operation(placed(target, trial)[0])
            target.driver.synchronize(target.device.device_id)
            if collect:
                gc.collect()
            held.append(stats_of(target.device).in_use)
        return int(np.diff(held).min())

    if growth(collect=False) > 0 and (kept := growth(collect=True)) > 0:
        raise Fault("leak", f"keeps {kept:,} more bytes of the allocator's after each call")
