"""Lay a pattern over the definitions that end in one value.

A sketch finds the inputs and the attributes. The pattern is then traced again with those, and must
agree with the model in every constant. So a match holds whatever the function does with them.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from opdock_core import OpdockError
from opdock_core.planning import attributes_key, signal_error
from opdock_graph._planning.patterns.definitions import DefiningPlacer, Definition, Definitions
from opdock_graph._planning.patterns.sketches import Sketch, call_of
from opdock_graph._planning.placement import Policy
from opdock_graph._shapes.control_flow import without_content
from opdock_graph._shapes.facts import Fact
from opdock_kernel.classes import frozen

_COMMUTATIVE = {
    *("Add", "And", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Equal"),
    *("Max", "Mean", "Min", "Mul", "Or", "Sum", "Xor"),
}
#: Exporters write constants such as the root of 2 with six digits or more.
_RELATIVE = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-6, "float64": 1e-6}


@frozen
class Binding:
    """What a pattern's values are in the model, so far."""

    values: Mapping[str, str] = attrs.Factory(dict)
    attributes: Mapping[str, Any] = attrs.Factory(dict)
    covered: tuple[Definition, ...] = ()


@frozen
class Match:
    sketch: Sketch
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any]
    covered: Sequence[Definition]


@attrs.define
class _Unifier:
    """With a sketch, it takes any constant for any other."""

    pattern: Definitions
    model: Definitions
    inputs: Sequence[str]
    sketch: Sketch | None
    #: How far the best attempt came, and what stopped it.
    furthest: tuple[int, str] = 0, ""

    def _stop(self, so_far: Binding, reason: str) -> None:
        self.furthest = max(self.furthest, (len(so_far.covered), reason), key=lambda x: x[0])

    def values(self, own: str, theirs: str, so_far: Binding) -> Iterator[Binding]:
        if not own or not theirs:
            if own == theirs:
                yield so_far
            return
        if self.sketch is None:
            own = self.pattern.source(own)[0]
        theirs, copies = self.model.source(theirs)
        if own in so_far.values:
            if self._is_same(so_far.values[own], theirs):
                yield attrs.evolve(
                    so_far, covered=(*so_far.covered, *copies * (own not in self.inputs))
                )
            return
        if self._is_constant(own):
            yield from self._constants(own, theirs, so_far)
            return
        bound = attrs.evolve(so_far, values={**so_far.values, own: theirs})
        if own in self.inputs:
            yield bound
            return
        wanted, position = self.pattern.of[own][0]
        if self.sketch and wanted.schema.name in ("Cast", "CastLike", "Identity"):
            # It may change nothing, for the dtype that the model has.
            yield from self.values(
                wanted.inputs[0], theirs, attrs.evolve(bound, covered=(*bound.covered, *copies))
            )
        found = self.model.of.get(theirs, ())
        for each, at in found:
            if each.schema is wanted.schema and at == position:
                covered = (*bound.covered, *copies, each)
                yield from self._calls(wanted, each, attrs.evolve(bound, covered=covered))
        there = found[0][0].schema.name if found else "an input"
        self._stop(so_far, f"it has {there} where the pattern has {wanted.schema.name}")

    def _is_constant(self, own: str) -> bool:
        if self.sketch:
            return own not in self.sketch.varying
        return _content(self.pattern.facts[own]) is not None

    def _is_same(self, one: str, other: str) -> bool:
        a, b = (self.model.facts[name].constant for name in (one, other))
        are_constants = a is not None and b is not None and a.dtype == b.dtype
        return one == other or (are_constants and np.array_equal(a, b))

    def _constants(self, own: str, theirs: str, so_far: Binding) -> Iterator[Binding]:
        wanted, found = _content(self.pattern.facts[own]), _content(self.model.facts[theirs])
        if found is None:
            self._stop(so_far, "it computes a value where the pattern has a constant")
        elif self.sketch:
            yield so_far if wanted is None else self._marked(wanted, found, so_far)
        elif _are_equal(wanted, found):
            yield so_far
        else:
            self._stop(so_far, f"it has {_spelled(found)} where the pattern has {_spelled(wanted)}")

    def _marked(self, wanted: Any, found: Any, so_far: Binding) -> Binding:
        """Bind each attribute whose marker the pattern has here."""
        if self.sketch is None or found is None or np.size(wanted) > 16 or np.size(found) > 64:
            return so_far
        own, theirs = (np.ravel(x).tolist() for x in (wanted, found))
        new = {}
        for name, marker in self.sketch.markers.items():
            if own == marker:
                new[name] = theirs
            elif marker in own[: len(theirs)]:
                value = theirs[own.index(marker)]
                is_whole = type(marker) is int and isinstance(value, float) and value.is_integer()
                new[name] = int(value) if is_whole else value
        return attrs.evolve(so_far, attributes={**new, **so_far.attributes})

    def _calls(self, own: Definition, theirs: Definition, so_far: Binding) -> Iterator[Binding]:
        op, rank = own.schema.name, self._rank(theirs)
        for name, wanted in own.attributes.items():
            found = theirs.attributes[name]
            if self.sketch:
                so_far = so_far if wanted is None else self._marked(wanted, found, so_far)
            elif not _attributes_agree(name, wanted, found, rank):
                self._stop(so_far, f"its {op} has {name}={found!r}, and the pattern's {wanted!r}")
                return
        if len(own.inputs) != len(theirs.inputs):
            return
        pairs = list(zip(own.inputs, theirs.inputs, strict=True))
        pairs = [x for at, x in enumerate(pairs) if not self._are_same_axes(own, at, *x, rank)]
        yield from self._all(pairs, so_far)
        if op in _COMMUTATIVE and len(pairs) == 2:
            yield from self._all(list(zip(own.inputs, theirs.inputs[::-1], strict=True)), so_far)

    def _rank(self, definition: Definition) -> int | None:
        """Return the rank that a node's axes count in."""
        side = definition.outputs if definition.schema.name == "Unsqueeze" else definition.inputs
        return self.model.facts[side[0]].spec.ndim if any(side[:1]) else None

    def _are_same_axes(
        self, own: Definition, position: int, a: str, b: str, rank: int | None
    ) -> bool:
        if self.sketch or not (a and b and rank) or own.schema.input(position).name != "axes":
            return False
        wanted, found = self.pattern.facts[a].constant, self.model.facts[b].constant
        if wanted is None or found is None:
            return False
        order = sorted if own.schema.name != "Slice" else list
        return bool(order(wanted.ravel() % rank) == order(found.ravel() % rank))

    def _all(self, pairs: Sequence[tuple[str, str]], so_far: Binding) -> Iterator[Binding]:
        if not pairs:
            yield so_far
            return
        for binding in self.values(*pairs[0], so_far):
            yield from self._all(pairs[1:], binding)


