"""The function bodies that ONNX gives to operators, for the devices that have no kernel.

Registering reads only a generated table. A body is asked of the `onnx` package when it first runs.
"""

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from opdock_core import Functional, NoKernelError, Registry, Schema, Spec, dtype_code
from opdock_core.planning import newest_opset, spec_of
from opdock_graph._errors import UnknownError
from opdock_graph._ir.graph import Function
from opdock_graph._onnx.read import read_function
from opdock_graph._passes.inlining import inline
from opdock_graph._planning.placement import Placer
from opdock_graph._tracing.builder import Traced
from opdock_graph._tracing.trace import Recorder

#: For each operator with a body, the operators that a device needs in order to run it.
TABLE = Path(__file__).with_name("onnx_functions.jsonl")


def register(registry: Registry) -> None:
    for op, uses in map(json.loads, TABLE.read_text("utf-8").splitlines()):
        registry.body(op, uses=uses)(functools.partial(_run, op))
    registry.body("Bernoulli")(_bernoulli)


def _bernoulli(p: Any, *, dtype: int | None, seed: float | None) -> Any:
    """A body for Bernoulli, in place of ONNX's.

    ONNX's body gives 1 with the probability 1 - p, where its text says p.
    """
    hits = Functional.Less(Functional.RandomUniformLike(p, seed=seed), p)
    return Functional.Cast(hits, to=dtype or dtype_code(p.dtype))


def placer_of(value: Any) -> Placer:
    """Return the plan in the making that an argument of a body belongs to."""
    if not isinstance(value, Traced) or not isinstance(value.builder, Placer):
        raise UnknownError("This body is a graph, so it runs only as part of a plan.")
    return value.builder


def _run(op: str, /, *inputs: Any, ctx: Any, **attributes: Any) -> tuple[Any, ...]:
    first = inputs[0]
    is_recorded = isinstance(first, Traced) and isinstance(first.builder, Recorder)
    placer: Any = first.builder if is_recorded else placer_of(first)
    given = {name: value for name, value in attributes.items() if value is not None}
    schema = placer.target.snapshot.versions(op)[-1]
    function = function_of(schema, list(map(spec_of, inputs)), given, ctx.wanted)
    results = inline(placer, function, list(map(placer.name_of, inputs)), given, ctx.wanted)
    return tuple(Traced(placer, name) if name else None for name in results)


def function_of(
    schema: Schema,
    inputs: Sequence[Spec | None],
    attributes: Mapping[str, Any],
    wanted: Sequence[bool],
) -> Function:
    """Return the newest body that ONNX has for this call."""
    from onnx import defs
    from onnx.shape_inference import InferenceError

    domain, _, bare = schema.name.rpartition(".")
    known = defs.has(bare, schema.version, domain)
    theirs: Any = defs.get_schema(bare, schema.version, domain) if known else None
    if theirs is None or theirs.since_version != schema.version:
        raise NoKernelError(
            f"The installed onnx has no body for version {schema.version} of {schema.name}. "
            "Upgrade it: pip install --upgrade onnx"
        )
    fixed = theirs.function_opset_versions
    versions = [*fixed, *theirs.context_dependent_function_opset_versions]
    opset = max(version for version in versions if version <= (newest_opset(domain) or 0))
    if opset in fixed:
        return _parsed(theirs.get_function_with_opset_version(opset))
    node, types = _context(theirs, inputs, attributes, wanted)
    text, reason = b"", ""
    try:
        text = theirs.get_context_dependent_function_with_opset_version(opset, node, types)
    except (RuntimeError, ValueError, InferenceError) as error:
        reason = f" ({error})"
    if not text and any(None in (spec.shape or ()) for spec in inputs if spec):
        raise UnknownError("This body depends on sizes that only a run tells.")
    if not text:
        raise NoKernelError(
            f"ONNX's body of {schema.name} does not cover these inputs and attributes{reason}. "
            "Check them, or run it on a device that has a kernel."
        )
    return _parsed(text)


def _context(
    theirs: Any,
    inputs: Sequence[Spec | None],
    attributes: Mapping[str, Any],
    wanted: Sequence[bool],
) -> tuple[bytes, list[bytes]]:
    """Describe a call as ONNX's builders of bodies take it: a node, and the types of its inputs."""
    from onnx import TypeProto, helper

    def type_of(spec: Spec | None) -> Any:
        if spec is None:
            return TypeProto()
        if spec.dtype is None or spec.shape is None:
            raise UnknownError("This body depends on dtypes and ranks that only a run tells.")
        return helper.make_tensor_type_proto(dtype_code(spec.dtype), spec.shape)

    node = helper.make_node(
        theirs.name,
        ["" if spec is None else f"x{index}" for index, spec in enumerate(inputs)],
        [f"y{index}" if flag else "" for index, flag in enumerate(wanted)],
        domain=theirs.domain,
    )
    for name, value in attributes.items():
        kind: Any = int(theirs.attributes[name].type)
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return node.SerializeToString(), [type_of(spec).SerializeToString() for spec in inputs]


@functools.lru_cache(maxsize=256)
def _parsed(text: bytes) -> Function:
    from onnx import FunctionProto

    return read_function(FunctionProto.FromString(text))
