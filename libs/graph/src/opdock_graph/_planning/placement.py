"""Walk a graph once: check each node, fold what is constant, and choose what runs the rest."""

import contextlib
import functools
from collections.abc import Callable, Sequence, Set

import attrs

from opdock_core import (
    CPU,
    ArgumentError,
    Call,
    DeviceOption,
    Kernel,
    KernelError,
    NoKernelError,
    OpdockError,
    UnknownOperatorError,
)
from opdock_core.planning import Body, Decision, Target, decide, signal_error
from opdock_graph._errors import ModelError, UnknownError
from opdock_graph._ir.graph import Function, Graph, Node
from opdock_graph._ir.limits import budget, inside
from opdock_graph._ir.op_names import check_known
from opdock_graph._passes.dead_code import node_has_side_effects, side_effects_in
from opdock_graph._passes.inlining import inline
from opdock_graph._planning.compilers import Decomposer, OneNodeKernel
from opdock_graph._planning.constant_folding import fold
from opdock_graph._planning.narrow_weights import WIDENING, only_multiplied, widens
from opdock_graph._planning.widening import Widener
from opdock_graph._runtime import node_runners
from opdock_graph._runtime.tasks import Step, Task
from opdock_graph._shapes.facts import MAX_ELEMENTS, Fact
from opdock_graph._shapes.inference import typed_outputs
from opdock_graph._shapes.rules import CONTENTS
from opdock_graph._sizes import symbols_in
from opdock_graph._tracing.builder import Builder, padded
from opdock_kernel.classes import frozen

HOST = DeviceOption(CPU)
_ARITHMETIC = {*CONTENTS, "Ceil", "Floor", "Not", "Pow", "Reciprocal", "Sqrt"} - {"Expand"}


@frozen
class Policy:
    """How a graph is to be planned."""

    fallback: bool = False
    #: What `accepts` sees as `call.origin`.
    origin: str = "graph"
    #: The graph may never run, as a branch may not, so its faults wait until it does.
    lenient: bool = False


def _lacked(task: Task) -> str:
    reason = task.missing[1] if task.missing else ""
    return task.node.op if reason == "no kernel" else f"{task.node.op} ({reason})"


