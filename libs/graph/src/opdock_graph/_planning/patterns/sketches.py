"""The outlines of a pattern, traced before its inputs and attributes are known.

Each attribute is traced as a marker: a value that no pattern has of its own. Where a constant or a
node's attribute turns out to hold a marker, a model's value in that place is the attribute's.
"""

import inspect
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from opdock_core import Call, OpdockError, Schema, as_dtype, dtype_from_code
from opdock_core.planning import Body, Target, attributes_key, signal_error
from opdock_graph._ir.graph import Node
from opdock_graph._planning.patterns.definitions import Definition, Definitions
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.inference import typed_outputs
from opdock_graph._tracing.builder import Builder, padded
from opdock_kernel.classes import frozen

_MAX_CHOICES = 16
_FLOAT32 = np.dtype(np.float32)
#: Takes the placer, the inputs and the attributes. It may change those, or return a reason.
Finish: TypeAlias = Callable[[Any, list[str], dict[str, Any]], str | None]


@frozen(eq=False)
class Pattern:
    """One spelling of an operator."""

    schema: Schema
    body: Body
    #: A spelling of ours may need its inputs checked, or put into the operator's form.
    finish: Finish | None = None

    @property
    def arity(self) -> int:
        kinds = [x.kind for x in inspect.signature(self.body.function).parameters.values()]
        return sum(kind < inspect.Parameter.VAR_POSITIONAL for kind in kinds)

    def trace(self, builder: Builder, call: Call, inputs: Sequence[str]) -> list[str]:
        """The function may leave out the operator's last inputs, which are then absent."""
        taken = attrs.evolve(call, inputs=call.inputs[: self.arity])
        return builder.expand(self.body, taken, inputs)

    def defaults(self) -> dict[str, Any]:
        """The function's own defaults say what it spells, where they differ from the schema's."""
        own = inspect.signature(self.body.function).parameters
        return {
            name: own[name].default
            if name in own and own[name].default is not own[name].empty
            else x.default
            for name, x in self.schema.attributes.items()
        }


@frozen(eq=False)
class Sketch:
    pattern: Pattern
    definitions: Definitions
    #: "" for one that is absent.
    inputs: Sequence[str]
    outputs: Sequence[str]
    #: The output that is computed last.
    root: str
    #: As they were traced, and those of them that are markers.
    attributes: Mapping[str, Any]
    markers: Mapping[str, Any]
    #: The values that depend on an input's data. Any other stands for some constant.
    varying: set[str]

    @property
    def size(self) -> int:
        return len(self.varying - {*self.inputs})


class _Sketcher(Builder):
    """Checks nothing, and makes up a shape for each value."""

    def __init__(self, target: Target, rank: int) -> None:
        super().__init__(target)
        self.shape = (64,) * rank
        self.definitions = Definitions(self.facts)
        self.varying: set[str] = set()

    def add(self, node: Node) -> Sequence[str]:
        schema = self.target.snapshot.schema(node.op, node.opset)
        inputs = [name or "" for name in schema.pad_inputs([x or None for x in node.inputs])]
        facts = typed_outputs(schema, [self.facts.get(x) for x in inputs], len(node.outputs))
        stated = dtype_from_code(node.attributes["to"]) if node.op == "Cast" else _FLOAT32
        for name, fact in zip(node.outputs, facts, strict=True):
            self.define(name, Fact(stated if fact.dtype is None else fact.dtype, self.shape))
        read = (
            [] if node.op in ("Shape", "Size") else inputs[: 1 if node.op == "CastLike" else None]
        )
        if not self.varying.isdisjoint(read):
            self.varying.update(node.outputs)
        attributes = schema.bind_attributes(node.attributes)
        self.definitions.add(Definition(schema, inputs, node.outputs, attributes))
        return node.outputs


def sketches_of(pattern: Pattern, target: Target) -> tuple[list[Sketch], str | None]:
    """Return the distinct outlines, and if there is none, why."""
    schema, problem = pattern.schema, None
    found: dict[Hashable, Sketch] = {}
    most = pattern.arity
    optional = [at for at, formal in enumerate(schema.inputs[:most]) if formal.optional]
    ranks = (4,) if pattern.finish else (3, 2, 4, 1, 5)
    for count, rank, (given, markers) in itertools.product(
        [most, *optional[::-1]], ranks, list(_choices(pattern))
    ):
        try:
            sketch = _sketch(pattern, target, count, rank, given, markers)
        except OpdockError as error:
            if signal_error():
                raise
            problem = problem or str(error).partition("\n")[0]
        else:
            found.setdefault(_outline(sketch), sketch)
    return list(found.values()), None if found else problem


def _choices(pattern: Pattern) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield attributes to trace with, and the markers among them. A function may branch on any."""
    defaults, options = pattern.defaults(), []
    for index, (name, attribute) in enumerate(pattern.schema.attributes.items()):
        number, fraction = 37 + 2 * index, (1237 + 2 * index) / 2048
        kinds = {"int": number, "float": fraction, "str": f"\0{name}"}
        kinds |= {"list[int]": [number, 1], "list[float]": [fraction, 1.0]}
        if not pattern.body.takes(name):
            options.append([(defaults[name], False)])
        elif attribute.type == "bool":
            options.append([(bool(defaults[name]), False), (not defaults[name], False)])
        else:
            marked = [(kinds[attribute.type], True)] if attribute.type in kinds else []
            is_enough = attribute.required or (pattern.finish and marked)
            options.append(marked + [(defaults[name], False)] * (not is_enough))
    for chosen in itertools.islice(itertools.product(*options), _MAX_CHOICES):
        pairs = dict(zip(defaults, chosen, strict=True))
        yield {k: x for k, (x, _) in pairs.items()}, {k: x for k, (x, own) in pairs.items() if own}


def _sketch(
    pattern: Pattern,
    target: Target,
    count: int,
    rank: int,
    attributes: dict[str, Any],
    markers: dict[str, Any],
) -> Sketch:
    schema, sketcher, inputs = pattern.schema, _Sketcher(target, rank), []
    for formal in map(schema.input, range(count)):
        allowed = schema.types.get(formal.type) or {"float32"}
        dtype = as_dtype(min(allowed, key=lambda name: (name != "float32", name != "int64", name)))
        inputs.append(sketcher.define(sketcher.claim(formal.name), Fact(dtype, sketcher.shape)))
    sketcher.varying.update(inputs)
    call = call_of(schema, inputs, sketcher.facts, attributes, target)
    outputs = pattern.trace(sketcher, call, inputs)
    root = max(outputs, key=list(sketcher.facts).index)
    return Sketch(
        pattern,
        sketcher.definitions,
        padded(inputs, call),
        outputs,
        root,
        attributes,
        markers,
        sketcher.varying,
    )


def call_of(
    schema: Schema,
    inputs: Sequence[str],
    facts: Mapping[str, Fact],
    attributes: Mapping[str, Any],
    target: Target,
) -> Call:
    """Describe a call for the required outputs, whose dtypes are not checked."""
    specs = [facts[name].spec if name else None for name in inputs]
    count = max((at + 1 for at, x in enumerate(schema.outputs) if not x.optional), default=1)
    return Call(schema, (*schema.pad_inputs(specs),), attributes, (True,) * count, target.device)


def _outline(sketch: Sketch) -> Hashable:
    definitions = [definition for each in sketch.definitions.of.values() for definition, _ in each]
    nodes = [(x.schema, *x.inputs, attributes_key(x.attributes)) for x in definitions]
    return *sketch.inputs, attributes_key(sketch.attributes), *nodes
