"""Give each composite operator that other runtimes lack its body, as a function.

Needs sorted nodes. Leaves the nodes of a file as they were read. Calls whose bodies come out the
same share a function, so there is one for each arity, set of attributes and, if it matters, dtype.
"""

import itertools
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from opdock_core import ArgumentError, Call, Schema, Spec, UnknownOperatorError
from opdock_core.planning import Body, Target, adapter_for, attributes_key, newest_opset
from opdock_graph._errors import ModelError, UnknownError
from opdock_graph._ir.graph import Function, Graph, Node, Value, nodes_in
from opdock_graph._ir.op_names import split_op
from opdock_graph._shapes.facts import Fact
from opdock_graph._tracing.builder import Builder, Traced, fact_of, padded
from opdock_graph._tracing.trace import Recorder

#: For the nodes that were looked at, the call and what is known of its outputs.
Calls: TypeAlias = dict[Node, tuple[Call, list[Spec]]]
#: The domain of functions whose operators have none, or one where ONNX Runtime has its own.
_OWN_DOMAIN = "opdock"


def define_composites(
    graph: Graph, target: Target, *, adapt: bool = False, bodies: bool = False
) -> tuple[Graph, Calls]:
    """Define each operator that has only a body as a function of the model.

    With `adapt`, each old form whose meaning has changed becomes a function of new forms too. With
    `bodies`, so does each third party's operator that was read from a file.
    """
    definer = _Definer(target, graph.header.opsets, adapt, bodies)
    if not (adapt or bodies) and all(map(definer.is_as_read, nodes_in(graph))):
        return graph, {}
    return definer.graph(graph, {}, frozenset()), definer.calls


class _Definer:
    def __init__(
        self, target: Target, stated: Mapping[str, int], adapt: bool, bodies: bool
    ) -> None:
        self._target, self._stated, self._adapt, self._bodies = target, stated, adapt, bodies
        self._functions: dict[Hashable, Function] = {}
        self.calls: Calls = {}

    def is_as_read(self, node: Node) -> bool:
        domain = split_op(node.op)[0]
        if node.function or domain not in self._stated:
            return bool(node.function or (self._stated and domain and not self._is_known(node)))
        return node.opset == self._stated[domain]

    def _is_known(self, node: Node) -> bool:
        return bool(self._target.snapshot.versions(node.op))

    def graph(self, graph: Graph, around: Mapping[str, Spec], open_: frozenset[Schema]) -> Graph:
        builder = Builder(self._target)
        for name, spec in around.items():
            builder.define_input(Value(name, spec.dtype, spec.shape))
            if spec.kind != "tensor":
                builder.define(name, fact_of(spec))
        for value in graph.inputs:
            builder.define_input(value)
        for name, array in graph.constants.items():
            builder.define(name, Fact.of(array))
        return attrs.evolve(graph, nodes=[self._node(n, builder, open_) for n in graph.nodes])

    def _node(self, node: Node, builder: Builder, open_: frozenset[Schema]) -> Node:
        if any(node.subgraphs()):
            around = {name: builder.facts[name].spec for name in node.reads()}
            attributes = {
                key: self.graph(value, around, open_) if isinstance(value, Graph) else value
                for key, value in node.attributes.items()
            }
            node = attrs.evolve(node, attributes=attributes)
        builder.facts.update(dict.fromkeys(filter(None, node.outputs), Fact()))
        if node.function is not None:
            return node
        try:
            call = builder.describe(node)
            has_graphs = any(node.subgraphs())
            facts = (
                [Fact() for _ in call.wanted] if has_graphs else builder.infer(call, node.inputs)
            )
        except UnknownOperatorError:
            return node
        except (ArgumentError, ValueError) as error:
            raise ModelError(f"Node {node.label!r} is not valid: {error}") from None
        for name, fact in zip(node.outputs, facts, strict=False):
            builder.define(name, fact)
        body = self._body(node, call)
        if body is not None and call.schema not in open_:
            try:
                return self._as_function(node, call, body, open_ | {call.schema})
            except UnknownError as error:
                warnings.warn(
                    f"{node.op} in node {node.label!r} is saved without its body, so other "
                    f"runtimes may not run it. {error}",
                    stacklevel=2,
                )
        self.calls[node] = call, [fact.spec for fact in facts]
        return node

    def _body(self, node: Node, call: Call) -> Body | None:
        schema = call.schema
        if is_standard(schema):
            # An operator whose newest form has an adapter is one that ONNX has withdrawn.
            withdrawn = adapter_for(self._target.snapshot.versions(node.op)[-1]) is not None
            return adapter_for(schema) if self._adapt or withdrawn else None
        # Core's own operators lie in ONNX's domain, whose opset every file states.
        is_wanted = self._bodies and schema.plugin != "opdock-graph"
        if schema.plugin != "opdock-core" and self.is_as_read(node) and not is_wanted:
            return None
        return self._target.snapshot.bodies.get((node.op, schema.version))

    def _as_function(self, node: Node, call: Call, body: Body, open_: frozenset[Schema]) -> Node:
        traced = _traced(body, attrs.evolve(call, wanted=(True,) * len(call.wanted)), self._target)
        defined = self.graph(traced, {}, open_)
        key = node.op, attributes_key(call.attributes), _outline(defined)
        if key not in self._functions:
            domain, bare = split_op(node.op)
            is_free = newest_opset(domain) is None and domain != "com.microsoft"
            stem = node.op if is_free else f"{_OWN_DOMAIN}.{bare}"
            taken = {function.op for function in self._functions.values()}
            names = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
            op = next(name for name in names if name not in taken)
            self._functions[key] = Function(op, defined, dict.fromkeys(call.attributes))
        function = self._functions[key]
        # The body has its attributes built in. They stay for whoever has a kernel of this name.
        given = {name: value for name, value in call.attributes.items() if value is not None}
        inputs, outputs = padded(node.inputs, call), node.outputs[: len(call.wanted)]
        opset = call.schema.version if function.op == node.op else None
        return Node(function.op, inputs, outputs, given, node.name, opset, function)


def is_standard(schema: Schema) -> bool:
    """Whether it is ONNX's. Core also declares gradients of its own, under bare names."""
    domain, bare = split_op(schema.name)
    return schema.plugin == "opdock-core" and bool(domain or not bare.endswith("Gradient"))


def _traced(body: Body, call: Call, target: Target) -> Graph:
    recorder = Recorder(target)
    inputs: list[Value] = []
    for index, spec in enumerate(call.inputs):
        spec = spec or Spec()
        container = {"sequence": "seq(tensor(undefined))", "map": "map"}.get(spec.kind)
        inputs.append(Value(f"input_{index}", spec.dtype, spec.shape, container))
        recorder.define_input(inputs[-1])
    arguments = [s and Traced(recorder, v.name) for s, v in zip(call.inputs, inputs, strict=True)]
    results = recorder.run_body(body, call, arguments)
    return recorder.finish(inputs, {f"output_{i}": x for i, x in enumerate(results)}, call.op)


def _outline(graph: Graph) -> Hashable:
    """Return what is equal for two traces that compute the same, whatever their inputs' shapes."""

    def key(attributes: Mapping[str, Any]) -> Hashable:
        return attributes_key(
            {k: _outline(v) if isinstance(v, Graph) else v for k, v in attributes.items()}
        )

    def names(side: Sequence[Value]) -> Hashable:
        return tuple(value.name for value in side)

    nodes = tuple((n.op, n.opset, n.inputs, n.outputs, key(n.attributes)) for n in graph.nodes)
    return names(graph.inputs), names(graph.outputs), nodes, key(graph.constants)
