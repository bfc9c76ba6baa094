"""Build a graph node by node, knowing as much as can be known of each value."""

import itertools
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import attrs
import numpy as np

from opdock_core import (
    ArgumentError,
    Call,
    DeviceOption,
    OpdockError,
    Schema,
    Spec,
    UnknownOperatorError,
    dtype_code,
)
from opdock_core.planning import (
    Body,
    Decision,
    Held,
    Interceptor,
    Placeholder,
    Target,
    decide,
    signal_error,
)
from opdock_graph._errors import UnknownError
from opdock_graph._ir.graph import Graph, Node, Value
from opdock_graph._ir.op_names import attributes_meant, refuse_if_of_one_build
from opdock_graph._shapes.control_flow import settled
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.inference import has_rule, infer, typed_outputs
from opdock_graph._sizes import Dim, Size, Symbol, size_of, symbols_in
from opdock_graph._sizes.opaque import GuardedSize
from opdock_graph._sizes.reasoner import Reasoner
from opdock_graph._tracing.python_operators import PythonOperators

# A device with no kernels: what is decided for it is what the operator itself means.
_NOWHERE = DeviceOption("_nowhere")
#: Each round of a loop's inference goes through all the loops inside it again.
_MAX_INFERRED_DEPTH = 4


class Traced(PythonOperators):
    """A value of the graph being built, as a body or a traced function holds it."""

    def __init__(self, builder: "Builder", name: str) -> None:
        self.builder = builder
        self.name = name
        self._fact = builder.facts[name]
        super().__init__(self._fact.spec)

    @property
    def dtype(self) -> np.dtype[Any] | None:
        if self._fact.dtype is None:
            raise UnknownError(f"The dtype of {self.name!r} is known only when the graph runs.")
        return self._fact.dtype

    @property
    def ndim(self) -> int:
        return len(self._fact.dims)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(GuardedSize.around, self._fact.dims))


