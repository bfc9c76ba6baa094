"""Compilers: engines that take whole regions of a graph."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import attrs

from opdock_core import (
    Call,
    Context,
    DeviceOption,
    RegistrationError,
    Registry,
    as_dtype,
)
from opdock_core.planning import Target, attributes_key
from opdock_graph._ir.graph import Graph, Node, Value, nodes_in
from opdock_graph._runtime.plan import Plan
from opdock_graph._runtime.region_runners import checked_runner, guarded, listed
from opdock_graph._runtime.tasks import Record, Run
from opdock_graph._shapes.facts import Fact
from opdock_graph._tracing.builder import Builder
from opdock_kernel.classes import frozen

Compiled: TypeAlias = Callable[..., Any]
_Compile = TypeVar("_Compile", bound=Callable[..., Any])
_MAX_VARIANTS = 64


@frozen(eq=False)
class CompileOptions(Mapping[str, Any]):
    """What a compiler is told beside its region: the device, the threads and its options.

    As a mapping, it holds what the caller passed for this engine in `engine_options`.
    """

    _target: Target
    _engine: str

    @property
    def device(self) -> DeviceOption:
        """The device that the region runs on."""
        return self._target.device

    @property
    def threads(self) -> int | None:
        """How many threads the caller allows; None leaves that to the compiler."""
        return self._target.threads

    def empty(self, shape: Iterable[int], dtype: Any) -> Any:
        """Return an array on the device, from the allocator that the caller's registry had."""
        return self._target.empty(shape, as_dtype(dtype))

    def __getitem__(self, key: str) -> Any:
        return self._target.engine_options.get(self._engine, {})[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._target.engine_options.get(self._engine, {}))

    def __len__(self) -> int:
        return len(list(iter(self)))


def add_compiler(
    registry: Registry,
    device_type: str,
    compile: Callable[[Graph, CompileOptions], Compiled | str],
    *,
    engine: str,
    ops: Iterable[str],
    accepts: Callable[[Call], str | None] | None = None,
    priority: int = 100,
    static_shapes: bool = False,
    decomposes: Iterable[str] = (),
    narrow_weights: bool = False,
) -> None:
    """Register `compile(region, options)` for the nodes of `ops` that it wins.

    It returns a callable that takes the region's inputs, contiguous and in order, and returns its
    outputs in order, in memory that no later call reuses. Or it returns a reason, as text, to leave
    the region to the other engines. In a graph, `accepts` sees None for each size that is not
    fixed. With `static_shapes`, a region is compiled anew for each set of shapes.

    In a graph it also competes for the operators in `decomposes`. It takes such a node if it wins
    every node of the operator's body, and then gets those nodes in its place.

    With `narrow_weights`, a region keeps the Cast or DequantizeLinear that widens the weights of
    its Conv, Gemm or MatMul. Otherwise those are folded into constants of float32.
    """
    for keyword, names in (("ops", ops), ("decomposes", decomposes)):
        if isinstance(names, str):
            raise RegistrationError(f"{keyword} must be a list of operators, such as [{names!r}].")
    ops, decomposes = dict.fromkeys(ops), dict.fromkeys(decomposes)
    if both := [op for op in decomposes if op in ops]:
        raise RegistrationError(f"{both[0]} is in both ops and decomposes. Leave it out of one.")
    compiler = Compiler(compile, engine.upper(), static_shapes, narrow_weights)

    def takes(call: Call) -> str | None:
        if any(spec and spec.kind != "tensor" for spec in call.inputs):
            return "takes only tensors"
        return None if accepts is None else accepts(call)

    kernel = functools.partial(registry.kernel, engine=engine, priority=priority)
    for op in ops:
        kernel(op, device_type, accepts=takes)(OneNodeKernel(compiler, op))
    for op in decomposes:
        kernel(op, device_type, accepts=_among_others)(Decomposer(compiler, op))


def with_control_flow(compile: _Compile) -> _Compile:
    """Mark a compiler whose regions are `FusedRegion`s that can hold a `Repeat` and a `Branch`.

    It is then given each Loop and Scan whose whole body it wins.
    """
    vars(compile)["_takes_control_flow"] = True
    return compile


def _among_others(call: Call) -> str | None:
    return (
        None if call.origin != "call" else "takes it through its body, in a graph that it can run"
    )