class Placer(Builder):
    """Turns nodes into tasks. Old forms and bodies are replaced by the nodes that they call."""

    def __init__(
        self,
        target: Target,
        policy: Policy,
        add_control_flow: Callable[["Placer", Node, Call], Sequence[str] | None],
    ) -> None:
        super().__init__(target)
        self.policy = policy
        self.budget = budget()
        self.tasks: list[Task] = []
        self.host = attrs.evolve(target, device=HOST, engines=None)
        self._add_control_flow = add_control_flow
        self._has_cpu = CPU in target.snapshot.devices
        #: Values that come of arithmetic on shapes, but are not followed symbolically.
        self._from_shapes: set[str] = set()
        #: The node of the model that is being lowered.
        self._outermost: Node | None = None
        self._in_side_effect = False
        self.has_side_effects = side_effects_in(target.snapshot)
        #: The node being added makes the weights of matmuls, so it may be left unfolded.
        self._makes_weights = False
        self._widener = Widener() if target.device.device_type == CPU else None

    def add_graph(self, graph: Graph, names: dict[str, str]) -> list[str]:
        """Add a graph whose inputs `names` maps to values here. Return those of its outputs."""
        with inside(len(graph.nodes), self.budget):
            self._add_nodes(graph, names)
        return [names[value.name] for value in graph.outputs]

    def define(self, name: str, fact: Fact) -> str:
        self.budget.check_shape(name, fact.shape or ())
        return super().define(name, fact)

    def _add_nodes(self, graph: Graph, names: dict[str, str]) -> None:
        for name, array in graph.constants.items():
            self.budget.add_weight(array)
            names[name] = self.define(self.claim(name), Fact.of(array))
        outer, weights = self._outermost, only_multiplied(graph)
        for node in graph.nodes:
            self._outermost = outer or node
            self.add_node(node, names, makes_weights=not weights.isdisjoint(node.outputs))
        self._outermost = outer

    def add_node(self, node: Node, names: dict[str, str], makes_weights: bool) -> None:
        """Add a node of a graph, and enter its outputs in `names`."""
        inputs = [name and names[name] for name in node.inputs]
        outputs = [name and self.claim(name) for name in node.outputs]
        self.scope, add = names, self.add_weights if makes_weights else self.add
        try:
            results = add(attrs.evolve(node, inputs=inputs, outputs=outputs))
        except ArgumentError as error:
            raise ModelError(f"Node {node.label!r} is not valid: {error}") from None
        names.update(zip(node.outputs, results, strict=False))

    def add_weights(self, node: Node) -> Sequence[str]:
        """Add a node whose result only matmuls and convolutions read, as their weights."""
        before, self._makes_weights = self._makes_weights, node.op in WIDENING
        try:
            return self.add(node)
        finally:
            self._makes_weights = before

    def add(self, node: Node) -> Sequence[str]:
        if node.function is not None:
            return self._add_function_call(node, node.function)
        if self._outermost is not None and node.name != self._outermost.label:
            node = attrs.evolve(node, name=self._outermost.label)
        try:
            check_known(node)
            call = self.describe(node, self.policy.origin)
        except UnknownOperatorError as error:
            return self.add_missing(node, [Fact() for _ in node.outputs], str(error))
        if len(node.outputs) > len(call.wanted):
            node = attrs.evolve(node, outputs=node.outputs[: len(call.wanted)])
        if (results := self._add_control_flow(self, node, call)) is not None:
            return results
        arithmetic = self._on_host(node, call)
        decision, certain = (arithmetic, False) if arithmetic else self._decide(self.target, call)
        if decision.adapts and (results := self._adapt(node, decision)) is not None:
            return results
        facts, valid = self._facts_of(node, decision.call)
        if valid and self._widener and (results := self._widener.add(self, node, decision, facts)):
            return results
        if valid and all(f.constant is not None or f.symbolic is not None for f in facts):
            return self.define_outputs(node, facts)
        may_fold = valid and self._has_cpu and not self._in_side_effect
        if may_fold and certain and self._stays_narrow(node, decision):
            task = self._add_task(node, decision, facts, compiled=True)
            task.step = task.step and attrs.evolve(task.step, ops=())
            task.fold = functools.partial(self._fold, node, call, facts)
            return self.define_outputs(node, facts)
        if may_fold and (folded := self._fold(node, call, facts)) is not None:
            return self.define_outputs(node, folded)
        declined: set[Kernel] = set()
        while decision.kernel and isinstance(bid := decision.kernel.function, Decomposer):
            if valid and (results := self._decompose(node, decision.call, bid)) is not None:
                return results
            declined.add(decision.kernel)
            decision, certain = self._decide(self.target, call, declined)
        if node.op in ("Shape", "Size"):
            self.tasks.append(node_runners.measure(node, decision.call.attributes))
        elif arithmetic:
            self._add_task(node, decision, facts, compiled=False).step = None
        elif decision.kernel is None and not decision.adapts:
            return self._add_without_kernel(node, decision, facts)
        else:
            joins = valid and certain and not self._is_sized_by_floats(node, facts)
            self._add_task(node, decision, facts, compiled=joins)
            return self.define_outputs(node, facts)
        self._from_shapes.update(node.outputs)
        return self.define_outputs(node, facts)

    def _is_sized_by_floats(self, node: Node, facts: Sequence[Fact]) -> bool:
        """Whether it is a Resize whose scales give no formula for its shape.

        A region is made again for each such size, so the node is better compiled alone.
        """
        scales = node.inputs[2] if node.op == "Resize" and node.inputs[2:] else ""
        if not scales or self.facts[scales].count == 0:
            return False
        given = symbols_in(self.facts[node.inputs[0]].shape or ())
        is_new = not set(symbols_in(facts[0].shape or ())) <= set(given)
        return is_new or self.facts[scales].constant is None

    def _add_function_call(self, node: Node, function: Function) -> Sequence[str]:
        """Prefer an operator that is registered under the function's name, if it can run."""
        versions = self.target.snapshot.versions(node.op)
        if versions and not function.overload:
            start, scope, known = len(self.tasks), self.scope, versions[-1].attributes
            defaults = {k: v for k, v in function.attributes.items() if k in known}
            plain = attrs.evolve(node, function=None, attributes={**defaults, **node.attributes})
            try:
                results = self.add(plain)
            except (ArgumentError, ModelError):
                pass
            else:
                if not any(task.missing for task in self.tasks[start:]):
                    return results
            del self.tasks[start:]
            self.scope = scope
        return inline(self, function, node.inputs, node.attributes, list(map(bool, node.outputs)))

    def _stays_narrow(self, node: Node, decision: Decision) -> bool:
        function = decision.kernel and decision.kernel.function
        if not self._makes_weights or type(function) is not OneNodeKernel:
            return False
        inputs = [self.facts[name].constant if name else None for name in node.inputs]
        whole = attrs.evolve(node, attributes=decision.call.attributes)
        return function.compiler.narrow_weights and widens(whole, inputs)

    def _fold(self, node: Node, call: Call, facts: Sequence[Fact]) -> list[Fact] | None:
        lenient = self.policy.lenient
        return fold(self, node, call, facts, host=self.host, budget=self.budget, lenient=lenient)

    def _adapt(self, node: Node, decision: Decision) -> Sequence[str] | None:
        start = len(self.tasks)
        try:
            return self.try_body(decision.body, decision.call, node.inputs)
        except ArgumentError:
            if not self.policy.lenient:
                raise
        del self.tasks[start:]
        return None

    def _decompose(self, node: Node, call: Call, bid: Decomposer) -> Sequence[str] | None:
        """Expand a node's body, if one compiler then wins all of it."""
        start, body = (
            len(self.tasks),
            self.target.snapshot.bodies.get((call.op, call.schema.version)),
        )
        with contextlib.suppress(OpdockError):
            results = (
                None if call.schema in self.expanding else self.try_body(body, call, node.inputs)
            )
            placed = (task for task in self.tasks[start:] if task.step or task.missing)
            if results is not None and all(task.compiler is bid.compiler for task in placed):
                return results
        del self.tasks[start:]
        return None

    def _on_host(self, node: Node, call: Call) -> Decision | None:
        """Decide for a node that is arithmetic on shapes, if the host can run it."""
        if not self._is_arithmetic(node):
            return None
        decision, _ = self._decide(self.host, attrs.evolve(call, origin="call"))
        return decision if decision.kernel is not None or decision.adapts else None

    def _is_arithmetic(self, node: Node) -> bool:
        def from_shapes(name: str) -> bool:
            return name in self._from_shapes or self.facts[name].symbolic is not None

        def is_small_constant(name: str) -> bool:
            constant = self.facts[name].constant
            return constant is not None and constant.size <= MAX_ELEMENTS

        if not self._has_cpu or node.op not in _ARITHMETIC:
            return False
        others = [name for name in node.inputs if name and not is_small_constant(name)]
        return bool(others) and all(map(from_shapes, others))

    def kernel_for(self, call: Call) -> Kernel | None:
        return self._decide(self.target, call)[0].kernel

    def _decide(
        self, target: Target, call: Call, skip: Set[Kernel] = frozenset()
    ) -> tuple[Decision, bool]:
        """Dispatch, and say whether a compiler that wins has accepted the node for all sizes."""
        specs = [spec for spec in call.inputs if spec is not None]
        typed = all(spec.type_name is not None for spec in specs)
        ranked = all(spec.dtype is not None and spec.shape is not None for spec in specs)
        fixed = ranked and not any(None in (spec.shape or ()) for spec in specs)
        call = call if call.device == target.device else attrs.evolve(call, device=target.device)

        def can_ask(kernel: Kernel) -> bool:
            if not kernel.reads_shapes:
                return typed
            return fixed or (ranked and isinstance(kernel.function, OneNodeKernel))

        try:
            return decide(target, call, self.expanding, can_ask, skip), ranked
        except KernelError as error:
            # An `accepts` that computes with a size that is None is asked again at each run.
            if fixed or not isinstance(error, TypeError):
                raise
        return decide(target, call, self.expanding, lambda kernel: False, skip), False

    def _decide_whole(self, target: Target, call: Call) -> tuple[Decision, bool]:
        """Dispatch among the kernels that take the node as it is."""
        skip: set[Kernel] = set()
        while True:
            decision, certain = self._decide(target, call, skip)
            if decision.kernel is None or not isinstance(decision.kernel.function, Decomposer):
                return decision, certain
            skip.add(decision.kernel)

    def _facts_of(self, node: Node, call: Call) -> tuple[list[Fact], bool]:
        try:
            return self.infer(call, node.inputs), True
        except ValueError as error:
            if not self.policy.lenient or signal_error():
                raise ModelError(f"{call} in node {node.label!r} cannot run: {error}") from None
        inputs = [self.facts[name] if name else None for name in node.inputs]
        return typed_outputs(call.schema, inputs, len(call.wanted)), False

    def define_outputs(self, node: Node, facts: Sequence[Fact]) -> Sequence[str]:
        return [name and self.define(name, f) for name, f in zip(node.outputs, facts, strict=True)]

    def try_body(self, body: Body | None, call: Call, names: Sequence[str]) -> list[str] | None:
        """Expand a body here, unless it needs to know what only a run will tell."""
        if body is None:
            return None
        start, in_side_effect = len(self.tasks), self._in_side_effect
        self._in_side_effect |= call.schema.side_effects
        try:
            return self.expand(body, call, names)
        except UnknownError:
            del self.tasks[start:]
            return None
        finally:
            self._in_side_effect = in_side_effect

    def _add_without_kernel(
        self, node: Node, decision: Decision, facts: list[Fact]
    ) -> Sequence[str]:
        start, uncovered = len(self.tasks), []
        try:
            results = self.try_body(decision.body, decision.call, node.inputs)
        except NoKernelError as error:
            del self.tasks[start:]
            decision, results = attrs.evolve(decision, body=None), None
            uncovered = error.problem.splitlines()[:1]
        if decision.body is not None and results is None:
            self._add_task(node, decision, facts, compiled=False)
            return self.define_outputs(node, facts)
        inner = self.tasks[start:]
        lacking = dict.fromkeys(_lacked(task) for task in inner if task.missing)
        fell_back = any(task.step and task.step.device != self.target.device for task in inner)
        elsewhere, certain = None, False
        if self.policy.fallback and self._has_cpu and (results is None or lacking or fell_back):
            elsewhere, certain = self._decide_whole(self.host, decision.call)
        if elsewhere is not None and elsewhere.kernel is not None:
            del self.tasks[start:]
            self._add_task(node, elsewhere, facts, compiled=certain)
            return self.define_outputs(node, facts)
        if results is not None and not lacking:
            return results
        del self.tasks[start:]
        if elsewhere is not None and elsewhere.body is not None and results is None:
            self._add_task(node, elsewhere, facts, compiled=False)
            return self.define_outputs(node, facts)
        reasons = [" ".join(line.split()) for line in decision.verdicts()] + uncovered
        reasons += [f"its body needs {', '.join(lacking)}"] if lacking else []
        return self.add_missing(node, facts, "; ".join(reasons) or "no kernel")

    def add_missing(self, node: Node, facts: Sequence[Fact], reason: str) -> Sequence[str]:
        first = self.facts[node.inputs[0]].spec.type_name if any(node.inputs[:1]) else None
        input_devices = [None] * len(node.inputs)
        missing = first or "", reason
        self.tasks.append(
            Task(
                node,
                input_devices,
                None,
                missing=missing,
                side_effects=self.node_has_side_effects(node),
            )
        )
        return self.define_outputs(node, facts)

    def _add_task(
        self, node: Node, decision: Decision, facts: Sequence[Fact], *, compiled: bool
    ) -> Task:
        target, call, kernel = decision.target, decision.call, decision.kernel
        schema, inputs = call.schema, padded(node.inputs, call)
        node = attrs.evolve(node, inputs=inputs, attributes=call.attributes, opset=schema.version)
        host_inputs = [i for i in range(len(inputs)) if schema.input(i).host]
        input_devices = [HOST if i in host_inputs else target.device for i in range(len(inputs))]
        function = kernel and kernel.function
        compiler = function.compiler if isinstance(function, OneNodeKernel) else None
        step = Step((node.op,), target.device, None, None)
        if kernel is not None and (compiled or compiler is None):
            step = attrs.evolve(step, engine=kernel.engine, plugin=kernel.plugin)
        task = Task(
            node,
            input_devices,
            target.device,
            step=step,
            host_inputs=host_inputs,
            side_effects=self.node_has_side_effects(node),
        )
        if compiled and compiler is not None:
            task.compiler = compiler
        else:
            targets = [target, self.host] if self.policy.fallback and self._has_cpu else [target]
            expected = [fact.spec for fact in facts]
            fixed = {i for i, x in enumerate(inputs) if x and self.facts[x].constant is not None}
            task.run = node_runners.dispatching(
                task, call, expected, targets, self.expanding, fixed
            )
        self.tasks.append(task)
        return task

    def node_has_side_effects(self, node: Node) -> bool:
        return self._in_side_effect or node_has_side_effects(node, self.has_side_effects)
