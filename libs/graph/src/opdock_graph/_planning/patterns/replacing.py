"""Put an operator in place of the nodes that spell it, where its kernel will then run.

The nodes are placed first, as in any plan, and then fall away as dead code. Each node is tried as
the last of each pattern that ends in its operator, so the work is linear in the graph.
"""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import attrs

from opdock_core import Call, Kernel, KernelError, OpdockError
from opdock_core.planning import Target, decide, signal_error
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._planning.compilers import Decomposer
from opdock_graph._planning.patterns.definitions import DefiningPlacer, Definition
from opdock_graph._planning.patterns.matching import Match, match
from opdock_graph._planning.patterns.seeking import (
    OUR_PLUGINS,
    SPELLED_OPS,
    sought_ops,
    wants_spellings,
)
from opdock_graph._planning.patterns.sketches import Pattern, Sketch, sketches_of
from opdock_graph._planning.patterns.spellings import spellings_of
from opdock_kernel.classes import frozen


@frozen(eq=False)
class Finding:
    """A place that an operator's kernel takes; or with a reason, nearly does."""

    op: str
    #: The last is where the pattern ends.
    nodes: Sequence[Node]
    kernel: Kernel | None = None
    reason: str | None = None


def _outranks(rival: Kernel, kernel: Kernel) -> bool:
    """Whether a node must stay with its kernel. Ours take no node that was chosen for another."""
    if kernel.plugin in OUR_PLUGINS:
        return rival.plugin != kernel.plugin or rival.engine not in (kernel.engine, "JIT")
    return rival.plugin not in OUR_PLUGINS and rival.priority > kernel.priority


def _sketches(target: Target) -> list[Sketch]:
    """Return those of the sought operators, after those of the operators that they call."""
    snapshot, sought = target.snapshot, sought_ops(target)

    def sketched(patterns: Sequence[Pattern]) -> list[Sketch]:
        results = [(pattern, *sketches_of(pattern, target)) for pattern in patterns]
        for pattern, _, problem in results:
            if problem:
                whose = f"A pattern of {pattern.schema.name} from {pattern.body.plugin}"
                warnings.warn(
                    f"{whose} cannot be traced, so it matches nothing: {problem}", stacklevel=1
                )
        return [sketch for _, sketches, _ in results for sketch in sketches]

    rules = (body for op in sought for body in snapshot.rules.get(("pattern", op), ()))
    found = sketched([Pattern(snapshot.schema(body.op), body) for body in rules])
    for op in reversed(SPELLED_OPS):
        if op in sought or op in _called(found):
            found = sketched(spellings_of(snapshot.schema(op))) + found
    return found


def _called(sketches: Sequence[Sketch]) -> set[str]:
    return {each[0][0].schema.name for x in sketches for each in x.definitions.of.values() if each}


