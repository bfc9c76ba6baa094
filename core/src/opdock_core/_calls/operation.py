"""Run an operator whose attributes and target are fixed: one eager call, or one step of a plan."""

import contextvars
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from typing import Any, TypeAlias

import numpy as np

from opdock_core._calls.context import Context
from opdock_core._calls.dispatch import Decision, decide
from opdock_core._calls.interception import Interceptor, split_results
from opdock_core._calls.target import Target
from opdock_core._device import CPU, HOST
from opdock_core._errors import NoKernelError, bad_result, kernel_error
from opdock_core._schemas.dtypes import dtype_name
from opdock_core._schemas.schema import Schema
from opdock_core._schemas.spec import Placeholder, Spec, spec_of
from opdock_core._state.kernel import Body, Call, Kernel

#: A body that is ready to run: it takes the inputs, and gives a value for each output.
BodyPlan: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]
#: Prepares a body for one call's dtypes and shapes, given the operators being expanded.
BodyRunner: TypeAlias = Callable[[Target, Body, Call, Set[Schema]], BodyPlan]
_Run: TypeAlias = Callable[[Sequence[Any], Context | None], Sequence[Any]]

_MAX_SHAPES = 64
#: Kernels run in a copy of this, where NumPy is silent. That costs far less than `np.errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")
TARGET = contextvars.ContextVar[Target | None]("opdock_target", default=None)  #: A kernel's own.


