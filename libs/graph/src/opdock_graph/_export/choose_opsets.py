"""Choose one opset for each domain: the file's own, or else the oldest that changes no meaning.

Needs the calls from `define_composites`. Leaves the opsets in the headers of the graph and of its
functions, and each node as that opset spells it.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from opdock_core import ArgumentError, Call, Schema, Spec, UnknownOperatorError, dtype_code
from opdock_core.planning import Target, adapter_for, newest_opset
from opdock_graph._errors import ModelError
from opdock_graph._export.bodies_as_functions import Calls, is_standard
from opdock_graph._ir.graph import Function, Graph, Node, nodes_in
from opdock_graph._ir.op_names import split_op
from opdock_graph._passes.shadowing import remove_shadowing

# Older opsets differ in ways that no signature shows, such as whether an axis may be negative.
_OLDEST = 13
# Operators whose adapters only restrict or widen the old form, as its schema or `_NEEDS` shows.
_SAME_MEANING = ("Gemm", "ReduceLogSum", "ReduceLogSumExp")
_FNUZ = ("float8_e4m3fnuz", "float8_e5m2fnuz")
_REDUCTIONS = {"max": 18, "min": 18, "mean": 29}
#: The opset that a call needs for what came with no change of signature.
_NEEDS: dict[str, Callable[[Mapping[str, Any], Sequence[Any]], int]] = {
    "Gemm": lambda a, x: 29 * (x[0].ndim != 2),
    "Mod": lambda a, x: 28 * (not a["fmod"] and "int" not in (x[0].type_name or "")),
    "Pad": lambda a, x: 19 * (a["mode"] == "wrap"),
    "Resize": lambda a, x: 19 * (a.get("coordinate_transformation_mode") == "half_pixel_symmetric"),
    "ScatterElements": lambda a, x: _REDUCTIONS.get(a.get("reduction", ""), 0),
    "ScatterND": lambda a, x: _REDUCTIONS.get(a.get("reduction", ""), 0),
    # Older opsets keep a last window that starts in the padding.
    **dict.fromkeys(
        ["AveragePool", "LpPool", "MaxPool"], lambda a, x: 22 * bool(a.get("ceil_mode"))
    ),
    "Identity": lambda a, x: 16 * (x[0].type_name in (None, "sequence")),
    # Only this opset defines a shift by the whole width or more.
    "BitShift": lambda a, x: 28,
    **dict.fromkeys(["Optional", "OptionalGetElement", "OptionalHasElement"], lambda a, x: 18),
}


def stamp_opsets(graph: Graph, calls: Calls, target: Target, *, must: bool = False) -> Graph | None:
    """Return None, or with `must` raise, if no one opset suits all the nodes."""
    stated = graph.header.opsets
    scopes = [graph, *(function.graph for function in graph.functions())]
    by_domain: dict[str, list[Node]] = defaultdict(list)
    for scope in scopes:
        # A function from a file keeps its own opsets, unless the graph around it changes them.
        if scope is graph or calls or not scope.header.opsets:
            for node in nodes_in(scope):
                by_domain[split_op(node.op)[0]].append(node)
        if calls and scope is not graph and scope.constants:
            by_domain[""] += _as_constant_nodes(scope, calls, target)
    opsets = dict(stated)
    for domain, nodes in by_domain.items():
        newest = newest_opset(domain) or max(node.opset or _newest(node, target) for node in nodes)
        order = [stated[domain]] if domain in stated else []
        # ONNX Runtime reads nothing before opset 7.
        order += [*range(_OLDEST, newest + 1), *range(7, _OLDEST)] if not domain else []
        order += range(1, newest + 1) if newest_opset(domain) else [newest]
        fitting = (n for n in order if all(_fits(node, n, calls, target) for node in nodes))
        if (opset := next(fitting, None)) is not None:
            opsets[domain] = opset
        elif must:
            odd = next(node for node in nodes if not _fits(node, newest, calls, target))
            raise ModelError(
                f"A file has one opset for each domain, but {odd.op} in node {odd.label!r} means "
                f"something else at {newest}, which other nodes need. Use one opset throughout."
            )
        else:
            return None
    if not calls:
        return _with_opsets(graph, {"": _OLDEST, **opsets} if not stated else opsets)
    opsets.setdefault("", _OLDEST)
    return _with_opsets(_Restamper(opsets, calls, target).graph(graph), opsets)


def _with_opsets(graph: Graph, opsets: Mapping[str, int]) -> Graph:
    return attrs.evolve(graph, header=attrs.evolve(graph.header, opsets=opsets))


def _newest(node: Node, target: Target) -> int:
    return max((schema.version for schema in target.snapshot.versions(node.op)), default=1)


def _as_constant_nodes(scope: Graph, calls: Calls, target: Target) -> list[Node]:
    """Turn a function's constants into Constant nodes.

    A function has no weights, and Constant has not always had every dtype.
    """
    schema, nodes = target.snapshot.schema("Constant"), []
    for dtype in {array.dtype for array in scope.constants.values()}:
        nodes.append(Node("Constant", [], ["constant"]))
        calls[nodes[-1]] = Call(schema, (), {}, (True,), target.device), [Spec(dtype)]
    return nodes


def _fits(node: Node, opset: int, calls: Calls, target: Target) -> bool:
    """Whether the node means the same at this opset."""
    snapshot = target.snapshot
    if node.opset == opset:
        return True
    if node.function is not None or not snapshot.versions(node.op):
        return node.function is not None or node.opset is None
    try:
        own, other = snapshot.schema(node.op, node.opset), snapshot.schema(node.op, opset)
    except UnknownOperatorError:
        return False
    if own is other or not (is_standard(own) and is_standard(other)):
        return own is other
    if (node.op, own.version) == ("Scan", 8):  # It has a batch axis, and no adapter.
        return False
    differs = adapter_for(own) is not adapter_for(other) and not _same_adapter(own, other)
    if differs and not _is_plain_cast(node, calls):
        if node.op not in _SAME_MEANING or (own.version < other.version and node.op != "Gemm"):
            return False
    if other.version > own.version:
        return node.attributes.keys() <= other.attributes.keys()
    is_checked = node in calls and opset >= (1 if own.domain else _OLDEST)
    return is_checked and _has_older_form(*calls[node], other, opset)


def _is_plain_cast(node: Node, calls: Calls) -> bool:
    """Whether a node is a cast that means the same at every opset.

    Only casts to the FNUZ types have changed their meaning.
    """
    if node.op == "Cast":
        return node.attributes.get("to") not in [dtype_code(name) for name in _FNUZ]
    return node.op == "CastLike" and (node not in calls or calls[node][1][0].type_name not in _FNUZ)


def _same_adapter(one: Schema, other: Schema) -> bool:
    first, second = adapter_for(one), adapter_for(other)
    return first is not None and second is not None and first.function is second.function


def _has_older_form(call: Call, outputs: list[Spec], older: Schema, opset: int) -> bool:
    own, inputs = call.schema, list(call.inputs)
    if call.op in _NEEDS and opset < _NEEDS[call.op](call.attributes, inputs):
        return False
    for name, value in call.attributes.items():
        if name not in older.attributes and own.attributes[name].is_set(value):
            return False
    while inputs and inputs[-1] is None:
        inputs.pop()
    try:
        older.check_output_count(len(outputs))
        bound = older.bind_types(older.pad_inputs(inputs))
    except ArgumentError:
        return False
    for position, spec in enumerate(outputs):
        allowed = older.output_types(position, bound)
        if spec.type_name is not None and allowed is not None and spec.type_name not in allowed:
            return False
    # Where a dtype is not known, it may be one that only the newer form has.
    unknown = any(spec and spec.type_name is None for spec in (*inputs, *outputs))
    return not unknown or older.types == own.types


class _Restamper:
    def __init__(self, opsets: Mapping[str, int], calls: Calls, target: Target) -> None:
        self._opsets, self._calls, self._snapshot = opsets, calls, target.snapshot
        self._functions: dict[Function, Function] = {}

    def graph(self, graph: Graph) -> Graph:
        return attrs.evolve(graph, nodes=map(self._node, graph.nodes))

    def _function(self, function: Function) -> Function:
        if function not in self._functions:
            used = {"", *(split_op(node.op)[0] for node in nodes_in(function.graph))}
            opsets = {domain: n for domain, n in self._opsets.items() if domain in used}
            graph = _with_opsets(remove_shadowing(self.graph(function.graph)), opsets)
            self._functions[function] = attrs.evolve(function, graph=graph)
        return self._functions[function]

    def _node(self, node: Node) -> Node:
        opset, inputs = self._opsets[split_op(node.op)[0]], list(node.inputs)
        attributes = {
            key: self.graph(value) if isinstance(value, Graph) else value
            for key, value in node.attributes.items()
        }
        if node in self._calls and is_standard(own := self._calls[node][0].schema):
            # Defaults are left out: other runtimes refuse some of them when they are spelled out.
            new = self._snapshot.schema(node.op, opset).attributes
            attributes = {
                key: value
                for key, value in {**self._calls[node][0].attributes, **attributes}.items()
                if key in new and (new[key].required or _differs(own, new, key, value))
            }
            while inputs and not inputs[-1] and not own.inputs[-1].variadic:
                inputs.pop()
        function = node.function and self._function(node.function)
        return Node(node.op, inputs, node.outputs, attributes, node.name, opset, function)


def _differs(own: Schema, new: Mapping[str, Any], key: str, value: Any) -> bool:
    if (own.name, key) == ("MeanVarianceNormalization", "axes"):
        return True  # ONNX's own checker does not fill this default in.
    return bool(own.attributes[key].is_set(value) or new[key].is_set(value))
