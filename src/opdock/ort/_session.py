"""`InferenceSession`, on `opdock.Session`."""

from __future__ import annotations

import copy
import functools
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from opdock import ort
from opdock.ort._environment import global_threads
from opdock.ort._errors import ModelLoadCanceled, also
from opdock.ort._feeds import FeedReader, read_names
from opdock.ort._metadata import (
    ModelMetadata,
    NodeArg,
    metadata_of,
    node_arg,
    output_arg,
)
from opdock.ort._model import read_model, reads_plainly, save
from opdock.ort._options import RunOptions, SessionOptions
from opdock.ort._providers import Choice, Providers, choose, provider_name, providers_for
from opdock.ort._refusal import not_offered
from opdock.ort._runner import Runner, plan
from opdock_core import CPU, ArgumentError, OpdockError
from opdock_graph import Graph, Session
from opdock_graph.inspecting import Unread, graph_of, inferred_outputs, outline_of, serialised

if TYPE_CHECKING:
    from opdock.ort import (
        IOBinding,
        OrtDevice,
        OrtEpAssignedSubgraph,
        OrtEpDevice,
        OrtMemoryInfo,
        OrtValue,
    )
    from opdock.ort._profiler import Profiler

_Names = Sequence[str] | None
_ProviderOptions = Sequence[Mapping[str, Any]] | None


