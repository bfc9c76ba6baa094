"""Which provider runs each node of a model."""

from opdock.ort._providers import provider_name
from opdock_core import DeviceOption, registry
from opdock_graph import Graph, Node
from opdock_graph.inspecting import survey
from opdock_kernel.classes import frozen


@frozen
class OrtEpAssignedNode:
    """A node of the model."""

    #: The node's name.
    name: str
    #: Its operator's domain; "" for the default one.
    domain: str
    #: Its operator's name in that domain.
    op_type: str


@frozen
class OrtEpAssignedSubgraph:
    """The nodes that one step runs."""

    #: The provider of the step's device.
    ep_name: str
    _nodes: tuple[OrtEpAssignedNode, ...]

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        """Return the nodes, in order."""
        return list(self._nodes)


def assignment(graph: Graph, device: DeviceOption, fallback: bool) -> list[OrtEpAssignedSubgraph]:
    def assigned(node: Node) -> OrtEpAssignedNode:
        domain, _, op_type = node.op.rpartition(".")
        return OrtEpAssignedNode(node.name, domain, op_type)

    return [
        OrtEpAssignedSubgraph(
            provider_name(each.step.device.device_type),
            tuple(map(assigned, dict.fromkeys(part.node for part in each.parts))),
        )
        for each in survey(graph, registry.target(device), fallback=fallback).steps
        if each.step
    ]
