"""One `Functional` call, from the caller's arguments to the caller's results."""

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from opdock_core._calls.arguments import as_array, as_inputs
from opdock_core._calls.context import Context
from opdock_core._calls.interception import Interceptor
from opdock_core._calls.operation import Operation, place_inputs
from opdock_core._calls.target import Target
from opdock_core._device import HOST, DeviceOption
from opdock_core._errors import ArgumentError
from opdock_core._schemas.attributes import attributes_key
from opdock_core._schemas.schema import Schema
from opdock_core._schemas.spec import Placeholder, spec_of
from opdock_core._state.plugins import Store


@attrs.frozen(eq=False, repr=False)
class Request:
    """A call with its keywords sorted out, and checked against the schema."""

    schema: Schema
    inputs: list[Any]
    attributes: Mapping[str, Any]
    wanted: tuple[bool, ...]

    def package(self, results: Sequence[Any]) -> Any:
        """One output bare, several as a named tuple, variadic ones as a tuple."""
        if self.schema.output(len(results) - 1).variadic:
            return tuple(results)
        if len(results) == 1:
            return results[0]
        names = tuple(formal.name for formal in self.schema.outputs[: len(results)])
        return _named_tuple(names)(*results)


@functools.cache
def _named_tuple(names: tuple[str, ...]) -> Callable[..., Any]:
    members = {"__slots__": (), "__reduce__": lambda self: (_unpickle, (names, *self))}
    return type("Outputs", (collections.namedtuple("Outputs", names, rename=True),), members)


def _unpickle(names: tuple[str, ...], *values: Any) -> Any:
    return _named_tuple(names)(*values)


def _read_request(schema: Schema, inputs: list[Any], keywords: dict[str, Any]) -> Request:
    """Check a call's attributes and `num_outputs`."""
    count = keywords.pop("num_outputs", None)
    if schema.name == "Split":
        count = _split_count(schema, inputs, keywords, count)
    if count is None:
        required = [i for i, formal in enumerate(schema.outputs) if not formal.optional]
        count = max(required, default=0) + 1
    if not isinstance(count, int | np.integer):
        raise ArgumentError(f"num_outputs must be an integer, not {count!r}.")
    schema.check_output_count(int(count))
    return Request(schema, inputs, schema.bind_attributes(keywords), (True,) * int(count))


