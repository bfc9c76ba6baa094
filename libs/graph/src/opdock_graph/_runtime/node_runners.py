"""The functions behind the tasks that no compiler takes."""

import contextvars
import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from opdock_core import (
    CPU,
    ArgumentError,
    Call,
    DeviceOption,
    KernelError,
    NoKernelError,
    Schema,
    Spec,
)
from opdock_core.planning import Operation, Target, kernel_error, run_quietly, spec_of
from opdock_graph._errors import ModelError
from opdock_graph._ir.graph import Node
from opdock_graph._runtime.blas_threads import limited
from opdock_graph._runtime.rope import Rope, as_list
from opdock_graph._runtime.size_check import check_result_size
from opdock_graph._runtime.tasks import Run, Step, Task
from opdock_graph._shapes.facts import MAX_ELEMENTS, Fact
from opdock_graph._sizes import Evaluator, Symbol, evaluator, symbols_in

_HOST = DeviceOption(CPU)
_MAX_LAYOUTS = 8
_MAX_SHAPES = 64
#: `quiet().run(function, ...)` is `run_quietly`, less a call in Python.
quiet = run_quietly(contextvars.copy_context).copy
#: The operators whose kernels in the array library take a rope as they take a list.
_TAKE_ROPES = {
    *("SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength"),
    *("Identity", "Optional", "OptionalGetElement", "OptionalHasElement"),
}


def dispatching(
    task: Task,
    call: Call,
    expected: Sequence[Spec],
    targets: Sequence[Target],
    expanding: Set[Schema],
    constants: Set[int],
) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Run a node on the first of `targets` that accepts its shapes, and report the engine."""
    schema, label, names = call.schema, task.node.label, task.node.outputs
    details: dict[str, Any] = {"node": label, "expanding": expanding, "constants": constants}
    main, *spare = (Operation(x, schema, call.attributes, call.wanted, **details) for x in targets)
    #: The latest runner, and the quickest way to call it again.
    last: tuple[Any, Callable[[Sequence[Any]], Sequence[Any]]] = None, list

    #: The `layout_of` some inputs that engine NUMPY was chosen for.
    portable: list[Any] = []
    task.record = "node", call, expected, main.target.engines, expanding, constants, portable

    def run_on(operation: Operation, inputs: Sequence[Any]) -> Sequence[Any]:
        nonlocal last
        runner, (known, repeat) = operation.runner(inputs), last
        if runner is known:
            return repeat(inputs)
        _check_present(call, label, inputs)
        check_result_size(operation.target, call, label, inputs)
        kernel = getattr(runner, "kernel", None)
        limit = limited(operation.target, call.op, kernel, inputs)
        results = limit(lambda given: runner(given, None))(inputs)
        engine, plugin = (kernel.engine, kernel.plugin) if kernel else (None, None)
        if problem := mismatch(results, names, expected):
            culprit = f"the {engine} kernel from {plugin}" if kernel else "its body"
            raise KernelError(f"{call} in node {label!r}: {culprit} {problem}")
        task.step = task.step and Step(task.step.ops, operation.target.device, engine, plugin)
        is_noted = len(portable) >= _MAX_LAYOUTS or (layout := layout_of(inputs)) in portable
        if (engine, plugin) == ("NUMPY", "opdock-cpu") and not is_noted and layout:
            portable.append(layout)
        last = runner, limit(_repeater(runner, len(inputs), results))
        return results

    def run_on_ropes(operation: Operation, inputs: Sequence[Any]) -> Sequence[Any]:
        if Rope not in map(type, inputs):
            return run_on(operation, inputs)
        # Dispatch looks only at a sequence's first item.
        runner: Any = operation.runner(
            [[x[0]] if type(x) is Rope and x else as_list(x) for x in inputs]
        )
        target = operation.target
        if call.op not in _TAKE_ROPES or not _is_portable(runner):
            lists = [place_if_held(target, list(x)) if type(x) is Rope else x for x in inputs]
            return run_on(operation, lists)
        _check_present(call, label, inputs)
        try:
            with target.activated():
                result = runner.function(*inputs[: runner.arity])
        except Exception as error:
            raise kernel_error(runner.culprit(), error) from error
        kernel = runner.kernel
        task.step = task.step and Step(task.step.ops, target.device, kernel.engine, kernel.plugin)
        # A rope's items stay where they were put in, so one that is taken out may have to move.
        return [target.place(result)]

    has_sequences = any(x and (x.kind == "sequence" or x.dtype is None) for x in call.inputs)
    run = run_on_ropes if has_sequences else run_on

    def run_or_fall_back(inputs: Sequence[Any]) -> Sequence[Any]:
        try:
            return run(main, inputs)
        except NoKernelError:
            results = run(spare[0], spare[0].target.place(list(inputs)))
            return [place_if_held(main.target, x) for x in results]

    return run_or_fall_back if spare else functools.partial(run, main)


def layout_of(inputs: Sequence[Any]) -> list[Any] | None:
    """Return all that dispatch sees of these inputs, if each is a NumPy array or absent."""
    try:
        return [x if x is None else [x.dtype.num, *x.shape] for x in inputs]
    except AttributeError:
        return None


def _repeater(
    runner: Any, count: int, results: Sequence[Any]
) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Return the least that runs a kernel again, on inputs like those that gave these results."""
    kernel = getattr(runner, "kernel", None)
    is_plain = kernel and not (kernel.takes_context or kernel.contiguous) and runner.arity == count
    is_plain = is_plain and not runner.stated
    gives_maps = is_plain and runner.call.op == "ai.onnx.ml.ZipMap" and _is_portable(runner)
    if not (gives_maps or (is_plain and all(type(x) is np.ndarray for x in results))):
        return lambda inputs: runner(inputs, None)
    function, dtypes = runner.function, [(getattr(x, "dtype", None),) for x in results]
    context = runner.context.copy

    def repeat(inputs: Sequence[Any]) -> Sequence[Any]:
        try:
            y = context().run(function, *inputs)
        except Exception as error:
            raise kernel_error(runner.culprit(), error) from error
        if gives_maps or (type(y) is np.ndarray and [(y.dtype,)] == dtypes):
            return [y]
        if type(y) is tuple and [type(x) is np.ndarray and (x.dtype,) for x in y] == dtypes:
            return y
        checked: list[Any] = runner.check(y)
        return checked

    return repeat


