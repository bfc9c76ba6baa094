"""What another framework needs to differentiate an operator, and to trace it without data."""

from collections.abc import Sequence
from typing import Any

import attrs

from opdock_core import Call, Spec
from opdock_core.planning import Target, kernel_error
from opdock_graph._gradients.backward import backward
from opdock_graph._gradients.rules import filled
from opdock_graph._ir.graph import Graph, Node, Value
from opdock_graph._shapes.facts import Fact
from opdock_graph._sizes import Symbol, evaluator, size_of, symbols_in
from opdock_graph._tracing.builder import Builder, Traced
from opdock_graph._tracing.trace import Recorder

__all__ = ["backward_graph", "output_specs"]


def output_specs(target: Target, call: Call) -> list[Spec]:
    """Return the outputs' dtypes and shapes, with None for what only the data tells.

    An input's size may be any symbolic integer. It is made an `int` only where that tells more.
    """
    try:
        stated = call.schema.inferred(call.inputs, call.attributes)
    except Exception as error:
        raise kernel_error(f"{call}: infer= from {call.schema.plugin}", error) from error
    if len(stated) >= len(call.wanted) and all(map(_is_whole, stated)):
        return stated[: len(call.wanted)]
    specs = _inferred(target, call)
    if all(map(_is_whole, specs)):
        return specs
    fixed = [x and Spec(x.dtype, tuple(map(int, x.shape or ()))) for x in call.inputs]
    return _inferred(target, attrs.evolve(call, inputs=tuple(fixed)))


def _is_whole(spec: Spec) -> bool:
    is_typed = spec.dtype is not None and spec.shape is not None
    return is_typed and all(size is not None for size in spec.shape or ())


def _inferred(target: Target, call: Call) -> list[Spec]:
    builder, names = Builder(target), []
    symbols: dict[str, Symbol] = {}
    values: dict[Symbol, Any] = {}
    for position, spec in enumerate(call.inputs):
        names.append(f"input_{position}" if spec else "")
        if spec is None:
            continue
        shape = list(spec.shape or ())
        for axis, size in enumerate(shape):
            if type(size) is not int:
                symbol = symbols.setdefault(str(size), Symbol())
                values[symbol], shape[axis] = size, size_of(symbol)
                builder.sources.setdefault(symbol, (names[-1], axis))
        builder.define(names[-1], Fact(spec.dtype, tuple(shape)))
    specs = tuple(builder.facts[name].spec if name else None for name in names)

    def evaluated(size: Any) -> Any:
        used = symbols_in([size])
        return (
            evaluator(used, [size])(*(values[x] for x in used))[0] if {*used} <= {*values} else None
        )

    return [
        Spec(fact.dtype, None if fact.shape is None else tuple(map(evaluated, fact.shape)))
        for fact in builder.infer(attrs.evolve(call, inputs=specs), names)
    ]


def backward_graph(
    target: Target, call: Call, outputs: Sequence[Spec], needed: Sequence[int]
) -> Graph:
    """Return the graph that gives the gradients of the inputs at the positions `needed`.

    It takes the inputs that are present, then the outputs, then the gradient of each output.
    """
    recorder = Recorder(target)
    xs = [f"input_{at}" if spec else "" for at, spec in enumerate(call.inputs)]
    ys, gs = ([f"{stem}_{at}" for at in range(len(outputs))] for stem in ("output", "gradient"))
    pairs = zip([*xs, *ys, *gs], [*call.inputs, *outputs, *outputs], strict=True)
    inputs = [Value(name, spec.dtype, spec.shape) for name, spec in pairs if spec]
    for value in inputs:
        recorder.define_input(value)
    step = Node(call.op, xs, ys, call.attributes, opset=call.schema.version)

    def gradients() -> dict[str, Any]:
        seeds = [(y, Traced(recorder, g)) for y, g in zip(ys, gs, strict=True)]
        sources = [xs[at] for at in needed]
        found = backward(recorder, [step], seeds, sources)
        return {
            f"by_{x}": found[x] if x in found else filled(Traced(recorder, x), 0) for x in sources
        }

    return recorder.finish(inputs, recorder.run(gradients), f"the gradient of {call.op}")