class Builder(Interceptor):
    """Names values and holds their facts. It records each `Functional` call as a node."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.facts: MutableMapping[str, Fact] = {}
        #: For each symbol, the value and the axis whose size it is.
        self.sources: MutableMapping[Symbol, tuple[str, int]] = {}
        self.nodes: list[Node] = []
        self.reasoner = Reasoner()
        self._bare = attrs.evolve(target, device=_NOWHERE, engines=None)
        self._taken: set[str] = set()
        self._numbers = itertools.count()
        #: The operators whose bodies are being run.
        self.expanding: frozenset[Schema] = frozenset()
        #: The builders of the graphs around this one, whose values it may capture.
        self.around: tuple[Builder, ...] = ()
        #: What the names of the graph being added mean here, for the subgraphs that capture them.
        self.scope: dict[str, str] = {}

    def nest_in(self, outer: "Builder") -> None:
        """Become the builder of a subgraph."""
        self.around, self.expanding = (*outer.around, outer), outer.expanding
        self.facts, self.sources = ChainMap({}, outer.facts), ChainMap({}, outer.sources)
        self._numbers = outer._numbers

    def new_name(self, stem: str) -> str:
        return self.claim(f"{stem}_{next(self._numbers)}")

    def claim(self, name: str) -> str:
        """Reserve a name for a value that is not defined yet, or if it is taken, one like it."""
        if name in self._taken or name in self.facts:
            return self.new_name(name)
        self._taken.add(name)
        return name

    def define(self, name: str, fact: Fact) -> str:
        """Record a value. Each size that other values do not fix becomes a symbol of its own."""
        if fact.shape is not None and any(isinstance(size, Size) for size in fact.shape):
            shape = tuple(self._sourced(size, name, axis) for axis, size in enumerate(fact.shape))
            fact = fact if shape == fact.shape else attrs.evolve(fact, shape=shape)
        if fact.symbolic is not None and not self._can_compute(fact.symbolic.flat):
            fact = attrs.evolve(fact, symbolic=None)
        self.facts[name] = fact
        return name

    def _sourced(self, size: Dim, name: str, axis: int) -> Dim:
        if isinstance(size, int) or self._can_compute([size]):
            return size
        symbol = Symbol()
        self.sources[symbol] = name, axis
        return size_of(symbol)

    def _can_compute(self, sizes: Iterable[Dim]) -> bool:
        return all(symbol in self.sources for symbol in symbols_in(sizes))

    def define_input(self, value: Value) -> None:
        """Add an input of the graph, with a symbol for each open size.

        Two sizes with the same name are not promised to be equal, so each gets a symbol.
        """
        if value.container is not None:
            kinds = {"seq": "sequence", "map": "map"}
            self.define(value.name, Fact(kind=kinds.get(value.container[:3], "tensor")))
            return
        sizes = [n if isinstance(n, int) else self.reasoner.unknown() for n in value.shape or ()]
        self.define(value.name, Fact(value.dtype, None if value.shape is None else tuple(sizes)))

    def name_of(self, value: Any) -> str:
        """Return the name of a traced value, making a constant of an array."""
        if value is None:
            return ""
        if isinstance(value, list):
            items = [self.name_of(item) for item in value]
            return self.add_call("SequenceConstruct" if items else "SequenceEmpty", items)
        if isinstance(value, Held) and self.around:
            return self.name_of(value._value)
        if isinstance(value, Placeholder):
            if not isinstance(value, Traced) or value.builder not in (self, *self.around):
                raise UnknownError(f"{value!r} belongs to another trace. Pass it as an argument.")
            return value.name
        constant = np.array(self.target.place(value, host=True))
        constant.flags.writeable = False
        return self.define(self.new_name("constant"), Fact.of(constant))

    def adopt(self, value: Any) -> Any:
        if not _has_sizes(value):
            return value
        if not all(isinstance(item, GuardedSize | int | np.integer) for item in _items(value)):
            raise UnknownError(f"{value!r} mixes sizes that are not fixed with other data.")
        sizes = np.array([GuardedSize.inside(n, self.reasoner) for n in _items(value)], object)
        shape = () if isinstance(value, GuardedSize) else -1
        return Traced(self, self.add_sizes(sizes.reshape(shape)))

    def convert(
        self, schema: Schema, given: Sequence[Any], keywords: Mapping[str, Any]
    ) -> list[Any]:
        """Convert the arguments of a traced call to values of the graph.

        A size that is not fixed takes the dtype that a Python integer would in its place.
        """
        for name, value in keywords.items():
            if _has_sizes(value):
                raise UnknownError(f"{schema.name}: {name}= needs sizes that are fixed.")
        ones = [
            (1 if isinstance(x, GuardedSize) else [1] * len(x)) if _has_sizes(x) else x
            for x in given
        ]
        inputs = super().convert(schema, ones, keywords)
        for position, value in enumerate(given):
            if _has_sizes(value):
                name, dtype = self.adopt(value).name, inputs[position].dtype
                if dtype != np.int64:
                    name = self.add_call("Cast", [name], to=dtype_code(dtype))
                inputs[position] = Traced(self, name)
        if any(map(callable, keywords.values())):
            # A subgraph is built by a subclass.
            from opdock_graph._tracing.subgraph_functions import trace_functions

            trace_functions(self, schema, inputs, keywords)
        return inputs

    def add_sizes(self, content: Any) -> str:
        """Define an int64 value whose elements are symbolic sizes."""
        fact = Fact(np.dtype(np.int64), content.shape, symbolic=content)
        return self.define(self.new_name("sizes"), fact)

    def call(
        self,
        schema: Schema,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        wanted: tuple[bool, ...],
    ) -> Sequence[Any]:
        outputs = [self.new_name(schema.name.rpartition(".")[2]) for _ in wanted]
        given = {name: value for name, value in attributes.items() if value is not None}
        node = Node(schema.name, map(self.name_of, inputs), outputs, given, opset=schema.version)
        if captured := [name for graph in node.subgraphs() for name in graph.captures()]:
            self.scope = {name: name for name in captured}
        return [Traced(self, name) for name in self.add(node)]

    def add_call(self, op: str, inputs: Sequence[str], **attributes: Any) -> str:
        return self.add(Node(op, inputs, [self.new_name(op)], attributes))[0]

    def add(self, node: Node) -> Sequence[str]:
        """Add a node whose inputs are defined, and return the names that hold its outputs."""
        call = self.describe(node)
        for name, fact in zip(node.outputs, self.infer(call, node.inputs), strict=False):
            self.define(name, fact)
        self.nodes.append(node)
        return node.outputs

    def describe(self, node: Node, origin: str = "call") -> Call:
        """Check a node against its schema."""
        try:
            schema = self.target.snapshot.schema(node.op, node.opset)
        except UnknownOperatorError:
            refuse_if_of_one_build(node.op)
            raise
        inputs = list(node.inputs)
        while inputs and not inputs[-1]:
            inputs.pop()
        specs = schema.pad_inputs([self.facts[name].spec if name else None for name in inputs])
        schema.bind_types(specs)
        wanted = [bool(name) for name in node.outputs]
        while len(wanted) > 1 and not wanted[-1] and not schema.outputs[-1].variadic:
            wanted.pop()
        schema.check_output_count(len(wanted))
        attributes = schema.bind_attributes(attributes_meant(node, schema.attributes))
        return Call(schema, tuple(specs), attributes, tuple(wanted), self.target.device, origin)

    def infer(self, call: Call, names: Sequence[str]) -> list[Fact]:
        """Infer by the operator's rule, or else by following its body."""
        inputs = [self.facts[name] if name else None for name in padded(names, call)]
        count = len(call.wanted)
        if call.op in ("If", "Loop", "Scan") and "directions" not in call.attributes:
            return [*self._infer_control_flow(call, inputs), *[Fact()] * count][:count]
        try:
            form = self.meaning(call)
        except ArgumentError:
            # An old form that cannot be rewritten may still have a kernel of its own.
            return infer(self.reasoner, call.schema, inputs, call.attributes, count)
        schema = form.call.schema
        if form.body is None or (has_rule(schema) and not form.adapts):
            inputs += [None] * (len(form.call.inputs) - len(inputs))
            return infer(self.reasoner, schema, inputs, form.call.attributes, count)
        scratch = Builder(self.target)
        scratch.sources, scratch.expanding = ChainMap({}, self.sources), self.expanding
        scratch.facts = {name: self.facts[name] for name in names if name}
        try:
            results = scratch.expand(form.body, form.call, names)
        except UnknownError:
            return typed_outputs(call.schema, inputs, count)
        facts = [scratch.facts[name] if name else Fact() for name in results]
        # What the body computes is not what a kernel must give, so only its type is kept.
        return [Fact(fact.dtype, fact.shape, fact.kind) for fact in facts]

    def _infer_control_flow(self, call: Call, inputs: Sequence[Fact | None]) -> list[Fact]:
        def run(key: str, own: Sequence[Fact]) -> list[Fact]:
            graph, inner = call.attributes[key], Builder(self.target)
            inner.nest_in(self)
            for value, fact in zip(graph.inputs, own, strict=True):
                inner.define(value.name, fact)
            inner.follow(graph)
            return [inner.facts.get(value.name, Fact()) for value in graph.outputs]

        if len(self.around) >= _MAX_INFERRED_DEPTH:
            return []
        try:
            return settled(call.op, call.attributes, [x or Fact() for x in inputs], run)
        except (OpdockError, ValueError, IndexError):  # The planner says what is wrong.
            if signal_error():
                raise
            return []

    def follow(self, graph: Graph) -> None:
        """Infer what can be of a graph's values, under their own names. It need not be valid."""
        for name, array in graph.constants.items():
            self.define(name, Fact.of(array))
        for name in graph.captures():
            self.facts.setdefault(name, Fact())
        for node in graph.nodes:
            try:
                facts = self.infer(self.describe(node), node.inputs)
            except (OpdockError, ValueError):
                if signal_error():
                    raise
                facts = []
            for name, fact in zip(
                node.outputs, [*facts, *[Fact()] * len(node.outputs)], strict=False
            ):
                self.define(name, fact)

    def meaning(self, call: Call) -> Decision:
        """Return a call's newest form, or its adapter, and its body: no kernel has a say."""
        return decide(self._bare, call, self.expanding)

    def expand(self, body: Body, call: Call, names: Sequence[str]) -> list[str]:
        """Add the nodes of a body, and return the names of its results."""
        arguments = [Traced(self, name) if name else None for name in padded(names, call)]
        outer, self.expanding = self.expanding, self.expanding | {call.schema}
        try:
            return [self.name_of(result) for result in self.run_body(body, call, arguments)]
        finally:
            self.expanding = outer

    def value(self, name: str) -> Value:
        """Describe a value, with each symbolic size as a name."""
        fact = self.facts[name]

        def spelled(sizes: Iterable[Dim]) -> tuple[int | str, ...]:
            return tuple(str(size) if isinstance(size, Size) else int(size) for size in sizes)

        shape = None if fact.shape is None else spelled(fact.shape)
        elements = None if fact.symbolic is None else spelled(fact.symbolic.flat)
        container = {"sequence": "seq(tensor(undefined))", "map": "map"}.get(fact.kind)
        return Value(name, fact.dtype, shape, container, elements)


def infer_call(target: Target, call: Call, inputs: Sequence[Fact | None]) -> list[Fact]:
    """Infer the outputs of a lone call, which may be of an old form."""
    builder = Builder(target)
    names = ["" if x is None else builder.define(builder.new_name("x"), x) for x in inputs]
    return builder.infer(call, names)


def _items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _has_sizes(value: Any) -> bool:
    return any(isinstance(item, GuardedSize) for item in _items(value))


def padded(names: Sequence[str], call: Call) -> list[str]:
    """Return a name, or "", for each input of the call."""
    return [*names, *[""] * len(call.inputs)][: len(call.inputs)]


def fact_of(spec: Spec) -> Fact:
    return Fact(spec.dtype, spec.shape, spec.kind)
