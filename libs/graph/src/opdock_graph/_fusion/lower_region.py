"""Walk a region's nodes, and fuse them into loops."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from opdock_graph._fusion.index_checks import check_unread_indices
from opdock_graph._fusion.lazy_tensor import Buffer, Tensor, View, dense_strides
from opdock_graph._fusion.ops.table import LOWERINGS, LoweringContext
from opdock_graph._fusion.ops.windows import channels_last
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._shapes.facts import Fact


def lower(region: Graph, facts: Mapping[str, Fact], schedule: Schedule) -> None:
    places = {}
    for position, value in enumerate((*region.inputs, *region.outputs), 1):
        fact = facts[value.name]
        buffer = Buffer(fact.dtype, position=position)  # type: ignore[arg-type]
        places[value.name] = Tensor.of(View(buffer, 0, dense_strides(fact.dims)), fact.dims)
    tensors = {value.name: places[value.name] for value in region.inputs}
    shared, reduced = _sharing(region)
    uses = Counter(name for node in region.nodes for name in node.inputs)
    unshared = {
        name for name, count in uses.items() if count == 1 and schedule.weights.tensor(name)
    }
    for node in reversed(region.nodes):
        # A cache that nothing else reads is made where it must end up, and is written in place.
        if node.op == "TensorScatter" and node.outputs[0] in places and uses[node.inputs[0]] == 1:
            places.setdefault(node.inputs[0], places[node.outputs[0]])
    borders = _borders(region) if schedule.panel_width else {}

    def tensor(name: str) -> Tensor | None:
        return (
            schedule.latest(tensors[name])
            if name in tensors and name
            else schedule.weights.tensor(name)
        )

    for node in region.nodes:
        given = [facts[name] if name else None for name in node.inputs]
        shapes = [facts[name].dims for name in node.outputs]
        ctx = LoweringContext(schedule, node, given, shapes, unshared, places)
        results = LOWERINGS[node.op].function(ctx, *map(tensor, node.inputs))
        for name, result in zip(
            node.outputs, results if isinstance(results, list) else [results], strict=False
        ):
            if result.dtype != facts[name].dtype:
                result = schedule.rounded(result, facts[name].dtype)
            if name in places:
                if result is not places[name]:
                    schedule.store(result, places[name])
                result = places[name]
            elif name in shared and name in borders and not result.is_leaf:
                result = schedule.with_halo(result, borders[name], channels_last(len(result.shape)))
            elif not result.is_leaf and (
                name in shared or (name in reduced and result.has_product)
            ):
                result = schedule.materialize(result)
            tensors[name] = result
    check_unread_indices(schedule)
    schedule.drop_unread_repeats()


def _borders(region: Graph) -> dict[str, list[tuple[int, int]]]:
    """Return for each input of padded convolutions a border that serves them all."""
    widest: dict[str, list[int]] = {}
    for node in region.nodes:
        if node.op == "Conv" and node.attributes["auto_pad"] == "NOTSET":
            if any(pads := node.attributes["pads"] or []):
                widest[node.inputs[0]] = list(map(max, pads, widest.get(node.inputs[0], pads)))
    return {
        name: [(0, 0), (0, 0), *zip(pads, pads[len(pads) // 2 :], strict=False)]
        for name, pads in widest.items()
    }


def _sharing(region: Graph) -> tuple[set[str], set[str]]:
    """Find the values with several readers: those in different kernels, and in one that reduces.

    The first are stored at once. The second are too if they hold a product, which no pass over a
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
