"""Define the torch operator of a schema, with its fake kernel and its gradient."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opdock.torch._exporting import register_symbolic, symbolic_call
from opdock.torch._signature import Signature
from opdock.torch._tensors import as_tensor, spec_of, torch_dtype
from opdock_core import CPU, ArgumentError, Call, DeviceOption, Functional, Schema, Spec, registry
from opdock_core.planning import as_array, attributes_key
from opdock_graph import Session
from opdock_graph.autograd import backward_graph, output_specs


@functools.cache
def define(schema: Schema) -> Callable[..., Any]:
    signature = Signature(schema)
    name = "opdock::" + re.sub(
        r"[^A-Za-z0-9]", lambda x: "_" if x[0] == "." else f"_{ord(x[0]):x}", schema.name
    )
    forward = _forward(name, signature)
    _add_gradient(forward, _backward(f"{name}__backward", signature), signature)
    register_symbolic(name, signature)
    operator = getattr(torch.ops.opdock, name.partition("::")[2]).default
    # torch.compile traces `call`, so that holds only plain data.
    defaults = {key: schema.attributes[key].default for key in signature.attributes}
    required = {key for key in defaults if schema.attributes[key].required}
    count, is_variadic = len(schema.inputs), schema.inputs[-1].variadic
    fixed, usage = count - is_variadic, f"Call it as {schema}"

    def call(*inputs: Any, **attributes: Any) -> Any:
        if not required <= set(attributes) <= set(defaults) or (
            len(inputs) > count and not is_variadic
        ):
            raise ArgumentError(usage)
        tensors = [*inputs, *[None] * fixed][:fixed] + [list(inputs[fixed:])] * is_variadic
        arguments = [*tensors, *[attributes.get(key, default) for key, default in defaults.items()]]
        results = operator(*arguments)
        if torch.onnx.is_in_onnx_export() and not torch.jit.is_tracing():
            return symbolic_call(signature, arguments, results)
        return results

    call.__name__ = call.__qualname__ = schema.name
    call.__doc__ = schema.doc
    vars(call).update(operator=operator, __signature__=schema.signature())
    return call


def _describe(signature: Signature, inputs: Sequence[Any], attributes: dict[str, Any]) -> Call:
    schema, wanted = signature.schema, (True,) * signature.output_count
    specs = tuple(schema.pad_inputs([*map(spec_of, inputs)]))
    schema.bind_types(specs)
    return Call(schema, specs, schema.bind_attributes(attributes), wanted, DeviceOption(CPU))


def _detached(tensors: Sequence[Any]) -> list[Any]:
    return [x if x is None else x.detach() for x in tensors]


def _forward(name: str, signature: Signature) -> Any:
    schema = signature.schema

    def run(*arguments: Any) -> Any:
        inputs, attributes = signature.split(arguments)
        given = {key: value for key, value in attributes.items() if value is not None}
        results = Functional.opset(schema.version)[schema.name](*_detached(inputs), **given)
        return tuple(map(as_tensor, results)) if isinstance(results, tuple) else as_tensor(results)

    def fake(*arguments: Any) -> Any:
        inputs, attributes = signature.split(arguments)
        first = next(x for x in inputs if x is not None)
        specs = output_specs(registry.target(CPU), _describe(signature, inputs, attributes))
        results = tuple(_fake(schema, spec, first) for spec in specs)
        return results if len(results) > 1 else results[0]

    tags = [torch.Tag.nondeterministic_seeded] * schema.side_effects
    operator = torch.library.custom_op(name, run, mutates_args=(), schema=str(signature), tags=tags)
    operator.register_fake(fake)
    return operator


def _fake(schema: Schema, spec: Spec, like: Any) -> Any:
    if spec.dtype is None or spec.shape is None:
        raise ArgumentError(
            f"torch cannot trace {schema.name} without the dtype and the rank of each output. "
            "Declare it with infer=."
        )
    sizes = [torch.library.get_ctx().new_dynamic_size() if n is None else n for n in spec.shape]
    return like.new_empty(sizes, dtype=torch_dtype(spec.dtype))


def _backward(name: str, signature: Signature) -> Any:
    """It is an operator too, so that a compiled backward pass can hold it."""

    def run(inputs: list[Any], ys: list[Any], gs: list[Any], needed: list[int], *rest: Any) -> Any:
        call = _describe(signature, inputs, dict(zip(signature.attributes, rest, strict=True)))
        host = registry.target(CPU)
        arrays = [as_array(x, host) for x in _detached([*inputs, *ys, *gs]) if x is not None]
        device = host.locate(arrays[-1]) or host.device
        target, outputs = registry.target(device, CPU), [spec_of(y) or Spec() for y in ys]
        key = name, device, call.inputs, attributes_key(call.attributes), *outputs, *needed
        session = target.snapshot.cache.get(key) or target.snapshot.remember(
            key, Session(backward_graph(target, call, outputs, needed), device)
        )
        feeds = dict(zip((x.name for x in session.get_inputs()), arrays, strict=True))
        return list(map(as_tensor, session.run(None, feeds, on_device=True)))

    def fake(inputs: list[Any], ys: list[Any], gs: list[Any], needed: list[int], *_: Any) -> Any:
        return [inputs[at].new_empty(inputs[at].shape) for at in needed]

    own = ["Tensor?[] _inputs", "Tensor[] _outputs", "Tensor[] _gradients", "int[] _needed"]
    text = f"({', '.join([*own, *signature.attribute_text()])}) -> Tensor[]"
    operator = torch.library.custom_op(name, run, mutates_args=(), schema=text)
    operator.register_fake(fake)
    return operator


def _add_gradient(forward: Any, backward: Any, signature: Signature) -> None:
    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        tensors, ctx.attributes = signature.split(inputs)
        ctx.count = len(tensors)
        ctx.needed = [at for at, x in enumerate(tensors) if x is not None and x.requires_grad]
        ctx.save_for_backward(*tensors, *(output if isinstance(output, tuple) else [output]))

    def gradients(ctx: Any, *given: Any) -> tuple[Any, ...]:
        saved = list(ctx.saved_tensors)
        inputs, ys = saved[: ctx.count], saved[ctx.count :]
        gs = [torch.zeros_like(y) if g is None else g for y, g in zip(ys, given, strict=True)]
        parts = backward(inputs, ys, gs, ctx.needed, *ctx.attributes.values())
        found = dict(zip(ctx.needed, parts, strict=True))
        flat = [found.get(at) for at in range(ctx.count)]
        return *signature.nested(flat), *[None] * len(ctx.attributes)

    forward.register_autograd(gradients, setup_context=save)