def _with_named_inputs(schema: Schema, given: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    inputs = list(given)
    for position, formal in enumerate(schema.inputs if keywords else ()):
        if formal.name in keywords and formal.name not in schema.attributes and not formal.variadic:
            if position < len(given):
                raise ArgumentError(f"{schema.name} got its input {formal.name!r} twice.")
            inputs += [*[None] * (position - len(inputs)), keywords.pop(formal.name)]
    return inputs


def _split_count(schema: Schema, inputs: list[Any], keywords: dict[str, Any], count: Any) -> Any:
    sizes = inputs[1] if len(inputs) > 1 else keywords.get("split")
    if sizes is not None:
        return count if count is not None else (getattr(sizes, "shape", None) or [len(sizes)])[0]
    if count is None:
        raise ArgumentError("Split needs the sizes of the parts as `split`, or num_outputs=.")
    if "num_outputs" in schema.attributes:
        keywords["num_outputs"] = count
    return count


def call_intercepted(
    interceptor: Interceptor, schema: Schema, given: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    for name in ("device_option", "engine", "out", *{"engine_options"} - {*schema.attributes}):
        if keywords.pop(name, None) is not None:
            raise ArgumentError(
                f"{schema.name}: {name}= cannot be used in a body or a traced function. "
                "Pass it to the call, or the Session, that runs it."
            )
    named = _with_named_inputs(schema, given, keywords)
    request = _read_request(schema, interceptor.convert(schema, named, keywords), keywords)
    return request.package(
        interceptor.call(schema, request.inputs, request.attributes, request.wanted)
    )


def prepare_call(
    store: Store, schema: Schema, given: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Request, Operation, list[Any]]:
    """Return the request, the operation that serves it, and the arrays passed as `out`."""
    option, engine = keywords.pop("device_option", None), keywords.pop("engine", None)
    options = {} if "engine_options" in schema.attributes else keywords.pop("engine_options", {})
    out = keywords.pop("out", None)
    outs = [] if out is None else list(out) if isinstance(out, list | tuple) else [out]
    if len(outs) > 1 and keywords.get("num_outputs") is None:
        keywords["num_outputs"] = len(outs)
    host = Target(store.loaded(), HOST)
    given = _with_named_inputs(schema, given, keywords)
    request = _read_request(schema, as_inputs(schema, given, host), keywords)
    if any(isinstance(x, Placeholder) for x in request.inputs):
        raise ArgumentError(f"{schema.name} got a placeholder outside the body that it belongs to.")
    if option is None:
        device = _device_of(host, request, given, outs)
    else:
        device = DeviceOption.parse(option)
    # A body folds its constants with the host's kernels, on whichever device it runs.
    target = Target(store.loaded(device.device_type, HOST.device_type), device, engine)
    target.snapshot.device_type(device.device_type)
    target = target.with_options(options) if options else target
    attributes = attributes_key(request.attributes)
    key = schema, device, target.engines, attributes, request.wanted, repr(options)
    operation = target.snapshot.cache.get(key) or target.snapshot.remember(
        key, Operation(target, schema, request.attributes, request.wanted)
    )
    return request, operation, outs


def _device_of(
    host: Target, request: Request, given: Sequence[Any], outs: list[Any]
) -> DeviceOption:
    """Python data and the inputs that stay on the host have no say."""
    found = {host.locate(x): "out" for x in outs}
    for position, (original, value) in enumerate(zip(given, request.inputs, strict=False)):
        formal = request.schema.input(position)
        is_data = np.isscalar(original) or isinstance(original, list | tuple | range)
        if isinstance(value, list):
            found.update({host.locate(item): formal.name for item in value})
        elif value is not None and not formal.host and not is_data:
            found[host.locate(value)] = formal.name
    devices = [device for device in found if device is not None]
    if len(devices) > 1:
        places = " and ".join(f"{found[device]} is on {device}" for device in devices)
        raise ArgumentError(
            f"{request.schema.name}: {places}. Pass device_option= to say where it runs, "
            "or move one with opdock.to_device."
        )
    return devices[0] if devices else HOST


def run_call(request: Request, operation: Operation, outs: list[Any]) -> Any:
    target = operation.target
    driver = target.driver
    _check_outs(request, target, outs)
    request.schema.bind_types([spec_of(x) for x in request.inputs])
    inputs = place_inputs(target, request.schema, request.inputs)

    def is_safe(out: Any) -> bool:
        with target.activated():
            return not target.may_overlap(out, inputs) and driver.contiguous(out) is out

    ctx = Context(target, request.wanted, [out if is_safe(out) else None for out in outs])
    results = list(operation(inputs, ctx))
    # What `ctx.output` gave is known to be new, which on some devices cannot be seen.
    new, loose = {id(x) for x in ctx.made}, []
    for position, x in enumerate(results):
        if id(x) in new:
            new.remove(id(x))
        elif not (outs and x is outs[position]):
            loose.append(position)
    # A result that is a view of an input must be copied before any `out` is written.
    taken = [*inputs, *outs, *(x for i, x in enumerate(results) if i not in loose)]
    for position, x in zip(loose, target.detach([results[i] for i in loose], taken), strict=True):
        results[position] = x
    return request.package(_write_outs(request, target, results, outs) if outs else results)


def _check_outs(request: Request, target: Target, outs: list[Any]) -> None:
    name = request.schema.name
    if outs and len(outs) != len(request.wanted):
        raise ArgumentError(
            f"{name} gives {len(request.wanted)} outputs, but out= has {len(outs)}."
        )
    for out in outs:
        if target.locate(out) != target.device:
            raise ArgumentError(f"{name}: out= must be an array on {target.device}.")
        if type(out) is np.ndarray and not out.flags.writeable:
            raise ArgumentError(f"{name}: out= is read-only. Pass a writable array.")


def _write_outs(request: Request, target: Target, results: list[Any], outs: list[Any]) -> list[Any]:
    for result, out in zip(results, outs, strict=True):
        if spec_of(result) != spec_of(out):
            raise ArgumentError(
                f"{request.schema.name} gives {spec_of(result)}, but out= is {spec_of(out)}."
            )
    with target.activated():
        for result, out in zip(results, outs, strict=True):
            if result is not out:
                target.driver.copy(result, out)
    return outs


def transfer(target: Target, value: Any, *, host: bool = False) -> Any:
    """Put anything that a caller may pass on the target's device, or on the host."""
    if isinstance(value, list) and any(target.locate(item) for item in value):
        return [transfer(target, item, host=host) for item in value]
    return target.place(as_array(value, target), host=host)