class MatchingPlacer(DefiningPlacer):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        snapshot, key = self.target.snapshot, ("sketches", self.target.device.device_type)
        self._sketches: list[Sketch] = snapshot.cache.get(key) or snapshot.remember(
            key, _sketches(self.target)
        )
        self._sought, self._sees_matmuls = (
            sought_ops(self.target),
            "MatMul" in _called(self._sketches),
        )
        #: By value, the nodes that read it. None stands for a graph's caller.
        self._readers: dict[str, set[Node | None]] = defaultdict(set)
        #: The same, by the names in the graph that is being added.
        self._named_readers: dict[str, set[Node | None]] = {}
        #: By value, its name in that graph.
        self._names: dict[str, str] = {}
        #: For each node that has been added, the kernel that runs it as things stand.
        self._winners: dict[Node | None, Kernel | None] = {}
        self._matches: dict[Node, Finding] = {}
        self._misses: dict[tuple[str, Node], Finding] = {}

    def findings(self) -> list[Finding]:
        """A place is no near miss if a match has taken any of it."""
        kernels, device_type = self.target.snapshot.kernels, self.target.device.device_type
        misses = [
            x
            for x in self._misses.values()
            if self._matches.keys().isdisjoint(x.nodes)
            and any(k.plugin not in OUR_PLUGINS for k in kernels[device_type, x.op])
        ]
        return [*dict.fromkeys(self._matches.values()), *misses]

    def add_graph(self, graph: Graph, names: dict[str, str]) -> list[str]:
        outer = self._named_readers, self.current
        self._named_readers = defaultdict(set, {value.name: {None} for value in graph.outputs})
        for node in graph.nodes:
            for name in node.reads() if node.op not in ("Shape", "Size") else ():
                self._named_readers[name].add(node)
        try:
            return super().add_graph(graph, names)
        finally:
            self._named_readers, self.current = outer

    def add_node(self, node: Node, names: dict[str, str], makes_weights: bool) -> None:
        if self.is_inside:
            return super().add_node(node, names, makes_weights)
        self.current = node
        super().add_node(node, names, makes_weights)
        for name in filter(None, node.outputs):
            self._readers[names[name]] |= self._named_readers[name]
            self._names[names[name]] = name
        for name in filter(None, node.outputs):
            if self.facts[names[name]].constant is None and names[name] in self.definitions.of:
                self._try_all(node, names[name], names)
        return None

    def defined(self, call: Call, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().defined(call, inputs, outputs)
        self._winners.setdefault(self.current, self.kernel_for(call))
        if call.op == "Gemm" and self._sees_matmuls:
            self._spell_gemm(call, inputs, outputs[0])

    def _spell_gemm(self, call: Call, inputs: Sequence[str], output: str) -> None:
        """A pattern of `x @ w + b` means it too. These nodes are dead code until one is read."""
        given, (*factors, bias) = call.attributes, inputs
        if given["alpha"] == given["beta"] == 1 and all(
            self.facts[x].spec.ndim == 2 for x in factors
        ):
            for at, key in enumerate(("transA", "transB")):
                factors[at] = (
                    self.add_call("Transpose", [factors[at]]) if given[key] else factors[at]
                )
            product = self.add_call("MatMul", factors)
            result = self.add_call("Add", [product, bias]) if bias else product
            self.definitions.add(attrs.evolve(self.definitions.of[result][0][0], outputs=[output]))

    def _try_all(self, node: Node, root: str, names: dict[str, str]) -> None:
        offers: list[tuple[Finding, Any]] = []
        for sketch in self._sketches:
            op, last = sketch.pattern.schema.name, sketch.definitions.of.get(sketch.root)
            ends = {each.schema for each, _ in self.definitions.of[root]}
            is_copy = self.definitions.source(root)[0] != root
            if not last or is_copy or sketch.pattern.schema in self.expanding:
                continue
            if last[0][0].schema not in ends and last[0][0].schema.name != "Cast":
                continue
            found = match(sketch, self, root)
            if isinstance(found, Match):
                found = self._recognised(found, node)
            if op not in self._sought or found is None:
                continue
            nodes = [node] if isinstance(found, str) else self._nodes_of(found)
            verdict = found if isinstance(found, str) else self._kernel_for(found, nodes)
            if isinstance(verdict, Kernel):
                offers.append((Finding(op, nodes, verdict), found))
            elif len(nodes) > len(self._misses.get((op, node), Finding(op, ())).nodes):
                self._misses[op, node] = Finding(op, nodes, reason=verdict)
        if offers:
            best = max(
                offers, key=lambda x: (x[0].kernel and x[0].kernel.priority, len(x[0].nodes))
            )
            self._replace(*best, names)

    def _recognised(self, found: Match, node: Node) -> Match | str:
        """Add a match as one more definition, so that a larger pattern may call its operator."""
        pattern, inputs, attributes = found.sketch.pattern, [*found.inputs], {**found.attributes}
        if pattern.finish and (reason := pattern.finish(self, inputs, attributes)):
            return reason
        outputs, parts = found.outputs, found.covered
        self.definitions.add(Definition(pattern.schema, inputs, outputs, attributes, node, parts))
        return attrs.evolve(found, inputs=inputs, attributes=attributes)

    def _nodes_of(self, found: Match) -> list[Node]:
        kept = (x.node for x in found.covered if self.facts[x.outputs[0]].constant is None)
        return [node for node in dict.fromkeys(kept) if node][::-1]

    def _as_node(self, found: Match) -> Node:
        schema = found.sketch.pattern.schema
        given = {name: value for name, value in found.attributes.items() if value is not None}
        outputs = [self.new_name(name) for name in found.outputs]
        return Node(schema.name, found.inputs, outputs, given, opset=schema.version)

    def _kernel_for(self, found: Match, nodes: Sequence[Node]) -> Kernel | str:
        """Return the kernel that would run a match, or why the nodes must stay."""
        for name in (name for each in found.covered for name in each.outputs if name):
            others = self._readers[name].difference(nodes)
            # A reader of another output can have the new one only if it is still to be added.
            others = {x for x in others if x in self._winners} if name in found.outputs else others
            if others and self.facts[name].constant is None:
                readers = sorted(repr(x.label) if x else "the caller" for x in others)
                return f"{self._names.get(name, name)!r} is also read by {readers[0]}"
        try:
            kernel = self._willing_kernel(self._as_node(found))
        except (OpdockError, ValueError) as error:
            if signal_error():
                raise
            return str(error).partition("\n")[0]
        if isinstance(kernel, str):
            return kernel
        if found.sketch.pattern.finish and not wants_spellings(kernel):
            return f"{kernel.engine} from {kernel.plugin} would run it, and gains nothing"
        for node in nodes:
            rival = self._winners.get(node)
            if rival and _outranks(rival, kernel):
                return (
                    f"{rival.engine} from {rival.plugin} runs {node.label!r}, at a higher priority"
                )
        return kernel

    def _willing_kernel(self, node: Node) -> Kernel | str:
        """`accepts` is asked now, with None for sizes that are not fixed. A run asks it again."""
        call = self.describe(node, self.policy.origin)
        self.infer(call, node.inputs)
        if any(spec and (spec.dtype is None or spec.shape is None) for spec in call.inputs):
            return "the dtype or the rank of an input is known only when the model runs"
        try:
            decision = decide(self.target, call, self.expanding)
        except KernelError as error:
            if not isinstance(error, TypeError):
                raise
            decision, _ = self._decide(self.target, call)
            spare, _ = self._decide(self.target, call, {decision.kernel} - {None})  # type: ignore[arg-type]
            if spare.kernel is None and spare.body is None:
                return "its accepts needs sizes that only a run tells, and the operator has no body"
        kernel = decision.kernel
        if kernel is not None and kernel.plugin not in OUR_PLUGINS:
            return (
                "its compiler takes only its body"
                if isinstance(kernel.function, Decomposer)
                else kernel
            )
        theirs = [" ".join(x.split()) for x in decision.verdicts() if "(opdock-" not in x]
        return kernel if kernel and not theirs else "; ".join(theirs) or "no kernel takes it"

    def _replace(self, finding: Finding, found: Match, names: dict[str, str]) -> None:
        self.is_inside = True
        try:
            results = self.add(self._as_node(found))
        finally:
            self.is_inside = False
        for old, new in zip(found.outputs, results, strict=True):
            # The nodes tell more of the result's shape than an operator without a rule does.
            self.define(new, self.facts[old])
            self.definitions.of[new] = self.definitions.of[old]
            if old in self._names:
                names[self._names[old]], self._names[new] = new, self._names[old]
        for node in finding.nodes:
            self._matches[node], self._winners[node] = finding, finding.kernel
