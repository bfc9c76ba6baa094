"""The live side of a library: a handle and a bounded cache of plans for each device."""

import collections
import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from opdock_core import Context
from opdock_core.planning import finalizer, signal_error
from opdock_gpu._cupy import cupy
from opdock_gpu._dnn.library import Api, Library, Plan
from opdock_gpu._dnn.problems import Problem
from opdock_gpu._replay.recording import submit

#: For each device. A large network has a few hundred distinct problems.
MAX_PLANS = 1024


class _Handle:
    """Neither library lets two threads use a handle at once, so callers hold `lock`."""

    def __init__(self, library: Library, api: Api) -> None:
        self.lock = threading.Lock()
        self._library, self._api = library, api
        self._stream: int | None = None
        self._plans: collections.OrderedDict[Problem, tuple[Plan, contextlib.ExitStack]]
        self._plans = collections.OrderedDict()
        self.unplanned: collections.deque[Problem] = collections.deque(maxlen=MAX_PLANS)
        self._owner = contextlib.ExitStack()
        try:
            self._pointer = api.create("", self._owner)
        except RuntimeError as error:
            raise RuntimeError(
                f"{error}\nInstall a build of the library that suits this driver and card, "
                f"or set OPDOCK_DISABLE_ENGINES={library.engine}."
            ) from None

    def use_stream(self, stream: int) -> None:
        if stream != self._stream:
            self._api.call("SetStream", self._pointer, stream)
            self._stream = stream

    def plan(self, problem: Problem) -> Plan:
        if (known := self._plans.get(problem)) is not None:
            self._plans.move_to_end(problem)
            return known[0]
        self._keep(MAX_PLANS - 1)
        with contextlib.ExitStack() as owner:
            plan = self._library.planners[type(problem)](self._api, self._pointer, problem, owner)
            self._plans[problem] = plan, owner.pop_all()
        return plan

    def close(self) -> None:
        with self._owner:
            self._keep(0)

    def _keep(self, count: int) -> None:
        while len(self._plans) > count:
            _, (_, owner) = self._plans.popitem(last=False)
            owner.close()


def _close(handles: dict[int, _Handle], is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
    """At exit the driver may be gone already, and it frees everything itself."""
    for handle in () if is_exiting() else handles.values():
        handle.close()


class Runtime:
    """One library in one registry. What it has made is freed when the registry is."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self._lock = threading.Lock()
        self._handles: dict[int, _Handle] = {}
        self._finalizer = finalizer(functools.partial(_close, self._handles))
        next(self._finalizer)

    @functools.cached_property
    def _api(self) -> Api | str:
        try:
            return self.library.load()
        except OSError as error:
            if signal_error():
                raise
            return str(error)

    def missing(self) -> str | None:
        """Say why the library cannot be used. The first call loads it."""
        return self._api if isinstance(self._api, str) else None

    def can_plan(self, ctx: Context, problem: Problem) -> bool:
        """Whether the library has a way to compute a problem on this card."""
        handle = self._handle(ctx.device.device_id)
        with handle.lock:
            if type(problem) not in self.library.planners or problem in handle.unplanned:
                return False
            try:
                handle.use_stream(cupy.cuda.get_current_stream().ptr)
                handle.plan(problem)
            except NotImplementedError:
                handle.unplanned.append(problem)
                return False
        return True

    def run(self, ctx: Context, problem: Problem, tensors: Sequence[Any]) -> None:
        """Queue a problem on the caller's current stream."""
        handle, current_stream = self._handle(ctx.device.device_id), cupy.cuda.get_current_stream
        with handle.lock:
            handle.use_stream(current_stream().ptr)
            nbytes = handle.plan(problem).workspace

        def queue(*addresses: int | None) -> None:
            with handle.lock:
                handle.use_stream(current_stream().ptr)
                # The plan may have been dropped since, and be made anew.
                if (plan := handle.plan(problem)).workspace > nbytes:
                    raise RuntimeError("the library now wants more workspace. Make a new session.")
                plan.run(*addresses)

        def bind(addresses: Sequence[int]) -> list[Callable[[], None]]:
            return [functools.partial(queue, *(address or None for address in addresses))]

        submit(bind, [*tensors, ctx.scratch(nbytes) if nbytes else None])

    def _handle(self, index: int) -> _Handle:
        with self._lock:
            if index not in self._handles:
                if isinstance(self._api, str):
                    raise OSError(self._api)
                # A handle belongs to the device that is current, which core has seen to.
                self._handles[index] = _Handle(self.library, self._api)
            return self._handles[index]
