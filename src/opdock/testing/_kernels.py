"""Exercise one kernel or body with every call that can be found for it."""

import itertools
from collections.abc import Iterator

import attrs
import numpy as np

from opdock._terminal import counted
from opdock.testing._comparing import arrays_in
from opdock.testing._guessing import (
    dtypes_to_try,
    first_dtype,
    grown,
    guesses,
    retyped,
    variants,
)
from opdock.testing._judging import (
    Raised,
    Skipped,
    Subject,
    check_for_leak,
    is_random,
    judge,
)
from opdock.testing._plain_python import Launches
from opdock.testing._references import references_of, with_kernels
from opdock.testing._report import FAILED, PASSED, UNCOMPARED, UNEXERCISED, Fault, Result
from opdock.testing._samples import known_trials
from opdock.testing._shrinking import shrink
from opdock.testing._trial import Trial
from opdock_core import DeviceOption, Kernel, Schema
from opdock_core.planning import Target, did_you_mean
from opdock_kernel.classes import frozen


@frozen
class Bench:
    """What the checks of all kernels share."""

    host: Target
    #: The CPU as a reference.
    plain: Target
    samples: dict[str, list[Trial]]
    max_calls: int | None
    #: Kernels written with `opdock.jit` that have run on one device, as `code_of` gives them.
    portable: set[object] = attrs.Factory(set)
    #: Whether calls are tried again at larger sizes, which is slow for a whole back end.
    grows: bool = True


@attrs.define
class Record:
    worked: list[Trial] = attrs.Factory(list)
    #: What each of those agreed with.
    sources: list[str | None] = attrs.Factory(list)
    first_refusal: str | None = None
    raised: int = 0


def check_kernel(bench: Bench, kernel: Kernel) -> Result:
    snapshot = bench.host.snapshot
    title = f"{kernel.op} on {kernel.device_type} ({kernel.engine})"
    if not (schemas := snapshot.served_by(kernel)):
        hint = did_you_mean(kernel.op, snapshot.op_names())
        detail = f"no installed plugin declares its operator{'.' * bool(hint)}{hint}"
        return Result("kernel", title, UNEXERCISED, detail)
    target = Target(snapshot, DeviceOption(kernel.device_type), kernel.engine)
    references = references_of(kernel, bench.plain)
    subject = Subject(with_kernels(target, kernel.op, (kernel,)), kernel, references)
    result = _exercise(bench, subject, schemas, "kernel", title)
    if not subject.launches.count or result.status == UNEXERCISED:
        return result
    bench.portable.add(code_of(kernel))
    notes = [] if result.status == FAILED else _notes_on_launches(bench, kernel, subject.launches)
    return attrs.evolve(result, detail="\n".join([result.detail, *notes]))


def code_of(kernel: Kernel) -> object:
    """Return what is the same for a kernel on each device, though a hook defines it anew."""
    return kernel.op, getattr(kernel.function, "__code__", kernel.function)


def _notes_on_launches(bench: Bench, kernel: Kernel, launches: Launches) -> list[str]:
    state, notes = bench.host.snapshot, []
    if names := sorted(launches.agreed):
        notes.append(f"Compiled, {' and '.join(names)} agreed with plain Python.")
    absent = [
        name
        for name, entry in sorted(state.devices.items())
        if code_of(kernel) in map(code_of, state.kernels.get((name, kernel.op), ()))
        and not entry.available
    ]
    if absent:
        notes.append(
            f"The same kernel was not run on {' or '.join(absent)}: no such hardware here."
        )
    return notes


def check_body(bench: Bench, schema: Schema) -> Result:
    subject = Subject(with_kernels(bench.plain, schema.name, ()), None, [])
    return _exercise(bench, subject, [schema], "body", f"{_named(bench, schema)}, its body")


def _named(bench: Bench, schema: Schema) -> str:
    is_newest = schema is bench.host.snapshot.versions(schema.name)[-1]
    return schema.name if is_newest else f"{schema.name} version {schema.version}"