class InferenceSession:
    """Runs a model on the first of `providers` that can be used; by default, on the CPU.

    The CPU listed after it takes the nodes that it cannot run. A session warns once if it passes
    over a provider, or if any node goes to the CPU.
    """

    _profiler: Profiler | None = None
    _profiling_start_time_ns = 0

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: _ProviderOptions = None,
        **ignored: Any,
    ) -> None:
        options = _own_options(sess_options)
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        model: Any = os.fsdecode(path_or_bytes) if is_path else path_or_bytes
        self._model_path: str | None = model if is_path else None
        self._sess_options = copy.copy(options)
        choice = self._choose(providers, provider_options)
        profiler = _profiler_for(options) if options.enable_profiling else None
        read_at: float = 0

        @functools.cache
        def read() -> Graph:
            nonlocal read_at
            graph = read_model(model, options)
            _check_not_cancelled(options)
            read_at = profiler.now() if profiler else 0
            return graph

        is_plain = isinstance(model, str | bytes) and reads_plainly(options)
        self._adopt(
            plan(Unread(model, read) if is_plain else read(), choice, _threads(options)), choice
        )
        _check_not_cancelled(options)
        if options.optimized_model_filepath:
            save(read(), options)
        self._model_meta = metadata_of(outline_of(self._session))
        if profiler:
            profiler.add("model_loading_uri" if is_path else "model_loading_array", 0, read_at)
            profiler.add("session_initialization", read_at, profiler.now())
            self._profiler, self._profiling_start_time_ns = profiler, profiler.start_ns
            # As in ONNX Runtime, a profile that nobody ends is written when its session goes.
            self._write_profile = weakref.finalize(self, profiler.end)
        if self._runner.may_warn:
            self._runner.warn_of_fallback(stacklevel=2)

    def _choose(self, providers: Providers, provider_options: _ProviderOptions) -> Choice:
        options = self._sess_options
        if not providers and options.has_providers():
            providers, provider_options = providers_for(options._providers, options._policy), None
        choice = choose(providers, provider_options)
        forbidden = options._entries.get("session.disable_cpu_ep_fallback") == "1"
        return choice._replace(fallback=False) if forbidden else choice

    def _adopt(self, session: Session, choice: Choice) -> None:
        self._session, self._choice, graph = session, choice, outline_of(session)
        self._reader = FeedReader([*graph.inputs, *graph.overridable])
        self._inputs_meta = list(map(node_arg, graph.inputs))
        self._outputs_meta = list(map(output_arg, graph.outputs, inferred_outputs(session)))
        self._overridable_initializers = list(map(node_arg, graph.overridable))
        may_warn = choice.fallback or bool(choice.passed_over)
        threads = _threads(self._sess_options)
        self._runner = Runner(session, choice, threads, self._reader, may_warn)

    def __getstate__(self) -> dict[str, Any]:
        """The model in the pickle already has the options' weights. A profile stays behind."""
        options = copy.copy(self._sess_options)
        options._initializers, options._external_initializers, options._files = {}, {}, {}
        derived = ("_runner", "_reader", "_profiler", "_write_profile")
        state = {name: value for name, value in vars(self).items() if name not in derived}
        return state | {"_sess_options": options, "_may_warn": self._runner.may_warn}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The first release kept neither options nor more of the metadata than its own keys.
        graph = outline_of(state["_session"])
        vars(self).update({"_sess_options": SessionOptions(), "_model_meta": metadata_of(graph)})
        vars(self).update(state)
        self._adopt(self._session, self._choice)
        self._runner.may_warn = vars(self).pop("_may_warn")

    def __getattr__(self, name: str) -> Any:
        """Serve the private fields of ONNX Runtime's that programs read, and may also set."""
        match name:
            case "_sess":
                return self
            case "_providers":
                return self.get_providers()
            case "_provider_options":
                return self.get_provider_options()
            case "_model_bytes":
                return None if self._model_path else serialised(self._session)
        raise not_offered(name)

    def _run(self, names: Any, feeds: Any, options: Any, on_device: bool = False) -> list[Any]:
        runner = self._runner
        outputs = runner.run(names, feeds, options, self._profiler, on_device)
        # A node can be refused for sizes that only a run gives.
        if runner.may_warn:
            runner.warn_of_fallback(stacklevel=3)
        return outputs

    def _type_of(self, name: str) -> str:
        return next((output.type for output in self._outputs_meta if output.name == name), "")

    def run(
        self,
        output_names: _Names,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Return the named outputs, or all of them for None or an empty list."""
        return self._run(output_names, input_feed, run_options)

    def run_async(
        self,
        output_names: _Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, which then calls `callback(results, user_data, error_text)`."""
        from opdock.ort._background import run_in_background

        names, feeds = read_names(output_names), dict(input_feed)
        required = (x.name for x in self._inputs_meta if not x.type.startswith("optional"))
        if absent := [name for name in required if name not in feeds]:
            raise ArgumentError(f"Missing input {', '.join(map(repr, absent))}.")
        run_in_background(
            lambda: self._run(names, feeds, run_options),
            lambda results, problem: callback(results, user_data, problem),
        )

    def run_with_ort_values(
        self,
        output_names: _Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Run on values that may be on any device. The results are on the CPU."""
        from opdock.ort._values import result_value

        names = read_names(output_names) or [output.name for output in self._outputs_meta]
        results = self._run(names, input_dict_ort_values, run_options)
        return list(map(result_value, results, map(self._type_of, names)))

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: Sequence[OrtValue],
        fetch_names: Sequence[str],
        fetches: list[OrtValue],
        fetch_devices: Sequence[OrtDevice],
    ) -> None:
        """Run, and fill `fetches`: its own values if it has any, or new ones on those devices."""
        binding = ort.IOBinding(self)
        for name, value in zip(feed_names, feeds, strict=True):
            binding.bind_ortvalue_input(name, value)
        for name, device in zip(fetch_names, fetch_devices, strict=True):
            binding.bind_output(name, device)
        for name, value in zip(fetch_names, fetches, strict=False):
            binding.bind_ortvalue_output(name, value)
        self.run_with_iobinding(binding, run_options)
        fetches[:] = binding.get_outputs()

    def io_binding(self) -> IOBinding:
        """Return a new binding for `run_with_iobinding`."""
        return ort.IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Compute the bound outputs from the bound inputs, and wait until they are written."""
        if iobinding._session is not self:
            raise ArgumentError("This IOBinding is another session's. Use this one's io_binding().")
        try:
            iobinding._run(run_options)
        except OpdockError as error:
            raise also(error, RuntimeError) from error.__cause__

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """Allocate a tensor of undefined content, which any session may use."""
        where = device_type, device_id, vendor_id
        return ort.OrtValue.ortvalue_from_shape_and_type(shape, element_type, *where)

    def get_inputs(self) -> list[NodeArg]:
        """Return the inputs that a run must be fed."""
        return list(map(_own_copy, self._inputs_meta))

    def get_outputs(self) -> list[NodeArg]:
        """Return the outputs, with the sizes that the file states or that could be inferred."""
        return list(map(_own_copy, self._outputs_meta))

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Return the weights that double as inputs, for which a run may be fed other values."""
        return list(map(_own_copy, self._overridable_initializers))

    def get_modelmeta(self) -> ModelMetadata:
        """Return what the model's file says of it."""
        meta = self._model_meta
        return attrs.evolve(meta, custom_metadata_map=dict(meta.custom_metadata_map))

    def get_session_options(self) -> SessionOptions:
        """Return the options as they were when the session was made."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """Return the provider in use, and then the CPU's if it may take nodes."""
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Return, for each of `get_providers`, the options that were read."""
        from opdock.ort._devices import ep_device

        own = ep_device(self._choice.device)
        spare: dict[str, dict[str, str]] = {provider_name(CPU): {}} if self._choice.fallback else {}
        return {own.ep_name: own.ep_options, **spare}

    def set_providers(
        self, providers: Providers = None, provider_options: _ProviderOptions = None
    ) -> None:
        """Plan the model again, for these providers. If that fails, the session is as it was."""
        choice = self._choose(providers, provider_options)
        graph = graph_of(self._session, "Other providers need a plan of their own")
        self._adopt(plan(graph, choice, _threads(self._sess_options)), choice)
        if self._runner.may_warn:
            self._runner.warn_of_fallback(stacklevel=2)

    def get_provider_graph_assignment_info(self) -> list[OrtEpAssignedSubgraph]:
        """Return, for each step, its provider and the nodes that it runs."""
        from opdock.ort._assignment import assignment

        graph = graph_of(self._session, "The assignment names the model's nodes")
        return assignment(graph, self._choice.device, self._choice.fallback)

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        """Return, for each input, the memory of the session's device."""
        from opdock.ort._devices import memory_of

        return [memory_of(self._choice.device) for _ in self._inputs_meta]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        """Return, for each output, the memory of the session's device."""
        from opdock.ort._devices import memory_of

        return [memory_of(self._choice.device) for _ in self._outputs_meta]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        """Return, for each input, the session's device."""
        from opdock.ort._devices import ep_device

        return [ep_device(self._choice.device) for _ in self._inputs_meta]

    def end_profiling(self) -> str:
        """Write the profile, and return its path; or "" if none is being taken."""
        profiler, self._profiler = self._profiler, None
        return (self._write_profile() or "") if profiler else ""

    def get_profiling_start_time_ns(self) -> int:
        """Return when the profile began, by `time.time_ns`; 0 if none was asked for."""
        return self._profiling_start_time_ns

    def enable_fallback(self) -> None:
        """Do nothing: a run that fails is never tried again on another provider."""

    def disable_fallback(self) -> None:
        """Do nothing: a run that fails is never tried again on another provider."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """Do nothing: no run is captured for replay."""

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Do nothing: no provider has such options."""

    def get_tuning_results(self) -> list[Any]:
        """Return an empty list: no kernel is tuned."""
        return []

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        """Ignore them, since no kernel is tuned; or with `error_on_invalid`, refuse any."""
        if results and error_on_invalid:
            raise ArgumentError("opdock tunes no kernel, so it can use no tuning results.")


def _profiler_for(options: SessionOptions) -> Profiler:
    from opdock.ort._profiler import Profiler

    return Profiler(options.profile_file_prefix)


def _own_copy(argument: NodeArg) -> NodeArg:
    """Programs write the sizes that they will use into a shape's list."""
    return NodeArg(argument.name, argument.type, list(argument.shape))


def _own_options(options: Any) -> SessionOptions:
    """Take the fields of the real package's options too."""
    if options is None or isinstance(options, SessionOptions):
        return options or SessionOptions()
    if not hasattr(options, "intra_op_num_threads"):
        raise ArgumentError(
            f"sess_options must be SessionOptions, not {options!r}. Providers come third."
        )
    names = [field.name for field in attrs.fields(SessionOptions) if field.init]
    return SessionOptions(**{n: getattr(options, n) for n in names if hasattr(options, n)})


def _threads(options: SessionOptions) -> int | None:
    count = options.intra_op_num_threads if options.use_per_session_threads else global_threads()
    return None if hasattr(count, "__index__") and count < 0 else count


def _check_not_cancelled(options: SessionOptions) -> None:
    if options._is_cancelled:
        raise ModelLoadCanceled("The load was cancelled, by set_load_cancellation_flag(True).")