def _content(fact: Fact) -> Any:
    return fact.symbolic if fact.constant is None else fact.constant


def _are_equal(a: Any, b: Any) -> bool:
    """A lone number may have any rank: the shapes of the results are compared too."""
    if a.shape != b.shape and not a.size == b.size == 1:
        return False
    relative = max(_RELATIVE.get(x.dtype.name, 0) for x in (a, b))
    if not relative or object in (a.dtype, b.dtype):
        return bool(a.ravel().tolist() == b.ravel().tolist())
    return np.allclose(a.astype(float).ravel(), b.astype(float).ravel(), relative, 0, True)


def _attributes_agree(name: str, wanted: Any, found: Any, rank: int | None) -> bool:
    if wanted is None or found is None:
        return wanted is found
    if name == "axis" and rank and max(wanted, found) < rank:
        return bool(wanted % rank == found % rank)
    if isinstance(wanted, float | list | np.ndarray):
        return _are_equal(np.asarray(wanted), np.asarray(found))
    return attributes_key({name: wanted}) == attributes_key({name: found})


def _spelled(x: Any) -> str:
    if x.size > 4:
        return f"a constant of shape {list(x.shape)}"
    return ", ".join(f"{n:.7g}" if isinstance(n, float) else str(n) for n in x.ravel().tolist())


def match(sketch: Sketch, placer: DefiningPlacer, root: str) -> Match | str | None:
    """Return the match that ends in a value; or, if half the pattern fits, why the rest fails."""
    loose = _Unifier(sketch.definitions, placer.definitions, sketch.inputs, sketch)
    reason = None
    for binding in loose.values(sketch.root, root, Binding()):
        if isinstance(found := _confirmed(sketch, binding, placer, root), Match):
            return found
        reason = reason or found
    depth, obstacle = loose.furthest
    return reason or (obstacle if depth >= max(2, sketch.size / 2) else None)


def _confirmed(sketch: Sketch, guess: Binding, placer: DefiningPlacer, root: str) -> Match | str:
    pattern, schema = sketch.pattern, sketch.pattern.schema
    if loose := [x for x in (*sketch.inputs, *sketch.outputs) if x and x not in guess.values]:
        return f"the pattern's last output does not come of {loose[0]!r}"
    inputs = [name and guess.values[name] for name in sketch.inputs]
    defaults = pattern.defaults()
    given = {k: defaults[k] if k in sketch.markers else x for k, x in sketch.attributes.items()}
    tracer = DefiningPlacer(placer.target, Policy(origin="body"), lambda *_: None)
    tracer.sources = ChainMap({}, placer.sources)
    facts = {name: without_content(placer.facts[name]) for name in inputs if name}
    tracer.facts.update(facts)
    try:
        attributes = schema.bind_attributes({**given, **guess.attributes})
        call = call_of(schema, inputs, facts, attributes, placer.target)
        outputs = pattern.trace(tracer, call, inputs)
    except OpdockError as error:
        if signal_error():
            raise
        return str(error).partition("\n")[0]
    exact = _Unifier(tracer.definitions, placer.definitions, inputs, None)
    last = outputs[sketch.outputs.index(sketch.root)]
    found = next(exact.values(last, root, Binding({name: name for name in facts})), None)
    if found is None:
        return exact.furthest[1] or "its inputs are not read as the pattern reads them"
    if tracer.facts[last].spec != (spec := placer.facts[root].spec):
        return f"it gives {spec}, and the pattern {tracer.facts[last].spec}"
    results = [found.values[tracer.definitions.source(name)[0]] for name in outputs]
    covered = [part for each in dict.fromkeys(found.covered) for part in each.flattened()]
    return Match(sketch, inputs, results, attributes, covered)