def _exercise(
    bench: Bench, subject: Subject, schemas: list[Schema], kind: str, title: str
) -> Result:
    record = Record()
    for trial in itertools.chain(*(trials(bench, subject, schema, record) for schema in schemas)):
        try:
            record.sources.append(judge(subject, trial))
            if not record.worked and not trial.schema.side_effects:
                check_for_leak(subject, trial)
            record.worked.append(trial)
        except Skipped as reason:
            record.raised += isinstance(reason, Raised)
            record.first_refusal = record.first_refusal or str(reason)
        except Fault as found:
            trial, fault = shrink(subject, trial, found)
            engine = subject.kernel.engine if subject.kernel else None
            is_newest = _named(bench, trial.schema) == trial.schema.name
            call = trial.spelled(subject.target.device, engine, is_newest)
            return Result(kind, title, FAILED, fault.detail, fault.name, call)
        if len(record.worked) == bench.max_calls:
            break
    return _summary(subject, record, kind, title)


def trials(bench: Bench, subject: Subject, schema: Schema, record: Record) -> Iterator[Trial]:
    """Yield calls. `record` shows which of the earlier ones worked, and those are varied."""
    start = len(record.worked)
    dtypes = dtypes_to_try(schema, subject.kernel.dtypes if subject.kernel else None)
    for sample in bench.samples.get(schema.name, ()):
        yield attrs.evolve(sample, schema=schema, promised=sample.schema is schema)
    bases = record.worked[start:]

    def hardest(since: int) -> list[Trial]:
        solid = [t for t in record.worked[since:] if all(x.size for x in arrays_in(t.inputs))]
        return solid[:1] + [t for t in solid[1:] if t.attributes or len(t.inputs) > 1][-1:]

    mark = len(record.worked)
    for dtype in dtypes:
        yield from guesses(schema, dtype)
        if len(record.worked) > mark:
            break
    bases += hardest(mark)
    mark = len(record.worked)
    for trial in known_trials(schema, bench.host):
        fits = not dtypes or first_dtype(trial) in (None, *dtypes)
        yield trial if fits else retyped(trial, dtypes[0]) or trial
    bases += hardest(mark)[-1:]
    for index, base in enumerate(bases):
        done = {first_dtype(trial) for trial in record.worked[start:]} if index else set()
        yield from variants(base, [dtype for dtype in dtypes if dtype not in done])
    # A call of one shape cannot show what goes wrong past the end of a block or a chunk.
    for base in {tuple(map(np.ndim, arrays_in(x.inputs))): x for x in bases[::-1]}.values():
        yield from grown(base) if bench.grows else ()


def _sizes_covered(worked: list[Trial]) -> str:
    """Give the largest size of each axis of the first input, at the rank of its first call."""
    shapes = [t.inputs[0].shape for t in worked if t.inputs and t.is_data(0) and t.inputs[0].ndim]
    alike = [shape for shape in shapes if len(shape) == len(shapes[0])]
    if not alike:
        return ""
    return f"; {worked[0].schema.input(0).name} up to {np.max(alike, axis=0).tolist()}"


def _summary(subject: Subject, record: Record, kind: str, title: str) -> Result:
    if not any(all(x.size for x in arrays_in(t.inputs)) for t in record.worked):
        cause = f"The first guess: {record.first_refusal}\n" if record.first_refusal else ""
        detail = f"no call was found for it\n{cause}Give it one in the hook opdock_samples."
        return Result(kind, title, UNEXERCISED, detail)
    sources = sorted(set(filter(None, record.sources)))
    compared = sum(source is not None for source in record.sources)
    declared = (subject.kernel and subject.kernel.dtypes) or frozenset()
    untried = declared - {first_dtype(trial) for trial in record.worked}
    gap = f"; no call in {', '.join(sorted(untried))}" if untried else ""
    gap += _sizes_covered(record.worked)
    if record.raised:
        gap += f"; it raised on {record.raised} that may not be valid"
    if kind == "body":
        detail = f"{counted(len(record.worked), 'call')} fit the schema{gap}"
        return Result(kind, title, PASSED, detail)
    if not sources:
        varies = is_random(record.worked[0])
        why = "they may differ by the call" if varies else "it has no body or other CPU kernel"
        detail = (
            f"{counted(len(record.worked), 'call')} kept the contract{gap}\n"
            f"Their values were not compared, since {why}."
        )
        return Result(kind, title, UNCOMPARED, detail)
    rest = len(record.worked) - compared
    more = f"; {rest} more ran, with values not compared" if rest else ""
    detail = f"{counted(compared, 'call')} agreed with {' or '.join(sources)}{more}{gap}"
    return Result(kind, title, PASSED, detail)
