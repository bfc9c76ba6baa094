"""An operator as one ONNX node, in each of torch's two exporters."""

from collections.abc import Sequence
from typing import Any

import torch

from opdock.torch._signature import Signature


def _given(attributes: dict[str, Any]) -> dict[str, Any]:
    """ONNX has no Boolean attribute."""

    def plain(x: Any) -> Any:
        return (
            list(map(plain, x)) if isinstance(x, list | tuple) else int(x) if type(x) is bool else x
        )

    return {name: plain(x) for name, x in attributes.items() if x is not None}


def symbolic_call(signature: Signature, arguments: Sequence[Any], results: Any) -> Any:
    """For the exporter that is built on `torch.export`. `results` give the dtypes and shapes."""
    schema, (inputs, attributes) = signature.schema, signature.split(arguments)
    ys = results if isinstance(results, tuple) else [results]
    outputs = torch.onnx.ops.symbolic_multi_out(
        f"{schema.domain}::{schema.name.rpartition('.')[2]}",
        inputs,
        _given(attributes),
        dtypes=[y.dtype for y in ys],
        shapes=[y.shape for y in ys],
        version=schema.version if schema.domain else None,
    )
    return tuple(outputs) if len(ys) > 1 else outputs[0]


def register_symbolic(name: str, signature: Signature) -> None:
    """For the exporter that is built on TorchScript, which `dynamo=False` asks for."""
    schema, helper = signature.schema, torch.onnx.symbolic_helper
    letters = {"int": "i", "bool": "i", "float": "f", "str": "s"}

    def symbolic(graph: Any, *arguments: Any) -> Any:
        count, keywords = len(schema.inputs), {}
        inputs = list(arguments[:count])
        inputs += helper._unpack_list(inputs.pop()) if schema.inputs[-1].variadic else []
        for key, value in zip(signature.attributes, arguments[count:], strict=True):
            kind = schema.attributes[key].type
            letter = letters[kind.removeprefix("list[").removesuffix("]")]
            if not helper._is_none(value):
                keywords[f"{key}_{letter}"] = helper._parse_arg(value, letter + "s" * ("[" in kind))
        op = f"{schema.domain or 'onnx'}::{schema.name.rpartition('.')[2]}"
        return graph.op(op, *inputs, **keywords, outputs=signature.output_count)

    torch.onnx.register_custom_op_symbolic(name, symbolic, 1)
