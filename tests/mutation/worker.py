"""Judge a range of seeds under a memory cap and a watchdog. It prints a line of JSON for each."""

import faulthandler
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

_ADDRESS_SPACE = 2 << 30
#: In seconds of the processor's time, so that a crowded machine changes nothing.
_TICK, _PATIENCE = 0.25, 10


class _Endless(BaseException):
    """A Loop that turns and turns is a valid model."""


class _Hang(BaseException):
    pass


def _watch():
    ticks = 0

    def tick(number, innermost):
        nonlocal ticks
        ticks += 1
        for frame, _ in traceback.walk_stack(innermost):
            if frame.f_code.co_name == "_loop" and frame.f_locals.get("turn", 0) > 200:
                raise _Endless
        if ticks * _TICK > _PATIENCE:
            raise _Hang("".join(traceback.format_stack(innermost, 4)))

    signal.signal(signal.SIGPROF, tick)
    signal.setitimer(signal.ITIMER_PROF, _TICK, _TICK)
    # Native code runs no handler, so this ends the process instead.
    faulthandler.dump_traceback_later(6 * _PATIENCE, exit=True)


def _verdict(m, verbose):
    try:
        _watch()
        return {"outcome": judge(m)}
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


def main(start, stop):
    resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
    os.environ["OPDOCK_MAX_BYTES"] = "8M"
    faulthandler.enable()
    opdock.registry.set_allocator("cpu", allocator := GuardedAllocator(), priority=100)
    for seed in range(start, stop):
        m = mutant(seed)
        allocator.at_start = seed % 2 == 1
        m.feeds = {name: allocator.copy_of(x) for name, x in m.feeds.items()}
        print(json.dumps({"seed": seed, "changes": [m.original, *m.changes]}), flush=True)
        print(json.dumps(_verdict(m, verbose=stop - start == 1)), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
