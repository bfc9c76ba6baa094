"""Models whose opsets do not fit core's table."""

from opdock_core import UnknownOperatorError
from opdock_core.planning import newest_opset
from opdock_graph._graph import Node


def opset_meant(op: str, stated: int | None) -> int | None:
    """ONNX Runtime's optimiser writes LayerNormalization at opsets that do not have it yet."""
    return max(stated, 17) if op == "LayerNormalization" and stated else stated


def check_known(node: Node) -> None:
    """Refuse an operator that the installed `onnx` says has changed since core was made."""
    domain, _, bare = node.op.rpartition(".")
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