def _is_portable(runner: Any) -> bool:
    """Whether it calls a kernel of the array library. Any other was promised lists."""
    function = getattr(getattr(runner, "kernel", None), "function", None)
    module = getattr(getattr(function, "func", None), "__module__", None)
    return str(module).startswith("opdock_array.")


def place_if_held(target: Target, value: Any) -> Any:
    """Leave on the host what the device has no arrays of. A node that reads it then falls back."""
    try:
        return target.place(value)
    except ArgumentError:
        return value


def _check_present(call: Call, label: str, inputs: Sequence[Any]) -> None:
    for position, value in enumerate(inputs):
        if value is None and not (
            (formal := call.schema.input(position)).optional or formal.nullable
        ):
            raise ModelError(
                f"{call.op} in node {label!r} needs its input {formal.name!r}, but got an empty "
                "optional. Test it first, with OptionalHasElement."
            )


def mismatch(results: Sequence[Any], names: Sequence[str], expected: Sequence[Spec]) -> str | None:
    """Say how results differ from what was inferred, which later steps rely on."""
    for result, name, spec in zip(results, names, expected, strict=True):
        if result is None or spec.kind != "tensor" or isinstance(result, list | dict):
            continue
        if spec.differs_from(result):
            return f"returned {spec_of(result)} for {name!r}, which must be {spec}."
    return None


def measure(node: Node, attributes: Mapping[str, Any]) -> Task:
    """Shape or Size of a value whose rank only a run tells. Its data stays where it is."""
    ends = attributes.get("start"), attributes.get("end")
    return Task(node, [None], _HOST, measuring(node, *ends), record=("measure", *ends))


def measuring(node: Node, start: int | None, end: int | None) -> Run:
    def run(inputs: Sequence[Any]) -> Sequence[Any]:
        if not hasattr(inputs[0], "shape"):
            found = spec_of(as_list(inputs[0])) or "an empty optional"
            raise ModelError(f"{node.op} in node {node.label!r} takes a tensor, not {found}.")
        shape = tuple(inputs[0].shape)
        if node.op == "Size":
            return [np.array(math.prod(shape), np.int64)]
        return [np.array(shape[start:end], np.int64)]

    return run


def compute_sizes(facts: Mapping[str, Fact], sources: Mapping[Symbol, tuple[str, int]]) -> Task:
    """Compute values that are arithmetic on shapes, straight from the shapes that they come of."""
    sizes = [size for fact in facts.values() for size in fact.symbolic.flat]
    symbols = symbols_in(sizes)
    evaluate, axes = evaluator(symbols, sizes), [sources[symbol][1] for symbol in symbols]
    forms = [(fact.symbolic.size, fact.dtype, fact.symbolic.shape) for fact in facts.values()]
    described = {"symbols": symbols, "axes": axes, "facts": list(facts.values())}
    node = Node("Shape", [sources[symbol][0] for symbol in symbols], list(facts), described)
    record = "sizes", evaluate, axes, forms
    return Task(node, [None] * len(symbols), _HOST, computing_sizes(*record[1:]), record=record)


def computing_sizes(evaluate: Evaluator, axes: Sequence[int], forms: Sequence[Any]) -> Run:
    def run(inputs: Sequence[Any]) -> Sequence[Any]:
        values = evaluate(*[x.shape[axis] for x, axis in zip(inputs, axes, strict=True)])
        results, start = [], 0
        for count, dtype, shape in forms:
            results.append(_wrapped(values[start : start + count], dtype).reshape(shape))
            start += count
        return results

    return run


def _wrapped(values: Sequence[int], dtype: Any) -> Any:
    try:
        return np.array(values, dtype)
    except OverflowError:
        return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def remembering(plan: Run, by_content: Sequence[int]) -> Run:
    """Keep the results of arithmetic on shapes, which reads the elements of only some inputs."""
    known: dict[Hashable, Sequence[Any]] = {}

    def run(inputs: Sequence[Any]) -> Sequence[Any]:
        key: tuple[Any, ...] = tuple([getattr(x, "shape", None) for x in inputs])
        for position in by_content:
            key += (inputs[position].tobytes(),)
        if (results := known.get(key)) is None:
            results = plan(inputs)
            if all(x.size <= MAX_ELEMENTS for x in results):
                for x in results:
                    x.flags.writeable = False
                if len(known) >= _MAX_SHAPES:
                    known.clear()
                known[key] = results
        return results

    return run
