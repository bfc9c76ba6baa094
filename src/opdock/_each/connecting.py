"""Reach a Dask scheduler, or say in good time that there is none."""

import asyncio
import contextlib
import threading
from concurrent.futures import Future
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, Security, rpc

from opdock_core import ArgumentError, OpdockError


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
    return contextlib.closing(client)


def _greet(address: str) -> None:
    """A `Client` waits for ever on a silent port, and hangs at exit after a malformed address."""
    limit = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    answer: Future[str] = Future()

    async def ask() -> None:
        try:
            security = Security().get_connection_args("client")  # type: ignore[no-untyped-call]
            server = rpc(address, connection_args=security)  # type: ignore[no-untyped-call]
            async with asyncio.timeout(limit), server:
                kind = (await server.identity())["type"]
        except Exception as error:
            late = isinstance(error, TimeoutError)
            answer.set_exception(TimeoutError(f"nothing came in {limit} s") if late else error)
        else:
            answer.set_result(kind)

    # The caller's thread may have an event loop already, as in a notebook.
    threading.Thread(target=asyncio.run, args=[ask()], daemon=True).start()
    if answer.result() in ("Worker", "Nanny"):
        raise ValueError("that is a worker")
