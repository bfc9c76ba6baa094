"""Walk a region's nodes, and fuse them into loops."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from opdock_graph._fusion.expressions import Buffer, View
from opdock_graph._fusion.index_checks import check_unread_indices
from opdock_graph._fusion.lazy_tensor import Tensor, dense_strides
from opdock_graph._fusion.ops.table import LOWERINGS, LoweringContext, dtype_of
from opdock_graph._fusion.schedule import Schedule, is_repeatable
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._shapes.facts import Fact


def lower(region: Graph, facts: Mapping[str, Fact], schedule: Schedule) -> None:
    """Add the stores that compute a region's outputs to a schedule."""
    places = {}
    for position, value in enumerate((*region.inputs, *region.outputs), 1):
        fact = facts[value.name]
        buffer = Buffer(dtype_of(fact), position=position)
        places[value.name] = Tensor.of(View(buffer, 0, dense_strides(fact.dims)), fact.dims)
    tensors = {value.name: places[value.name] for value in region.inputs}
    _lower_nodes(region, facts, schedule, tensors, places)
    check_unread_indices(schedule)
    schedule.drop_unread_repeats()


def _lower_nodes(
    region: Graph,
    facts: Mapping[str, Fact],
    schedule: Schedule,
    tensors: dict[str, Tensor],
    places: dict[str, Tensor],
) -> None:
    """Lower a graph, given the tensors that it reads and the places of its inputs and outputs."""
    shared, reduced = _sharing(region)
    uses = Counter(name for node in region.nodes for name in node.inputs)
    unshared = {
        name for name, count in uses.items() if count == 1 and schedule.weights.tensor(name)
    }
    for node in reversed(region.nodes):
        # An input that nothing else reads is made where the result must end up.
        if LOWERINGS[node.op].in_place and node.outputs[0] in places and uses[node.inputs[0]] == 1:
            places.setdefault(node.inputs[0], places[node.outputs[0]])
    borders = _borders(region) if schedule.capabilities.channels_last else {}

    def tensor(name: str) -> Tensor | None:
        return (
            schedule.latest(tensors[name])
            if name in tensors and name
            else schedule.weights.tensor(name)
        )

    for node in region.nodes:
        given = [facts[name] if name else None for name in node.inputs]
        wanted = [facts[name] for name in node.outputs]
        ctx = LoweringContext(
            schedule, node, given, wanted, unshared, places, borders, facts, _lower_nodes
        )
        results = LOWERINGS[node.op].function(ctx, *map(tensor, node.inputs))
        for name, result in zip(
            node.outputs, results if isinstance(results, list) else [results], strict=False
        ):
            if schedule.capabilities.rounds_halves:
                result = result.cast(dtype_of(facts[name]))
            if name in places:
                if result is not places[name]:
                    schedule.store(result, places[name])
                result = places[name]
            elif name in shared and name in borders and not result.is_leaf:
                result = schedule.with_halo(result, borders[name])
            elif not is_repeatable(result) and (
                name in shared or (name in reduced and result.has_matmul)
            ):
                result = schedule.materialize(result)
            tensors[name] = result


def _borders(region: Graph) -> dict[str, list[tuple[int, int]]]:
    """Return for each input of padded convolutions a border that serves them all."""
    widest: dict[str, list[int]] = {}
    for node in region.nodes:
        if any(pads := LOWERINGS[node.op].input_padding(node.attributes)):
            widest[node.inputs[0]] = list(map(max, pads, widest.get(node.inputs[0], pads)))
    return {
        name: [(0, 0), (0, 0), *zip(pads, pads[len(pads) // 2 :], strict=False)]
        for name, pads in widest.items()
    }


def _sharing(region: Graph) -> tuple[set[str], set[str]]:
    """Find the values with several readers: those in different kernels, and in one that reduces.

    The first are stored at once. The second are too if they hold a matmul, which no pass over a
    row can repeat. Any other value is left to its readers, and one kernel computes it once.
    """
    readers: dict[str, set[Node]] = defaultdict(set)
    kernel_of: dict[Node, Node] = {}
    outputs = {value.name for value in region.outputs}
    reducing: set[Node] = set()
    shared: set[str] = set()
    for node in reversed(region.nodes):
        kernels = {kernel_of[reader] for name in node.outputs for reader in readers[name]}
        fusible = all(LOWERINGS[r.op].fuses for name in node.outputs for r in readers[name])
        joins = len(kernels) == 1 and fusible and outputs.isdisjoint(node.outputs)
        kernel_of[node] = kernels.pop() if joins and LOWERINGS[node.op].fuses else node
        if not joins:
            shared.update(name for name in node.outputs if len(readers[name]) > 1)
        if LOWERINGS[node.op].reduces:
            reducing.add(kernel_of[node])
        for name in filter(None, node.inputs):
            readers[name].add(node)
    reduced = {
        name
        for name, nodes in readers.items()
        if len(nodes) > 1 and any(kernel_of[node] in reducing for node in nodes)
    }
    return shared, reduced
