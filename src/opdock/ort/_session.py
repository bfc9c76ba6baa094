"""`InferenceSession`, on `opdock.Session`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import attrs

from opdock.ort._options import RunOptions, SessionOptions
from opdock.ort._providers import choose, provider_name
from opdock.ort._refusal import not_offered
from opdock_core import CPU
from opdock_graph import Session, load


@attrs.frozen
class ModelMetadata:
    custom_metadata_map: dict[str, str]

    def __getattr__(self, name: str) -> NoReturn:
        raise not_offered(name)


class InferenceSession:
    """Runs a model on the first of `providers` that can be used; by default, on the CPU.

    The CPU listed after it takes the nodes that it cannot run. A session warns once if it passes
    over a provider, or if any node goes to the CPU.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **ignored: Any,
    ) -> None:
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        self._choice = choice = choose(providers, provider_options)
        graph = load(path_or_bytes)
        self._metadata = dict(graph.metadata)
        threads = sess_options.intra_op_num_threads if sess_options else None
        self._session = Session(graph, choice.device, threads=threads, fallback=choice.fallback)
        self._may_warn = choice.fallback or bool(choice.passed_over)
        self._warn_of_fallback()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Return the named outputs, or all of them for None or an empty list."""
        outputs = self._session.run(output_names or None, input_feed)
        # A node can be refused for sizes that only a run gives.
        self._warn_of_fallback()
        return outputs

    def _warn_of_fallback(self) -> None:
        if not self._may_warn:
            return
        device, _, reasons = self._choice
        moved = {op for s in self._session.placement() if s.device != device for op in s.ops}
        if moved:
            reasons = [*reasons, f"It cannot run {', '.join(sorted(moved))}, so the CPU does."]
        if reasons:
            self._may_warn = False
            warnings.warn("\n  ".join([f"The model runs on {device}.", *reasons]), stacklevel=3)

    def get_inputs(self) -> Sequence[Any]:
        """Return the inputs, each with `.name`, `.shape` and `.type`."""
        return self._session.get_inputs()

    def get_outputs(self) -> Sequence[Any]:
        return self._session.get_outputs()

    def get_providers(self) -> list[str]:
        """Return the provider in use, and then the CPU's if it may take nodes."""
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        device, fallback, _ = self._choice
        own = {} if device.device_type == CPU else {"device_id": str(device.device_id)}
        spare: dict[str, dict[str, str]] = {provider_name(CPU): {}} if fallback else {}
        return {provider_name(device.device_type): own, **spare}

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self._metadata))

    def __getattr__(self, name: str) -> NoReturn:
        raise not_offered(name)
