"""Reach a Dask scheduler, and say in good time that there is none, or that it has frozen."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, Security, rpc

from opdock_core import ArgumentError, OpdockError

SECONDS_PER_LOOK = 1.0
_SECONDS_TO_CLOSE = 5.0
_LIMIT = "distributed.comm.timeouts.connect"
_T = TypeVar("_T")


class ClusterError(OpdockError, RuntimeError):
    """The cluster cannot be reached, or cannot run the model."""


def connected(scheduler: Any) -> contextlib.AbstractContextManager[Any]:
    """Return a client for a `with` block, which closes it unless it is the caller's."""
    if isinstance(scheduler, Client):
        if scheduler.status != "running" or scheduler.asynchronous:
            raise ArgumentError("The Dask client is closed, or asynchronous. Pass an address.")
        return contextlib.nullcontext(scheduler)
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise ArgumentError(
            "The scheduler is an address such as tcp://HOST:8786, or a distributed.Client, "
            f"not {scheduler!r}."
        )
    try:
        _greet(scheduler)
        client = Client(scheduler, set_as_default=False)  # type: ignore[no-untyped-call]
    # What is raised depends on what listens there, if anything does.
    except Exception as error:
        raise ClusterError(
            f"No Dask scheduler answers at {scheduler} ({str(error) or type(error).__name__}). "
            "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
        ) from error
    return _closing(client)


@contextlib.contextmanager
def _closing(client: Any) -> Iterator[Any]:
    try:
        yield client
    finally:
        # A frozen scheduler never takes what is still to be sent.
        with contextlib.suppress(TimeoutError):
            client.close(timeout=_SECONDS_TO_CLOSE)


def _greet(address: str) -> None:
    """Check that a scheduler answers at an address.

    A `Client` waits for ever on a silent port, and hangs at exit after a malformed address.
    """
    limit = parse_timedelta(dask.config.get(_LIMIT))

    async def ask() -> Any:
        security = Security().get_connection_args("client")  # type: ignore[no-untyped-call]
        server = rpc(address, connection_args=security)  # type: ignore[no-untyped-call]
        try:
            async with asyncio.timeout(limit), server:
                return await server.identity()
        except TimeoutError:
            raise TimeoutError(f"nothing came in {limit} s") from None

    # The caller's thread may have an event loop already, as in a notebook.
    if _in_background(lambda: asyncio.run(ask())).result()["type"] in ("Worker", "Nanny"):
        raise ValueError("that is a worker")


class Watch:
    """A watchdog for the scheduler.

    Dask waits for ever on a scheduler that has frozen with its socket open. This does not.
    """

    def __init__(self, client: Any) -> None:
        self._client, self._address = client, client.scheduler.address
        self._limit = parse_timedelta(dask.config.get(_LIMIT))
        self._frozen = False

    def threads(self) -> list[int]:
        """Return the number that each worker has, which a live scheduler gives at once."""
        if self._client.status != "running":
            raise ConnectionError
        if not self._frozen:
            with contextlib.suppress(TimeoutError):
                return list(self._client.nthreads(callback_timeout=self._limit).values())
        self._frozen = True
        raise ClusterError(
            f"The scheduler {self._address} has not answered for {self._limit} s. When it is back, "
            f"run again to resume. If it is only busy, raise Dask's {_LIMIT}."
        )

    def over(self, call: Callable[[], _T]) -> _T:
        """Give a call as long as it needs, as to send a model, while the scheduler answers."""
        outcome = _in_background(call)
        while not wait([outcome], SECONDS_PER_LOOK).done:
            self.threads()
        return outcome.result()


def _in_background(call: Callable[[], _T]) -> Future[_T]:
    """Run a function on a daemon thread.

    Unlike an executor's, this thread does not keep the process from ending.
    """
    outcome: Future[_T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome
