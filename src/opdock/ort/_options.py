"""ONNX Runtime's options. Those that tune its own memory, order or log can be set, to no effect."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from opdock import ort
from opdock.ort._enums import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtExecutionProviderDevicePolicy,
)
from opdock.ort._errors import misuse
from opdock.ort._refusal import Partial
from opdock_core import ArgumentError

if TYPE_CHECKING:
    from opdock.ort import LoraAdapter, OrtEpDevice, OrtValue


class _Options(Partial):
    def __setstate__(self, state: Mapping[str, Any]) -> None:
        # An older pickle lacks some fields, and a copy must not share what the methods fill.
        vars(self).update(vars(type(self)()), **{k: copy.copy(v) for k, v in state.items()})


@attrs.define(kw_only=True, slots=False, eq=False)
class SessionOptions(_Options):
    """How an `InferenceSession` is made. A session reads them once, and several may share them."""

    #: The most threads that an engine may use; 0 or less leaves that to the engine.
    intra_op_num_threads: int = 0
    #: If false, the count is that of `set_global_thread_pool_sizes`.
    use_per_session_threads: bool = True
    #: Time each step of each run, until `end_profiling`.
    enable_profiling: bool = False
    #: How the path of the profile starts.
    profile_file_prefix: str = "onnxruntime_profile_"
    #: Where to write the model, with these options' weights and sizes. It is not optimised.
    optimized_model_filepath: str = ""
    #: Has no effect.
    inter_op_num_threads: int = 0
    #: Has no effect.
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    #: Has no effect.
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    #: Has no effect.
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    #: Has no effect.
    enable_cpu_mem_arena: bool = True
    #: Has no effect.
    enable_mem_pattern: bool = True
    #: Has no effect.
    enable_mem_reuse: bool = True
    #: Has no effect.
    use_deterministic_compute: bool = False
    #: Has no effect.
    logid: str = ""
    #: Has no effect.
    log_severity_level: int = -1
    #: Has no effect.
    log_verbosity_level: int = 0

    _entries: dict[str, str] = attrs.field(factory=dict, init=False, repr=False)
    _sizes_by_name: dict[str, int] = attrs.field(factory=dict, init=False, repr=False)
    _sizes_by_denotation: dict[str, int] = attrs.field(factory=dict, init=False, repr=False)
    _initializers: dict[str, OrtValue] = attrs.field(factory=dict, init=False, repr=False)
    _external_initializers: dict[str, OrtValue] = attrs.field(factory=dict, init=False, repr=False)
    _files: dict[str, bytes] = attrs.field(factory=dict, init=False, repr=False)
    _providers: list[tuple[str, Mapping[str, Any]]] = attrs.field(
        factory=list, init=False, repr=False
    )
    _policy: OrtExecutionProviderDevicePolicy | None = attrs.field(
        default=None, init=False, repr=False
    )
    _is_cancelled: bool = attrs.field(default=False, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Keep an entry. Most have no effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """Return an entry that was added."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int) -> None:
        """Fix the inputs' sizes that have this name."""
        self._sizes_by_name[dim_name] = _size(dim_value)

    def add_free_dimension_override_by_denotation(self, denotation: str, dim_value: int) -> None:
        """Fix the inputs' sizes that have this denotation, such as "DATA_BATCH"."""
        self._sizes_by_denotation[denotation.upper()] = _size(dim_value)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Use a copy of this value in place of the weight of that name, in a model that has one."""
        _add_once(self._initializers, name, ort.OrtValue(value))

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Supply weights that the model keeps in other files, which then need not exist."""
        for name, value in _paired(names, values):
            _add_once(self._external_initializers, name, ort.OrtValue(value))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Supply the contents of weight files, by the locations that the model gives them."""
        for name, (buffer, length) in _paired(names, _paired(buffers, lengths)):
            _add_once(self._files, name, bytes(buffer)[:length])

    def add_provider(self, provider_name: str, provider_options: Mapping[str, Any]) -> None:
        """List a provider, for a session that is given none. The CPU follows those listed."""
        self._providers.append((provider_name, dict(provider_options)))

    def add_provider_for_devices(
        self, ep_devices: Sequence[OrtEpDevice], provider_options: Mapping[str, Any]
    ) -> None:
        """List the providers of these devices, which come from `get_ep_devices`."""
        for device in ep_devices:
            self.add_provider(device.ep_name, {**provider_options, **device.ep_options})

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        """With PREFER_GPU or MAX_PERFORMANCE, a session with no providers tries every device."""
        self._policy = policy

    def has_providers(self) -> bool:
        """Whether a provider or a policy has been set."""
        return bool(self._providers) or self._policy is not None

    def set_load_cancellation_flag(self, value: bool) -> None:
        """Have a session that is being made stop, once it has read or planned its model."""
        self._is_cancelled = value


@attrs.define(kw_only=True, slots=False, eq=False)
class RunOptions(_Options):
    """How a run goes. Several runs may share them."""

    #: Once it is true, the runs that have these options stop after their current step.
    terminate: bool = False
    #: Has no effect: a run always computes only what the outputs need.
    only_execute_path_to_fetches: bool = False
    #: Has no effect.
    logid: str = ""
    #: Has no effect.
    log_severity_level: int = -1
    #: Has no effect.
    log_verbosity_level: int = 0

    _entries: dict[str, str] = attrs.field(factory=dict, init=False, repr=False)
    _adapters: list[LoraAdapter] = attrs.field(factory=list, init=False, repr=False)

    def add_active_adapter(self, adapter: LoraAdapter) -> None:
        """Feed the adapter's weights to each run that has these options."""
        self._adapters.append(adapter)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Keep an entry, which has no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """Return an entry that was added."""
        return _entry(self._entries, key)


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise misuse(f"The options have no entry {key!r}.")
    return entries[key]


def _size(size: int) -> int:
    if int(size) != size or size < 0:
        raise ArgumentError(f"A size is an integer from 0, not {size!r}.")
    return int(size)


def _paired(first: Sequence[Any], second: Sequence[Any]) -> list[tuple[Any, Any]]:
    if len(first) != len(second):
        raise misuse(f"The lists must be as long, but have {len(first)} and {len(second)} items.")
    return list(zip(first, second, strict=True))


def _add_once(table: dict[str, Any], name: str, value: Any) -> None:
    if name in table:
        raise misuse(f"The options already have {name!r}. Make new SessionOptions.")
    table[name] = value
