"""Hand a job's inputs to a Dask cluster, a few at a time. Dask decides which worker runs each."""

import contextlib
import queue
import time
import uuid
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from typing import Any

from distributed import KilledWorker

from opdock._batch import worker
from opdock._batch.answering import Failure, Question
from opdock._batch.connecting import SECONDS_PER_LOOK, ClusterError, Watch, connected
from opdock._batch.finding import Item
from opdock._batch.model_parts import ModelParts
from opdock_core import ArgumentError, OpdockError

# Dask sends a worker plugin as one msgpack value, which must be under 2 GiB.
MAX_SENT_BYTES = 1 << 30
_MAX_PENDING_BYTES = 256 << 20
_PENDING_PER_THREAD = 3
# A worker that has died is usually back by then.
_PATIENCE_SECONDS = 10.0
_KILLER = Failure(
    "Every worker that ran it died, as happens when memory runs out or a kernel crashes. "
    "See the workers' logs."
)


@contextlib.contextmanager
def opened(
    scheduler: Any, model: ModelParts, shared: Mapping[str, Any], options: Mapping[str, Any]
) -> Iterator["Cluster"]:
    """Connect, and put the model on the workers for as long as the block lasts."""
    threads = options["threads"]
    if threads is not None and not (isinstance(threads, int) and threads >= 0):
        raise ArgumentError(f"threads must be a positive integer, or None, not {threads!r}.")
    small = sum(path.stat().st_size for path in model.paths()) <= MAX_SENT_BYTES
    with connected(scheduler) as client, contextlib.closing(Cluster(client)) as cluster:
        contents = [path.read_bytes() for path in model.paths()] if small else None
        cluster.load(worker.ModelHolder(model, contents, shared, options, worker.working_plugins()))
        del contents
        yield cluster


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client, self._address = client, client.scheduler.address
        self._watch = Watch(client)
        self._name = f"opdock-{uuid.uuid4().hex}"
        self._pending: dict[Any, Question | None] = {}
        self._pending_bytes = 0
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._told: set[object] = set()
        self._workers = self._threads = 0
        self._looked = self._had_workers = time.monotonic()

    def load(self, holder: worker.ModelHolder) -> None:
        """Try the model on one worker, so that a fault of its own is not laid on every input."""
        janitor = worker.Janitor(self._name, self._client.id)
        with self._talking():
            self._watch.over(lambda: self._client.register_plugin(janitor))
            self._watch.over(lambda: self._client.register_plugin(holder, name=self._name))
            self._look()
            self._submit(None)
            if self._collect()[1] is _KILLER:
                raise ClusterError(
                    "Every worker that loaded the model died. Give the workers more memory, or "
                    "see their logs."
                )

    def answer(self, questions: Iterator[Question]) -> Iterator[tuple[Item, bytes | Failure]]:
        """Yield one outcome for each question, in the order in which they are ready."""
        suspects: list[Question] = []
        while True:
            while not suspects and self._has_capacity() and (fresh := next(questions, None)):
                with self._talking():
                    self._submit(fresh)
            # Dask blames a death on all the tasks that the worker held, so each gets a turn alone.
            alone = bool(suspects) and not self._pending
            if not alone and not self._pending:
                return
            with self._talking():
                if alone:
                    self._submit(suspects.pop())
                question, outcome = self._collect()
            assert question is not None
            if outcome is _KILLER and not alone:
                suspects.append(question)
            else:
                yield question.item, outcome

    def close(self) -> None:
        if self._client.status == "running":
            with contextlib.suppress(Exception):
                self._watch.over(self._unload)

    def _unload(self) -> None:
        # What cannot be removed was never put there, or is left to the janitor.
        with contextlib.suppress(Exception):
            self._client.cancel(list(self._pending))
        with contextlib.suppress(Exception):
            self._client.unregister_worker_plugin(self._name)
        with contextlib.suppress(Exception):
            self._client.unregister_scheduler_plugin(self._name)

    def _has_capacity(self) -> bool:
        count = len(self._pending)
        return count < max(1, self._workers) or (
            count < _PENDING_PER_THREAD * self._threads and self._pending_bytes < _MAX_PENDING_BYTES
        )

    def _submit(self, question: Question | None) -> None:
        with warnings.catch_warnings():
            # Data that is scattered instead, as the warning advises, is lost with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            future = self._client.submit(worker.answer, self._name, question, pure=False)
        self._pending[future] = question
        self._pending_bytes += len(question.content) if question else 0
        future.add_done_callback(self._finished.put)

    def _collect(self) -> tuple[Question | None, bytes | Failure]:
        future = None
        while future is None:
            if time.monotonic() - self._looked >= SECONDS_PER_LOOK:
                self._look()
            with contextlib.suppress(queue.Empty):
                future = self._finished.get(timeout=SECONDS_PER_LOOK)
        question = self._pending.pop(future)
        self._pending_bytes -= len(question.content) if question else 0
        try:
            reply = self._watch.over(future.result)
        except KilledWorker:
            return question, _KILLER
        finally:
            future.release()
        self._heed(reply)
        return question, reply.outcome

    def _look(self) -> None:
        """Find out which workers the cluster has now.

        Workers come and go, and a cluster that has none yet may be about to get some.
        """
        threads = self._watch.threads()
        self._workers, self._threads = len(threads), sum(threads)
        self._looked = time.monotonic()
        if threads:
            self._had_workers = self._looked
        elif self._looked - self._had_workers >= _PATIENCE_SECONDS:
            self._warn(self._had_workers, f"{self._address} has no workers. Waiting for one.")

    def _heed(self, reply: worker.Reply) -> None:
        lack = f"lacks the plugin{'s' * (len(reply.lacks) > 1)} {', '.join(reply.lacks)}"
        if reply.refusal is not None:
            remedy = f"\nThat worker {lack}. Install the same plugins on every worker."
            raise ClusterError(
                f"The worker {reply.worker} cannot run the model: {reply.refusal}"
                + remedy * bool(reply.lacks)
            )
        if reply.lacks:
            self._warn(
                reply.lacks, f"The worker {reply.worker} {lack}, and runs the model without."
            )

    def _warn(self, topic: object, message: str) -> None:
        if topic not in self._told:
            self._told.add(topic)
            warnings.warn(message, stacklevel=1)

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        """Turn what Dask raises in a block into a `ClusterError`.

        Dask raises here whatever was raised on the scheduler or a worker.
        """
        try:
            yield
        except (OpdockError, Warning):
            raise
        except Exception as error:
            lost = isinstance(error, ConnectionError | CancelledError) or (
                isinstance(error, OSError) and error.filename is None
            )
            if lost or self._client.status != "running":
                raise ClusterError(
                    f"The scheduler {self._address} has gone, or has cancelled the job. "
                    "When it is back, run again to resume."
                ) from error
            raise ClusterError(
                f"The cluster at {self._address} cannot run the job: {Failure.of(error).reason}\n"
                "Install the same opdock and Dask on the scheduler and on every worker."
            ) from error
