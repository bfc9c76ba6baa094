"""Models whose names and opsets do not fit core's table."""

from collections.abc import Container, Mapping
from typing import Any

from opdock_core import UnknownOperatorError
from opdock_core.planning import newest_opset
from opdock_graph._ir.graph import Node

RANDOM = {
    *("Bernoulli", "Dropout", "Multinomial"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
}
_ALLOW_UNKNOWN_ATTRIBUTES = ("LayerNormalization", "SimplifiedLayerNormalization")

#: What ONNX Runtime's optimiser writes for the layouts and the providers of one machine.
_OF_ONE_BUILD = ("com.microsoft.nchwc.", "com.ms.internal.nhwc.", "com.microsoft.EPContext")


class _DottedName(str):
    """An operator whose own name has a dot, so that its domain ends before the last one."""

    parts: tuple[str, str]


def join_op(domain: str, name: str) -> str:
    op = f"{domain}.{name}" if domain else name
    if "." not in name:
        return op
    dotted = _DottedName(op)
    dotted.parts = domain, name
    return dotted


def split_op(op: str) -> tuple[str, str]:
    """Return the domain and the name that a file has for an operator."""
    return op.parts if isinstance(op, _DottedName) else op.rpartition(".")[::2]


def attributes_meant(node: Node, known: Container[str]) -> Mapping[str, Any]:
    """Leave out the unknown attributes of an operator whose schema lets them pass."""
    if node.op not in _ALLOW_UNKNOWN_ATTRIBUTES:
        return node.attributes
    return {name: value for name, value in node.attributes.items() if name in known}


def check_known(node: Node) -> None:
    """Refuse an operator that the installed `onnx` says has changed since core was made."""
    domain, bare = split_op(node.op)
    newest = newest_opset(domain)
    if newest is None or node.opset is None or node.opset <= newest:
        return
    from onnx import defs

    if defs.has(bare, node.opset, domain):
        version = defs.get_schema(bare, node.opset, domain).since_version
        if version > newest:
            raise UnknownOperatorError(
                f"{node.op} changed in opset {version}, and this opdock knows opsets up to "
                f"{newest}. Upgrade opdock, or export the model for an older opset."
            )


def refuse_if_of_one_build(op: str) -> None:
    """Say why an operator that nobody has registered is unknown, if no plugin is likely to help."""
    if op.startswith(_OF_ONE_BUILD):
        raise UnknownOperatorError(
            f"{op} belongs to one build of ONNX Runtime, which wrote it when it optimised the "
            "model for one machine. Use the original model."
        ) from None
