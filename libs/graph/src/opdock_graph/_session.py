"""`Session`: a model, planned for a device and ready to run."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

import opdock_core
from opdock_core import CPU, ArgumentError, DeviceOption, Registry
from opdock_core.planning import Target, did_you_mean
from opdock_graph._feeds import read_feeds
from opdock_graph._graph import Value
from opdock_graph._lowering import Policy
from opdock_graph._passes.sort import check_closed, sort_nodes
from opdock_graph._planner import plan_graph
from opdock_graph._profile import Profile
from opdock_graph._reading import load
from opdock_graph._tasks import Step
from opdock_graph._timing import time_run
from opdock_graph._type_names import tensor_type_name


@attrs.frozen
class Argument:
    """An input or an output of a model, spelled as ONNX Runtime spells it."""

    name: str
    shape: list[int | str | None]
    type: str


class Session:
    """Runs a model. It keeps what was registered when it was made, and serves several threads.

    `model` is a path, bytes, an `onnx.ModelProto` or a `Graph`. `threads` limits the engines that
    have threads of their own. `engine` is as in `Functional`, for every node. With `fallback`,
    nodes that the device cannot run go to the CPU. `engine_options` maps an engine's name to its
    own options.
    """

    def __init__(
        self,
        model: Any,
        device_option: DeviceOption | str | None = None,
        *,
        threads: int | None = None,
        engine: str | None = None,
        fallback: bool = False,
        engine_options: Mapping[str, Mapping[str, Any]] | None = None,
        registry: Registry | None = None,
    ) -> None:
        target = (registry or opdock_core.registry).target(
            device_option or CPU, CPU, engines=engine, threads=_thread_count(threads)
        )
        target.snapshot.device(target.device)
        self._target = attrs.evolve(target, engine_options=_by_engine(engine_options or {}, target))
        graph = load(model)
        if graph is model:  # One that was made by hand has not been through the reader's checks.
            check_closed(graph := sort_nodes(graph))
        self._inputs, self._outputs = graph.inputs, graph.outputs
        self._positions = {value.name: index for index, value in enumerate(graph.outputs)}
        self._plan = plan_graph(graph, self._target, Policy(fallback=fallback))
        self._weights = self._plan.weights()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        on_device: bool = False,
    ) -> list[Any]:
        """Return the named outputs, or all of them for None.

        They are NumPy arrays, or with `on_device` the arrays of the session's device.
        """
        chosen = self._choose(output_names)
        inputs = read_feeds(self._inputs, input_feed, self._target)
        results = self._plan(inputs)
        placed = [self._target.place(results[i], host=not on_device) for i in chosen]
        return self._target.detach(placed, [*inputs, *self._weights])

    def _choose(self, names: Sequence[str] | None) -> Sequence[int]:
        if isinstance(names, str | Mapping):
            raise ArgumentError("Call run(None, inputs), or run([name, ...], inputs).")
        for name in names or ():
            if name not in self._positions:
                raise ArgumentError(
                    f"The model has no output {name!r}.{did_you_mean(str(name), self._positions)} "
                    f"It has {', '.join(map(repr, self._positions))}."
                )
        return [self._positions[name] for name in names] if names else range(len(self._outputs))

    def profile(self, input_feed: Mapping[str, Any], *, warm_up: bool = True) -> Profile:
        """Time each step of one run. With `warm_up` an untimed run, which may compile, is first."""
        if warm_up:
            self.run(None, input_feed)
        return time_run(self._plan, lambda: self.run(None, input_feed))

    def get_inputs(self) -> list[Argument]:
        return [_argument(value) for value in self._inputs]

    def get_outputs(self) -> list[Argument]:
        return [_argument(value) for value in self._outputs]

    def placement(self) -> list[Step]:
        """Return what runs where, in order. Copies and arithmetic on shapes are not listed.

        Where the choice of a step's engine depends on sizes, it is that of the latest run.
        """
        return self._plan.steps()


def _argument(value: Value) -> Argument:
    shape = [] if (value.container or "").startswith("seq") else list(value.shape or ())
    return Argument(value.name, shape, value.container or tensor_type_name(value.dtype))


def _thread_count(threads: int | None) -> int | None:
    try:
        count = 0 if threads is None else operator.index(threads)
    except TypeError:
        count = -1
    if count < 0:
        raise ArgumentError(
            f"threads must be a positive integer, or None for all, not {threads!r}."
        )
    return count or None


def _by_engine(options: Mapping[str, Any], target: Target) -> dict[str, dict[str, Any]]:
    snapshot, found = target.snapshot, {}
    places = (target.device.device_type, CPU)
    engines = {
        k.engine for (at, _), kernels in snapshot.kernels.items() if at in places for k in kernels
    }
    for name, values in options.items():
        engine = snapshot.setting("alias", places[0], name.upper()) or name.upper()
        if engine not in engines or not isinstance(values, Mapping):
            raise ArgumentError(
                f"engine_options maps an engine to its options, as {{'JIT': {{...}}}}, but has "
                f"{name!r}: {values!r}. The engines here are {', '.join(sorted(engines))}."
            )
        found[engine] = dict(values)
    return found
