"""Turn a function of `Functional` calls into a `Graph`."""

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from opdock_core import CPU, ArgumentError, Call, as_dtype, registry
from opdock_core.planning import Target, as_array
from opdock_graph._ir.graph import Graph, Node, Value
from opdock_graph._passes.dead_code import remove_dead_code, side_effects_in
from opdock_graph._passes.inlining import inline, recaptured
from opdock_graph._shapes.facts import Fact
from opdock_graph._sizes import Applied, Dim, Size, Symbol, applied_in
from opdock_graph._tracing.builder import Builder, Traced

_OPERATORS = {"min": "Min", "max": "Max", "times": "Mul", "truncdiv": "Div"}


def trace(function: Callable[..., Any], /, **inputs: Any) -> Graph:
    """Record the `Functional` calls that `function` makes.

    Each keyword names a parameter, and gives its `(dtype, shape)` or an example array. A size is
    an integer, a name or None. Outputs are named "output", or "output_0" and so on; return a dict
    or a named tuple to name them yourself.
    """
    declared = [_declare(name, description) for name, description in inputs.items()]
    try:
        inspect.signature(function).bind(**inputs)
    except TypeError as error:
        raise ArgumentError(f"trace needs a keyword for each parameter: {error}.") from None
    recorder = Recorder(registry.target(CPU))
    for value in declared:
        recorder.define_input(value)
    returned = recorder.run(function, **{name: Traced(recorder, name) for name in inputs})
    return recorder.finish(declared, _named(returned), getattr(function, "__name__", "graph"))


def _declare(name: str, description: Any) -> Value:
    if hasattr(description, "__dlpack__"):
        description = as_array(description, registry.target(CPU))
    if hasattr(description, "shape") and hasattr(description, "dtype"):
        description = description.dtype, tuple(description.shape)
    match description:
        case (dtype, None):
            return Value(name, as_dtype(dtype))
        case (dtype, [*shape]):
            sizes = [operator.index(n) if isinstance(n, np.integer) else n for n in shape]
            if all(
                n is None or isinstance(n, str) or (isinstance(n, int) and n >= 0) for n in sizes
            ):
                return Value(name, as_dtype(dtype), tuple(sizes))
    raise ArgumentError(
        f"Describe {name!r} as (dtype, shape), such as ('float32', ['batch', 8]), "
        f"not {description!r}."
    )


def _named(returned: Any) -> Mapping[str, Any]:
    if isinstance(returned, Mapping):
        if odd := [key for key in returned if not (isinstance(key, str) and key)]:
            raise ArgumentError(f"An output cannot be named {odd[0]!r}. Use text, such as 'y'.")
        return returned
    if hasattr(returned, "_asdict"):
        return dict(returned._asdict())
    if isinstance(returned, tuple | list):
        return {f"output_{index}": value for index, value in enumerate(returned)}
    if returned is None:
        raise ArgumentError("The traced function returned None. Return its results.")
    return {"output": returned}


