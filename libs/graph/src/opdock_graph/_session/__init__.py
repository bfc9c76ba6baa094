"""`Session`: a model, planned for a device and ready to run."""

import functools
import mmap
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import opdock_core
from opdock_core import CPU, ArgumentError, DeviceOption, OpdockError, Registry
from opdock_core.planning import ForkSafeLock, Target, did_you_mean, signal_error, suppress
from opdock_graph._cache import background
from opdock_graph._errors import NotStoredError, UnstorableError
from opdock_graph._fusion.programs import MADE
from opdock_graph._ir.graph import Graph, Value, defined_names
from opdock_graph._ir.type_names import tensor_type_name
from opdock_graph._runtime.collector import collector_paused
from opdock_graph._runtime.plan import WATCHER, Plan
from opdock_graph._runtime.tasks import Step
from opdock_graph._session.fast_path import Shortcut, is_plain, shortcut
from opdock_graph._session.feeds import read_feeds
from opdock_graph._session.opening import Options, deferred_target, store_for
from opdock_graph._session.plan_variants import MAX_PLANS, PlanCache, Variant
from opdock_graph._session.source import Source, Unread
from opdock_graph._session.start import Start
from opdock_graph._stored_plans.records import outline
from opdock_graph._stored_plans.store import PlanStore, Stored
from opdock_kernel.classes import frozen

if TYPE_CHECKING:
    from opdock_graph._session.profile import Profile

HOST = DeviceOption(CPU)


@frozen
class Argument:
    """An input or an output of a model, spelled as ONNX Runtime spells it."""

    #: The value's name.
    name: str
    #: The sizes: each an integer, a name or None.
    shape: list[int | str | None]
    #: The type, such as "tensor(float)".
    type: str


