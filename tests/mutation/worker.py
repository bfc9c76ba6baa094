"""Judge a range of seeds under a memory cap and a watchdog. It prints a line of JSON for each."""

import contextlib
import faulthandler
import functools
import json
import os
import resource
import signal
import sys
import traceback

import opdock
from jit.guarded_memory import GuardedAllocator
from mutation.judging import Failure, judge
from mutation.mutants import mutant
from opdock_simulator import _cupy as cupy
from opdock_simulator import _dnn as dnn_libraries
from opdock_simulator import _kernels as host_gpu
from opdock_simulator._guarded_allocator import GuardedAllocator as GuardedCard
from opdock_simulator._machine import Machine

_ADDRESS_SPACE, _CARD_BYTES = 2 << 30, 8 << 20
_ARCHITECTURES = {"cuda": "sm_90", "hip": "gfx942"}
#: In seconds of the processor's time, so that a crowded machine changes nothing.
_TICK, _PATIENCE = 0.25, 10


class _Endless(BaseException):
    """A Loop that never ends is a valid model."""


class _Hang(BaseException):
    pass


def _watch():
    ticks = 0

    def tick(number, innermost):
        nonlocal ticks
        ticks += 1
        for frame, _ in traceback.walk_stack(innermost):
            if frame.f_code.co_name == "_loop" and frame.f_locals.get("iteration", 0) > 200:
                raise _Endless
        if ticks * _TICK > _PATIENCE:
            raise _Hang("".join(traceback.format_stack(innermost, 4)))

    signal.signal(signal.SIGPROF, tick)
    signal.setitimer(signal.ITIMER_PROF, _TICK, _TICK)
    # Native code runs no handler, so this ends the process instead.
    faulthandler.dump_traceback_later(6 * _PATIENCE, exit=True)


def _verdict(m, device, verbose):
    try:
        _watch()
        return {"outcome": judge(m, device)}
    except _Endless:
        return {"outcome": "endless"}
    except _Hang as hang:
        return {"kind": f"a mutant of {m.original} hangs", "detail": str(hang)}
    except Failure as failure:
        if verbose:
            traceback.print_exception(failure)
        return {"kind": failure.args[0], "detail": str(failure.args[1])[:400]}
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        faulthandler.cancel_dump_traceback_later()


@contextlib.contextmanager
def _stand_ins(device):
    """Yield a function that fails if the device's memory has been misused."""
    if device == "cpu":
        yield lambda: None
        return
    machine = Machine(_ARCHITECTURES[device], bytes_per_card=_CARD_BYTES)
    with (
        cupy.playing(machine),
        host_gpu.playing(machine),
        dnn_libraries.playing(machine),
    ):
        opdock.registry.wrap_allocator(device, functools.partial(GuardedCard, machine))
        yield machine.check


def main(start, stop, device):
    resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
    os.environ["OPDOCK_MAX_BYTES"] = "8M"
    faulthandler.enable()
    opdock.registry.set_allocator("cpu", allocator := GuardedAllocator(), priority=100)
    with _stand_ins(device) as check_card:
        for seed in range(start, stop):
            m = mutant(seed)
            allocator.at_start = seed % 2 == 1
            m.feeds = {name: allocator.copy_of(x) for name, x in m.feeds.items()}
            print(json.dumps({"seed": seed, "changes": [m.original, *m.changes]}), flush=True)
            verdict = _verdict(m, device, verbose=stop - start == 1)
            check_card()
            print(json.dumps(verdict), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