class Recorder(Builder):
    """Keeps each call as a node, and spells arithmetic on sizes out as nodes too."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        #: The tensor of one element that holds each. Nested sizes use their parts many times.
        self._computed: dict[Symbol | Applied, str] = {}
        self.has_side_effects = side_effects_in(target.snapshot)

    def add_graph(self, graph: Graph, names: dict[str, str]) -> list[str]:
        """Add a graph whose inputs and captures `names` maps to values here. Return its outputs."""
        for name, array in graph.constants.items():
            names[name] = self.define(self.new_name(name), Fact.of(array))
        for node in graph.nodes:
            inputs, self.scope = [name and names[name] for name in node.inputs], names
            if node.function is not None and not self.target.snapshot.versions(node.op):
                wanted = list(map(bool, node.outputs))
                outputs = inline(self, node.function, inputs, node.attributes, wanted)
            else:
                outputs = [name and self.new_name(name) for name in node.outputs]
                self.add(recaptured(attrs.evolve(node, inputs=inputs, outputs=outputs), names))
            names.update(zip(node.outputs, outputs, strict=True))
        return [names[value.name] for value in graph.outputs]

    def infer(self, call: Call, names: Sequence[str]) -> list[Fact]:
        try:
            return super().infer(call, names)
        except ValueError as error:
            if type(error) is not ValueError:
                raise
            raise ArgumentError(f"{call}: {error}") from None

    def add_sizes(self, content: Any) -> str:
        for atom in applied_in(content.flat, self._computed):
            self._computed[atom] = self._applied(atom)
        parts = [self._polynomial(size) for size in content.flat]
        if content.ndim == 0:
            return self.add_call("Squeeze", parts)
        return self.add_call("Concat", parts, axis=0)

    def _combine(self, op: str, parts: Sequence[str]) -> str:
        return functools.reduce(lambda a, b: self.add_call(op, [a, b]), parts)

    def _atom(self, atom: Symbol | Applied) -> str:
        if isinstance(atom, Symbol) and atom not in self._computed:
            name, axis = self.sources[atom]
            self._computed[atom] = self.add_call("Shape", [name], start=axis, end=axis + 1)
        return self._computed[atom]

    def _polynomial(self, size: Dim) -> str:
        """Add the nodes for a size whose functions are computed already."""
        if not isinstance(size, Size):
            return self.name_of(np.array([size], np.int64))
        products = (
            [self._atom(atom) for atom, power in monomial for _ in range(power)]
            + [self._polynomial(factor) for _ in range(factor != 1 or not monomial)]
            for monomial, factor in size.terms.items()
        )
        return self._combine("Add", [self._combine("Mul", product) for product in products])

    def _applied(self, atom: Applied) -> str:
        combine, parts = self._combine, [self._polynomial(size) for size in atom.arguments]
        if atom.function == "floordiv":
            return combine("Div", [combine("Sub", [parts[0], combine("Mod", parts)]), parts[1]])
        if atom.function == "broadcast":
            nonempty = combine("Min", [*parts, self._polynomial(1)])
            return combine("Mul", [combine("Max", parts), nonempty])
        if atom.function == "reshaped":
            asked, copied, rest = parts
            zero = self._polynomial(0)
            literal = self.add_call("Where", [combine("Less", [asked, zero]), rest, asked])
            return self.add_call("Where", [combine("Equal", [asked, zero]), copied, literal])
        return combine(_OPERATORS[atom.function], parts)

    def finish(self, inputs: list[Value], results: Mapping[str, Any], title: str) -> Graph:
        written = {name for node in self.nodes for name in node.outputs}
        renamed: dict[str, str] = {}
        outputs, captured = [], {n for x in self.nodes for g in x.subgraphs() for n in g.captures()}
        for public, result in results.items():
            name = self.name_of(as_array(self.adopt(result), self.target))
            if public != name and public in self.facts:
                raise ArgumentError(f"The output {public!r} has the name of another value.")
            if public != name and (name not in written or name in renamed or name in captured):
                name = self.add_call("Identity", [name])
            renamed[name] = public
            outputs.append(self._output(public, name, inputs))

        def rename(node: Node) -> Node:
            ins, outs = ([renamed.get(n, n) for n in side] for side in (node.inputs, node.outputs))
            return attrs.evolve(node, inputs=ins, outputs=outs)

        written = {name for node in self.nodes for name in node.outputs}
        constants = {
            name: fact.constant
            for name, fact in self.facts.items()
            if fact.constant is not None and name not in written
        }
        graph = Graph(map(rename, self.nodes), inputs, outputs, constants, name=title)
        return remove_dead_code(graph, self.has_side_effects)

    def _output(self, public: str, name: str, inputs: list[Value]) -> Value:
        """Describe an output of the traced graph.

        A size keeps the name of the input's size that it is; any other has none.
        """
        spelled = {
            inner: outer
            for value in inputs
            for inner, outer in zip(
                self.value(value.name).shape or (), value.shape or (), strict=True
            )
        }
        value = self.value(name)
        shape = value.shape and tuple(
            n if isinstance(n, int) else spelled.get(n) for n in value.shape
        )
        return Value(public, value.dtype, shape, value.container)
