"""Add to a recording the nodes that carry gradients back through some of its own."""

from collections.abc import Collection, Sequence
from typing import Any

from opdock_core import ArgumentError, Call, Functional, NoKernelError, Spec
from opdock_core.planning import Body, as_array, kernel_error
from opdock_graph._errors import ModelError, UnknownError
from opdock_graph._gradients.control_flow import CONTROL_FLOW
from opdock_graph._gradients.rules import filled, rules_for
from opdock_graph._ir.graph import Node
from opdock_graph._ir.op_names import RANDOM
from opdock_graph._tracing.builder import Traced, padded
from opdock_graph._tracing.trace import Recorder

#: Gradients, by the name of the value that each belongs to.
Gradients = dict[str, Any]


def is_differentiable(recorder: Recorder, name: str) -> bool:
    dtype = recorder.facts[name].dtype
    return dtype is None or "float" in dtype.name


def backward(
    recorder: Recorder,
    steps: Sequence[Node],
    seeds: Sequence[tuple[str, Any]],
    sources: Collection[str],
) -> Gradients:
    """Return the gradients of those `sources` on which the values in `seeds` depend.

    The recorder must be taking the `Functional` calls.
    """
    varying = {name for name in sources if is_differentiable(recorder, name)}
    for step in steps:
        if not varying.isdisjoint(step.reads()):
            varying.update(x for x in step.outputs if x and is_differentiable(recorder, x))
    gradients: Gradients = {}

    def accumulate(parts: Sequence[tuple[str, Any]]) -> None:
        for name, part in parts:
            if part is not None and name in varying:
                gradients[name] = gradients[name] + part if name in gradients else part

    accumulate(seeds)
    for step in reversed(steps):
        if any(name in gradients for name in step.outputs):
            given = [gradients.get(name) for name in step.outputs]
            try:
                accumulate(_through(recorder, step, given, varying.intersection(step.reads())))
            except UnknownError as error:
                raise _no_gradient(step.op, f"it needs more to be known. {error}") from None
    return {name: gradients[name] for name in sources if name in gradients}


def _no_gradient(op: str, reason: str) -> ModelError:
    return ModelError(
        f"A gradient cannot go through {op}: {reason} Give it one with registry.gradient."
    )


def _through(
    recorder: Recorder, step: Node, given: Sequence[Any], varying: Collection[str]
) -> Sequence[tuple[str, Any]]:
    form, snapshot = recorder.meaning(recorder.describe(step)), recorder.target.snapshot
    call, names = form.call, padded(step.inputs, form.call)
    inputs, outputs = (
        [Traced(recorder, x) if x else None for x in n] for n in (names, step.outputs)
    )
    is_newest = not form.adapts and call.schema is snapshot.versions(call.op)[-1]
    if is_newest and (own := snapshot.rules.get(("gradient", call.op))):
        parts = _by_author(recorder, own, call, inputs, outputs, given)
        return list(zip(names, parts, strict=False))
    if is_newest and (rules := rules_for(call.op, len(names))) is not None:
        return [
            (name, rule(given[0], outputs[0], *inputs, **call.attributes))
            for name, rule in zip(names, rules, strict=False)
            if rule and name in varying
        ]
    if is_newest and call.op in CONTROL_FLOW:
        return CONTROL_FLOW[call.op](backward, recorder, step, call, given, varying)
    if form.body is None:
        raise _no_gradient(step.op, "it has neither a gradient nor a body.")
    start = len(recorder.nodes)
    try:
        results = recorder.expand(form.body, call, names)
    except NoKernelError as error:
        raise _no_gradient(step.op, f"{error.problem}.") from None
    inner = recorder.nodes[start:]
    if any(node.op in RANDOM - {"Dropout"} for node in inner):
        raise _no_gradient(step.op, "its body is random, and would not draw the same again.")
    seeds = [(name, g) for name, g in zip(results, given, strict=False) if name]
    outer, recorder.expanding = recorder.expanding, recorder.expanding | {call.schema}
    try:
        return list(backward(recorder, inner, seeds, varying).items())
    finally:
        recorder.expanding = outer


def _by_author(
    recorder: Recorder,
    rules: Sequence[Body],
    call: Call,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    given: Sequence[Any],
) -> list[Any]:
    rule = rules[-1]
    culprit = f"The gradient of {call.op} from {rule.plugin}"
    if rivals := {other.plugin for other in rules} - {rule.plugin}:
        raise ModelError(f"{culprit} ties with that from {min(rivals)}. Remove one of them.")
    absent = [None] * (len(call.schema.outputs) - len(outputs))
    zeros = [
        filled(y, 0) if g is None and y is not None and is_differentiable(recorder, y.name) else g
        for y, g in zip(outputs, given, strict=True)
    ]
    try:
        returned = rule.function(
            *inputs, *outputs, *absent, *zeros, *absent, **rule.keywords(call.attributes)
        )
    except UnknownError:
        raise
    except Exception as error:
        raise kernel_error(culprit, error) from error
    parts = list(returned) if isinstance(returned, tuple | list) else [returned]
    if not sum(x is not None for x in inputs) <= len(parts) <= len(inputs):
        raise ArgumentError(
            f"{culprit} returned {len(parts)} value(s) for {len(inputs)} input(s). Return one for "
            "each, with None where there is no gradient."
        )
    values = [x if x is None else Functional.Identity(as_array(x, recorder.target)) for x in parts]
    for position, (x, part) in enumerate(zip(inputs, values, strict=False)):
        if x is not None and part is not None and _conflict(x.spec, part.spec):
            name = call.schema.input(position).name
            raise ArgumentError(f"{culprit} returned {part.spec} for {name!r}, which is {x.spec}.")
    return values


def _conflict(a: Spec, b: Spec) -> bool:
    sizes = zip(a.shape or (), b.shape or (), strict=False)
    pairs = [(a.type_name, b.type_name), (a.ndim, b.ndim), *sizes]
    return any(m is not None and n is not None and m != n for m, n in pairs)
