"""Try many random kernels on the CPU, and go on after a failure or a crash.

Usage: PYTHONPATH=tests python -m random_kernels.campaign START:STOP [FORMS]

FORMS is how many of the emitter's forms each seed takes, in turn. A lone seed's source is shown.
"""

import os
import signal
import sys
import traceback

from random_kernels.on_cpu import FORMS, check_on_cpu

_SECONDS = 120


def _check(seed, count, is_alone):
    try:
        check_on_cpu(seed, (FORMS * 2)[seed % len(FORMS) :][:count])
    except Exception as error:
        brief = f"{error.__notes__[-1].splitlines()[0]} {error!r:.300}"
        print(traceback.format_exc() if is_alone else brief, flush=True)
        return 1
    return 0


def main(span, count=None):
    seeds, failed = range(*map(int, span.split(":"))), []
    # Each child then finds the compiler imported.
    _check(0, 1, False)
    for seed in seeds:
        if (child := os.fork()) == 0:
            signal.alarm(_SECONDS)
            os._exit(_check(seed, int(count or len(FORMS)), len(seeds) == 1))
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            failed.append(seed)
        if status < 0:
            print(f"Seed {seed} ended with {signal.Signals(-status).name}", flush=True)
    print(f"{len(failed)} of {len(seeds)} failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