def run_quietly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function as kernels are called."""
    return QUIET.copy().run(function, *args, **kwargs)


class Operation:
    """An operator, ready to run on values that are already where its schema wants them.

    It dispatches again whenever the dtypes or shapes change. Its results may be views.
    """

    def __init__(
        self,
        target: Target,
        schema: Schema,
        attributes: Mapping[str, Any],
        wanted: tuple[bool, ...],
        *,
        node: str | None = None,
        expanding: Set[Schema] = frozenset(),
        constants: Set[int] = frozenset(),
    ) -> None:
        """`attributes` are bound. In a graph, `node` names it, and `constants` are its weights."""
        self.target, self.schema, self.attributes, self.wanted = target, schema, attributes, wanted
        self._node, self._expanding, self._constants = node, expanding, constants
        self._runs: dict[Hashable, _Run] = {}
        self._functions: dict[Kernel, Callable[..., Any]] = {}

    def __call__(self, inputs: Sequence[Any], ctx: Context | None = None) -> Sequence[Any]:
        """Run the operator, and return a value for each flag of `wanted`."""
        return self.runner(inputs)(inputs, ctx)

    def runner(self, inputs: Sequence[Any]) -> _Run:
        key = tuple([(x.dtype, x.shape) if type(x) is np.ndarray else spec_of(x) for x in inputs])
        run = self._runs.get(key)
        if run is None:
            if len(self._runs) >= _MAX_SHAPES:
                self._runs.clear()
            run = self._runs[key] = self._prepare(self.decide(inputs))
        return run

    def decide(self, inputs: Sequence[Any]) -> Decision:
        """Return what would run the operator on these inputs."""
        specs = tuple(map(spec_of, inputs))
        self.schema.bind_types(specs)
        call = Call(self.schema, specs, self.attributes, self.wanted, self.target.device)
        return decide(self.target, call, self._expanding)

    def _prepare(self, decision: Decision) -> _Run:
        call, body = decision.call, decision.body
        try:
            stated = call.schema.inferred(call.inputs, call.attributes)
        except Exception as error:
            raise kernel_error(f"{call}: infer= from {call.schema.plugin}", error) from error
        if (kernel := decision.kernel) is not None:
            self._functions.setdefault(kernel, kernel.bound(call.attributes, self._constants))
            return KernelRun(self, kernel, call, stated)
        if body is None:
            raise decision.error()
        # Planning an adapter pays only on a device, where it keeps shapes on the host.
        is_trivial = decision.adapts and self.target.device == HOST
        planner = None if is_trivial else self.target.snapshot.setting("body runner")
        expanding, padding = {*self._expanding, call.schema}, [None] * len(call.inputs)

        @functools.cache
        def plan() -> BodyPlan:
            return (planner or run_stepwise)(self.target, body, call, expanding)

        def run(inputs: Sequence[Any], ctx: Context | None) -> Sequence[Any]:
            try:
                return plan()([*inputs, *padding[len(inputs) :]])
            except NoKernelError as error:
                raise error if decision.adapts else decision.error(error) from None

        return run


class KernelRun:
    """Calls one kernel for one set of dtypes and shapes, and holds it to its contract."""

    def __init__(self, owner: Operation, kernel: Kernel, call: Call, stated: list[Spec]) -> None:
        self.kernel, self.call, self.stated, target = kernel, call, stated, owner.target
        bound = call.schema.bind_types(call.inputs)
        self.types = [call.schema.output_types(i, bound) for i in range(len(call.wanted))]
        self._target, self._driver, self._node = target, target.driver, owner._node
        self.context, self.arity = QUIET.copy(), len(call.inputs[: kernel.max_inputs])
        self.context.run(TARGET.set, target)
        self.function, self._on_host = owner._functions[kernel], target.device.device_type == CPU

    def __call__(self, inputs: Sequence[Any], ctx: Context | None) -> Sequence[Any]:
        if len(inputs) != self.arity:
            inputs = [*inputs, *[None] * self.arity][: self.arity]
        try:
            if self._on_host:
                returned = self._invoke(inputs, ctx)
            else:
                with self._target.activated():
                    returned = self._invoke(inputs, ctx)
        except Exception as error:
            raise kernel_error(self.culprit(), error) from error
        if self._on_host and type(returned) is np.ndarray and len(self.types) == 1:
            allowed = () if self.stated else self.types[0]
            if allowed is None or dtype_name(returned.dtype) in allowed:
                return [returned]
        return self.check(returned)

    def _invoke(self, inputs: Sequence[Any], ctx: Context | None) -> Any:
        if self.kernel.contiguous:
            inputs = [self._contiguous(x) for x in inputs]
        if not self.kernel.takes_context:
            return self.context.copy().run(self.function, *inputs)
        ctx = ctx or Context(self._target, self.call.wanted)
        ctx.engine = self.kernel.engine
        return self.context.copy().run(self.function, *inputs, ctx=ctx)

    def _contiguous(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._contiguous(item) for item in value]
        if type(value) is np.ndarray:
            return np.asarray(value, order="C")
        return value if value is None or isinstance(value, dict) else self._driver.contiguous(value)

    def check(self, returned: Any) -> list[Any]:
        results = split_results(returned, self.call, self.culprit)
        for position, value in enumerate(results):
            if value is None:
                continue
            place = self._target.locate(value)
            if place is None and isinstance(value, np.generic | np.ndarray):
                value, place = np.asarray(value), HOST
            results[position], name = value, self.call.schema.output(position).name
            if place != self.call.device and not isinstance(value, list | dict):
                given = f"a {type(value).__name__} for {name!r}, not an array on {self.call.device}"
                raise bad_result(self.culprit(), given)
            found, allowed = (spec_of(value) or Spec()).type_name, self.types[position]
            if allowed is not None and found not in allowed:
                given = f"{found} for {name!r}, which must be {' or '.join(sorted(allowed))}"
                raise bad_result(self.culprit(), given, "dtype")
        for value, spec in zip(results, self.stated, strict=False):
            if hasattr(value, "shape") and (fault := spec.differs_from(value)):
                raise bad_result(self.culprit(), f"{spec_of(value)}, but infer= says {spec}", fault)
        return results

    def culprit(self) -> str:
        where = f" in node {self._node!r}" if self._node else ""
        return f"{self.call}{where}: the {self.kernel.engine} kernel from {self.kernel.plugin}"


class Held(Placeholder):
    def __init__(self, value: Any) -> None:
        super().__init__(spec_of(value) or Spec())
        self._value = value


def _release(value: Any) -> Any:
    if isinstance(value, list):
        return [_release(item) for item in value]
    return value._value if isinstance(value, Held) else value


class Stepwise(Interceptor):
    held = Held

    def __init__(self, target: Target, expanding: Set[Schema]) -> None:
        super().__init__(target)
        self._expanding = expanding

    def call(
        self, schema: Schema, inputs: Sequence[Any], attributes: Any, wanted: Any
    ) -> list[Any]:
        operation = Operation(self.target, schema, attributes, wanted, expanding=self._expanding)
        return self._hold(operation(place_inputs(self.target, schema, _release(list(inputs)))))

    def _hold(self, values: Sequence[Any]) -> list[Any]:
        return [None if x is None else self.held(x) for x in values]

    def plan(self, body: Body, call: Call) -> BodyPlan:
        return lambda xs: self.target.place(_release(self.run_body(body, call, self._hold(xs))))


def run_stepwise(target: Target, body: Body, call: Call, expanding: Set[Schema]) -> BodyPlan:
    """Run a body call by call."""
    return Stepwise(target, expanding).plan(body, call)


def place_inputs(target: Target, schema: Schema, inputs: Sequence[Any]) -> list[Any]:
    return [target.place(x, host=schema.input(i).host) for i, x in enumerate(inputs)]
