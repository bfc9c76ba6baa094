"""A session's run on a card: it is replayed where it can be, and waits once, on its own stream."""

import functools
from collections.abc import Callable, Hashable, Sequence, Set
from typing import Any

import numpy as np

from opdock_core import CPU, DeviceOption
from opdock_core.planning import Target
from opdock_gpu._array_engine import dtypes
from opdock_gpu._cupy import cupy
from opdock_gpu._faults import fetch_faults
from opdock_gpu._replay.tape import INPUT_ALIGNMENT, Tape, is_recordable, record

_HOST = DeviceOption(CPU)
_MAX_SHAPES = 128


class PlanRunner:
    """For one plan. A set of shapes is recorded when it comes again, since many never do."""

    def __init__(self, target: Target, input_places: Sequence[Set[DeviceOption]]) -> None:
        self._target = target
        has_cpu = CPU in target.snapshot.devices
        self._host_array: Any = Target(target.snapshot, _HOST).empty if has_cpu else np.empty
        self._is_sent = [places == {target.device} for places in input_places]
        self._reads_on_host = any(places - {target.device} for places in input_places)
        #: True for shapes that are to be recorded next time, and False where that has failed.
        self._tapes: dict[Hashable, Tape | bool] = {}

    def __call__(
        self, plan: Any, inputs: Sequence[Any], wanted: Sequence[int], weights: Any, on_device: bool
    ) -> Callable[[], list[Any]]:
        """Queue a run. What is returned gives its results, and raises the faults of its kernels."""
        target, key = self._target, self._key(inputs, wanted)
        send = functools.partial(self._sent, waits_later=not on_device)
        known = key is not None and self._tapes.get(key)
        with target.activated():
            if isinstance(known, Tape):
                arrays = [send(inputs[position]) for position in known.reads]
                results = known.play([x.data.ptr for x in arrays])
                return (lambda: results) if on_device else self._fetch(results, arrays)

            def run(arrays: Sequence[Any]) -> list[Any]:
                found = plan(arrays, target.device if on_device else _HOST)
                return [found[position] for position in wanted]

            tape: Tape | bool = known is None
            if known and self._can_record(plan):
                arrays = [*map(send, inputs)]
                found, made = record(target, run, arrays)
                tape = made if made and self._can_record(plan) else False
            else:
                pairs = zip(inputs, self._is_sent, strict=True)
                found = run(arrays := [send(x) if is_sent else x for x, is_sent in pairs])
            if key is not None:
                if len(self._tapes) >= _MAX_SHAPES:
                    self._tapes.clear()
                self._tapes[key] = tape
            if not on_device:
                return self._fetch(found, [inputs, arrays], [*inputs, *weights])
            kept = self._owned(target.place(found), [*arrays, *weights])
            return lambda: kept

    def _can_record(self, plan: Any) -> bool:
        target = self._target
        return all(
            step.device == target.device
            and is_recordable(target, step.plugin, step.engine, step.ops)
            for step in plan.steps()
        )

    def _key(self, inputs: Sequence[Any], wanted: Sequence[int]) -> Hashable | None:
        if self._reads_on_host:
            return None
        key: list[Any] = [*wanted]
        for x in inputs:
            if type(x) is np.ndarray:
                fits = x.dtype in dtypes()
            else:
                fits = (
                    self._is_here(x) and x.flags.c_contiguous and not x.data.ptr % INPUT_ALIGNMENT
                )
            if not fits and x is not None:
                return None
            key.append(x if x is None else (x.dtype, x.shape))
        return tuple(key)

    def _is_here(self, x: Any) -> bool:
        return type(x) is cupy.ndarray and x.data.device_id == self._target.device.device_id

    def _sent(self, x: Any, waits_later: bool) -> Any:
        if type(x) is not np.ndarray or x.dtype not in dtypes():
            return x
        if not waits_later:
            return self._target.place(x)
        # Pinned memory is read when the copy's turn comes, which is before the run returns.
        sent = self._target.empty(x.shape, x.dtype)
        sent.set(np.asarray(x, order="C"))
        return sent

    def _fetch(
        self, results: Sequence[Any], held: Any, others: Sequence[Any] | None = None
    ) -> Callable[[], list[Any]]:
        """`held` lives until the wait. A result on the host may be a view of `others`."""
        target, stream = self._target, cupy.cuda.get_current_stream()
        fetched, sources = [], [held]
        for x in results:
            if self._is_here(x):
                sources.append(source := target.driver.contiguous(x))
                x = source.get(out=self._host_array(x.shape, x.dtype), blocking=False)
            fetched.append(x)
        raise_faults = fetch_faults(stream)

        def finish() -> list[Any]:
            stream.synchronize()
            sources.clear()
            raise_faults()
            if others is None:
                return fetched
            return target.detach([target.place(x, host=True) for x in fetched], others)

        return finish

    def _owned(self, results: Sequence[Any], others: Sequence[Any]) -> list[Any]:
        """Copy what is a view of another array. Comparing owners takes only one pass."""
        target = self._target
        owners = {id(x.data.mem) for x in _arrays(others) if type(x) is cupy.ndarray}

        def own(x: Any) -> Any:
            if isinstance(x, list):
                return [*map(own, x)]
            if not self._is_here(x):
                return target.detach([x], others)[0]
            is_shared = id(x.data.mem) in owners
            owners.add(id(x.data.mem))
            return target.duplicate(target.driver.contiguous(x)) if is_shared else x

        return [*map(own, results)]


def _arrays(values: Sequence[Any]) -> list[Any]:
    return [x for value in values for x in (value if isinstance(value, list) else [value])]
