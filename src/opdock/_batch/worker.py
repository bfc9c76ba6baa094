"""What runs inside a Dask cluster: the model on each worker, and its removal."""

import shutil
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
from distributed import SchedulerPlugin, WorkerPlugin, get_worker

from opdock._batch.answering import Answerer, Failure, Question
from opdock._batch.model_parts import ModelParts, digest
from opdock_core import ArgumentError, registry
from opdock_graph import load
from opdock_kernel.classes import frozen


@frozen
class Reply:
    worker: str
    #: The plugins of the client that the worker lacks, in words.
    lacks: tuple[str, ...]
    #: Why the worker cannot run the model at all.
    refusal: str | None
    outcome: bytes | Failure = attrs.field(repr=False)


def working_plugins() -> dict[str, str]:
    return {plugin.name: plugin.version for plugin in registry.list_plugins() if not plugin.error}


@attrs.define(slots=False, eq=False, repr=False)
class ModelHolder(WorkerPlugin):
    """A worker plugin that holds the model.

    Dask gives one to each worker, also to those that join or restart later.
    """

    model: ModelParts
    #: The bytes of each of its files. None for a model that is too large to send.
    contents: list[bytes] | None
    shared: Mapping[str, Any]
    options: Mapping[str, Any]
    plugins: Mapping[str, str]

    def setup(self, worker: Any) -> None:
        # This runs in the worker's event loop, so loading is left to the first task.
        self._lock = threading.Lock()
        self._loaded: Answerer | Failure | None = None
        self._copy: Path | None = None
        self._threads = self.options["threads"] or worker.state.nthreads
        # Dask starts a task for each of its threads, and each run has threads of its own.
        self._slots = threading.Semaphore(max(1, worker.state.nthreads // self._threads))

    def teardown(self, worker: Any) -> None:
        if self._copy is not None:
            shutil.rmtree(self._copy, ignore_errors=True)

    def reply(self, worker: Any, question: Question | None) -> Reply:
        with self._lock:
            if self._loaded is None:
                self._lacks = self._lacking()
                try:
                    self._loaded = self._load(worker)
                except Exception as error:
                    self._loaded = Failure.of(error)
        if isinstance(self._loaded, Failure):
            return Reply(worker.address, self._lacks, self._loaded.reason, b"")
        with self._slots:
            outcome = b"" if question is None else self._loaded(question)
        return Reply(worker.address, self._lacks, None, outcome)

    def _lacking(self) -> tuple[str, ...]:
        here = {plugin.name: plugin for plugin in registry.list_plugins()}
        lacks = []
        for name, version in self.plugins.items():
            if name not in here:
                lacks.append(f"{name} {version}")
            elif here[name].error:
                lacks.append(f"{name} {version} (it failed to load: {here[name].error})")
            elif here[name].version != version:
                lacks.append(f"{name} {version} (it has {here[name].version})")
        return tuple(lacks)

    def _load(self, worker: Any) -> Answerer:
        paths = self.model.paths()
        if self.contents is not None:
            self._copy = Path(tempfile.mkdtemp(prefix="opdock-", dir=worker.local_directory))
            paths = attrs.evolve(self.model, folder=self._copy).paths()
            for path in paths:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(self.contents.pop(0))
        if not all(map(Path.is_file, paths)) or digest(paths) != self.model.sha256:
            raise ArgumentError(
                "The model changed while it was sent. Run again."
                if self._copy
                else "The model is too large to send, and the worker does not have the same files "
                f"in {self.model.folder}. Copy them there."
            )
        return Answerer(load(paths[0]), self.shared, {**self.options, "threads": self._threads})


def answer(holder: str, question: Question | None) -> Reply:
    """The task. With no question, it only loads the model."""
    worker = get_worker()
    found = worker.plugins[holder]
    assert isinstance(found, ModelHolder)
    return found.reply(worker, question)


class Janitor(SchedulerPlugin):
    """Takes the model off the cluster when its client goes, as a killed one cannot."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self._client = name, client

    def remove_client(self, scheduler: Any, client: str) -> None:
        async def clear() -> None:
            if self.name in scheduler.plugins:
                scheduler.remove_plugin(self.name)
            if self.name in scheduler.worker_plugins:
                await scheduler.unregister_worker_plugin(None, self.name)

        if client == self._client:
            scheduler.loop.add_callback(clear)