class Session:
    """Runs a model. It keeps what was registered when it was made, and serves several threads.

    `model` is a path, bytes, an `onnx.ModelProto` or a `Graph`. `threads` limits the engines that
    have threads of their own. `engine` is as in `Functional`, for every node. With `fallback`,
    nodes that the device cannot run go to the CPU. `engine_options` maps an engine's name to its
    own options.

    On the CPU, the plan of a file or of bytes is kept in the cache folder, for later sessions.
    """

    @collector_paused()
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
        device, count = DeviceOption.parse(device_option or CPU), _thread_count(threads)
        options = Options(device, count, engine, engine_options or {})
        chosen = registry or opdock_core.registry
        given = model.model if type(model) is Unread else model
        self._is_shared, self._fallback = chosen is opdock_core.registry, bool(fallback)
        store = store_for(given, options, chosen, self._fallback)
        #: Where the plan is kept; or else why it is not.
        self._store = None if isinstance(store, str) else store
        self._unstored = store if isinstance(store, str) else None
        #: By the names that were asked for.
        self._shortcuts: dict[tuple[str, ...] | None, Shortcut] = {}
        self._lock = ForkSafeLock()
        #: While a stored plan runs: that, and where to keep the plan that may take its place.
        self._stored: Stored | None = None
        self._spare_store: PlanStore | None = None
        self._is_tiered = background.is_tiered()
        if not self._restore(given, options):
            target = options.target(chosen)
            self._source = Source(given, lambda: target, self._fallback)
            graph = self._source.read(model)
            self._describe(outline(graph), defined_names(graph))
            self._plan_from(graph)
            if self._store and self._source.origin:
                self._store.stamps = self._source.origin[1] | self._store.stamps

    def _restore(self, model: Any, options: Options) -> bool:
        if (store := self._store) is None or (stored := store.find()) is None:
            return False
        source = self._source = Source(model, deferred_target(options), fallback=False)
        source.origin = (next(iter(store.stamps)), store.stamps) if store.stamps else None
        source.copies = stored.copies
        # The system may forbid generated code, which planning then reports.
        with suppress(OSError, RecursionError):
            plan = store.restore(stored, options.threads, source.target)
            self._describe(stored.contents.outline, stored.contents.value_names)
            self._adopt(plan)
            self._stored, self._store, self._spare_store = stored, None, store
        return self._stored is not None

    def _describe(self, graph: Graph, value_names: Sequence[str]) -> None:
        self._outline, self._value_names = graph, frozenset(value_names)
        self._output_names = [value.name for value in graph.outputs]
        self._input_names = frozenset(value.name for value in (*graph.inputs, *graph.overridable))

    def _plan_from(self, graph: Graph) -> None:
        with background.deferring(self._is_tiered):
            self._adopt(self._source.plan(graph))

    def _adopt(self, plan: Plan) -> None:
        self._start = Start() if self._is_tiered else None
        self._plan, self._plans = plan, PlanCache(plan, self._outline, self._source)

    @collector_paused()
    def _plan_after_all(self) -> None:
        """Replace a stored plan by one that can make further programs."""
        with self._lock:
            if self._stored is not None:
                self._plan_from(self._source.graph("These inputs need a new plan"))
                self._stored.file.mapping.madvise(mmap.MADV_DONTNEED)
                self._stored, self._store = None, self._spare_store
            self._shortcuts.clear()

    def _update_store(self, store: PlanStore) -> None:
        def describe() -> tuple[Graph, Sequence[str], Any]:
            from opdock_graph._session.observing import inferred_outputs

            outputs = None
            with suppress(OpdockError):
                outputs = inferred_outputs(self)
            return self._outline, sorted(self._value_names), outputs

        try:
            store.update(self._plan, describe)
        except (OSError, MemoryError, RecursionError, UnstorableError) as error:
            if signal_error():
                raise
            self._store, self._unstored = None, str(error)

    @property
    def _target(self) -> Target:
        return self._source.target()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model as ONNX, and the options. Loading it makes a new session."""
        if not self._is_shared:
            raise ArgumentError(
                "A Session with a registry of its own cannot be pickled. Register with "
                "opdock.registry, or make the session in each process."
            )
        target = self._target
        make = functools.partial(
            type(self),
            device_option=str(target.device),
            threads=target.threads,
            engine=",".join(target.engines),
            fallback=self._fallback,
            engine_options=dict(target.engine_options),
        )
        return make, (self._source.portable(),)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        on_device: bool = False,
    ) -> list[Any]:
        """Return the named values, or all the outputs for None.

        Any value of the graph may be named. Only what those need is computed, and need be fed.
        They are NumPy arrays, or with `on_device` the arrays of the session's device.
        """
        results: list[Any] | None
        try:
            try:
                may_repeat = type(input_feed) is dict and (
                    output_names is None or type(output_names) is list
                )
                repeat: Any = may_repeat and self._shortcuts.get(
                    tuple(output_names) if output_names else None
                )
            except TypeError:
                repeat = None
            if not repeat or (results := repeat(input_feed)) is None:
                run = self._run_at_start if self._start else self._run
                results = run(self._choose(output_names), input_feed, on_device)
        except NotStoredError:
            results = None
        if results is None:
            self._plan_after_all()
            return self.run(output_names, input_feed, on_device=on_device)
        if (store := self._store) and store.seen != MADE[0]:
            self._update_store(store)
        return results

    def _run_at_start(self, *arguments: Any) -> list[Any]:
        with (self._start or Start()).running():
            results = self._run(*arguments)
            if (store := self._store) and store.seen != MADE[0] and background.may_defer():
                store.seen = MADE[0]
                background.defer([functools.partial(self._update_store, store)])
        if not background.is_busy():
            self._start = None
        return results

    def _run(
        self, names: Sequence[str], input_feed: Mapping[str, Any], on_device: bool
    ) -> list[Any]:
        is_dict = isinstance(input_feed, Mapping)
        variant = self._plans.get(names, input_feed) if is_dict else self._plans.whole
        target = reader = variant.plan.target
        # A restored plan knows no other device, whose arrays these might be.
        if is_dict and variant.plan.is_restored:
            reader = self._target if {*map(type, input_feed.values())} - {np.ndarray} else target
        inputs = read_feeds(variant.inputs, input_feed, reader, self._input_names)
        inputs = inputs if reader is target else [reader.place(x) for x in inputs]
        if self._start is None:
            self._add_shortcut(variant, names)
        runner = None if WATCHER.get() else variant.plan.device_runner
        try:
            if runner is None:
                found = variant.plan(inputs, target.device if on_device else HOST)
            else:
                wanted = [variant.positions[name] for name in names]
                finish = runner(inputs, wanted, variant.weights, on_device)
        except Exception as error:
            _add_queued_fault(target, error)
            raise
        if runner is not None:
            return finish()
        placed = {
            name: target.place(found[variant.positions[name]], host=not on_device)
            for name in dict.fromkeys(names)
        }
        return target.detach([placed[name] for name in names], [*inputs, *variant.weights])

    def _add_shortcut(self, variant: Variant, names: Sequence[str]) -> None:
        # Any other plan has weights of its own, which go when the cache of plans drops it.
        if variant.plan.target.device != HOST or variant.plan.tasks is not self._plan.tasks:
            return
        key = None if names is self._output_names else tuple(names)
        if key not in self._shortcuts and all(map(is_plain, variant.inputs)):
            if len(self._shortcuts) >= MAX_PLANS:
                self._shortcuts.clear()
            self._shortcuts[key] = shortcut(variant, names)

    def _choose(self, names: Sequence[str] | None) -> Sequence[str]:
        if isinstance(names, str | Mapping):
            raise ArgumentError("Call run(None, inputs), or run([name, ...], inputs).")
        chosen = [] if names is None else list(names)
        for name in chosen:
            if not isinstance(name, str) or name not in self._value_names:
                raise ArgumentError(
                    f"The model has no output {name!r}, and no inner value of that name."
                    f"{did_you_mean(str(name), self._value_names)} "
                    f"It has {', '.join(map(repr, self._output_names))}."
                )
        return chosen or self._output_names

    def profile(self, input_feed: Mapping[str, Any], *, warm_up: bool = True) -> "Profile":
        """Time each step of one run. With `warm_up` an untimed run, which may compile, is first."""
        from opdock_graph._session.timing import time_run

        if warm_up:
            self.run(None, input_feed)
            background.finish()
        else:
            self._plan_after_all()
        fed = input_feed if isinstance(input_feed, Mapping) else {}
        plan = self._plans.get(self._output_names, fed).plan
        return time_run(plan, lambda: self.run(None, input_feed))

    def get_inputs(self) -> list[Argument]:
        """Return the inputs that `run` must be fed, in order."""
        return [_argument(value) for value in self._outline.inputs]

    def get_outputs(self) -> list[Argument]:
        """Return the model's outputs, in order."""
        return [_argument(value) for value in self._outline.outputs]

    def get_overridable_initializers(self) -> list[Argument]:
        """Return the weights that double as inputs, for which `run` may be fed other values."""
        return [_argument(value) for value in self._outline.overridable]

    def placement(self) -> list[Step]:
        """Return what runs where, in order. Copies and arithmetic on shapes are not listed.

        Where the choice of a step's engine depends on sizes, it is that of the latest run.
        """
        return self._plan.steps()


def _add_queued_fault(target: Target, error: Exception) -> None:
    """Add to an error the fault that a device still has queued.

    A device reports some faults only when it is waited for. They must not fail the next run.
    """
    try:
        target.driver.synchronize(target.device.device_id)
    except Exception as late:
        if signal_error() is late:
            raise
        error.add_note(f"{target.device} also reports: {late}")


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