@frozen(eq=False)
class Compiler:
    """What was given to `add_compiler`."""

    compile: Callable[[Graph, CompileOptions], Compiled | str]
    engine: str
    static_shapes: bool
    narrow_weights: bool

    @property
    def takes_control_flow(self) -> bool:
        return hasattr(self.compile, "_takes_control_flow")

    def build(self, region: Graph, target: Target) -> Compiled:
        """Compile now, or for static shapes that are not known yet, when they are."""
        shapes = [value.shape for value in region.inputs]
        fixed = all(s is not None and all(isinstance(n, int) for n in s) for s in shapes)
        if fixed or not self.static_shapes:
            return self._compiled(region, target)

        @functools.lru_cache(_MAX_VARIANTS)
        def variant(*shapes: tuple[int, ...]) -> Compiled:
            inputs = [attrs.evolve(v, shape=s) for v, s in zip(region.inputs, shapes, strict=True)]
            return self._compiled(_typed(attrs.evolve(region, inputs=inputs), target), target)

        return lambda *inputs: variant(*(tuple(x.shape) for x in inputs))(*inputs)

    def _compiled(self, region: Graph, target: Target) -> Compiled:
        compiled = self.compile(region, CompileOptions(target, self.engine))
        if not isinstance(compiled, str):
            return compiled
        # The planner builds compilers' regions, so it imports this module.
        from opdock_graph._planning.declining import without_compiler

        return without_compiler(self, region, target, compiled)


class OneNodeKernel:
    """What core sees of a compiler: a kernel that runs a region of one node."""

    #: It takes any inputs and attributes.
    __opdock_fits__ = True

    def __init__(self, compiler: Compiler, op: str) -> None:
        self.compiler = compiler
        self.__module__ = getattr(compiler.compile, "__module__", __name__)
        self.__qualname__ = getattr(compiler.compile, "__qualname__", "")
        self._op = op

    def __call__(self, *inputs: Any, ctx: Context, **attributes: Any) -> Any:
        target, static = ctx.target, self.compiler.static_shapes
        values = [
            Value(f"input_{i}", x.dtype, tuple(x.shape) if static else (None,) * len(x.shape))
            for i, x in enumerate(inputs)
            if x is not None
        ]
        # Targets are made anew for each call or session. Options need not be hashable.
        who = target if ctx.options else (target.device, target.threads, target.engines)
        key: Hashable = self, who, tuple(values), attributes_key(attributes), ctx.wanted
        compiled = target.snapshot.cache.get(key)
        if compiled is None:
            names = [f"input_{i}" if x is not None else "" for i, x in enumerate(inputs)]
            outputs = [f"output_{i}" if flag else "" for i, flag in enumerate(ctx.wanted)]
            node = Node(self._op, names, outputs, attributes)
            wanted = map(Value, filter(None, outputs))
            region = _typed(Graph([node], values, wanted, name=self._op), target)
            compiled = target.snapshot.remember(key, self.compiler.build(region, target))
        results = listed(compiled(*(x for x in inputs if x is not None)))
        if len(results) != sum(ctx.wanted):
            raise ValueError(f"it returned {len(results)} outputs for {sum(ctx.wanted)}.")
        return tuple(results.pop(0) if flag else None for flag in ctx.wanted)

    # Registering reads this for each operator, and would otherwise work it out each time.
    __signature__ = inspect.signature(functools.partial(__call__, None))  # type: ignore[arg-type]


class Decomposer(OneNodeKernel):
    """A compiler's bid for an operator's body. The planner tries it, so it is never called."""

    #: `opdock check` has nothing to run: the operators in the body have kernels of their own.
    is_bid = True


def _typed(region: Graph, target: Target) -> Graph:
    """Infer a region's outputs from its inputs."""
    builder = Builder(target)
    for value in region.inputs:
        builder.define_input(value)
    for name, array in region.constants.items():
        builder.define(name, Fact.of(array))
    for node in region.nodes:
        builder.add(node)
    return attrs.evolve(region, outputs=[builder.value(value.name) for value in region.outputs])


@frozen
class Declined:
    """What runs a region that its compiler has declined: a plan of the other engines."""

    plan: Plan

    def __call__(self, *inputs: Any) -> list[Any]:
        target = self.plan.target
        return target.detach(target.place(self.plan(inputs)), [*inputs, *self.plan.weights()])


def region_runner(
    compiler: Compiler, region: Graph, target: Target, plugin: str
) -> tuple[Run, Record | None]:
    """Compile a region. One that is declined gives a `Plan`."""
    ops = ", ".join(list(dict.fromkeys(node.op for node in nodes_in(region)))[:8])
    culprit = f"The {compiler.engine} region ({ops}) from {plugin}"
    compiled = guarded(target, culprit)(compiler.build, region, target)
    if isinstance(compiled, Declined):
        return compiled.plan, None
    is_the_devices = plugin == target.snapshot.devices[target.device.device_type].plugin
    record = ("region", compiled, culprit, region.outputs) if is_the_devices else None
    return checked_runner(compiled, culprit, region.outputs, target), record
