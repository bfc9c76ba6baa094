"""Judge the mutants of the seeds START:STOP, one child process at a time."""

import collections
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

#: Generated code stays mapped, so a child would in time use up its address space.
_BATCH = 2000


def _batch(start, stop, device, cache):
    environment = {"PYTHONPATH": str(Path(__file__).parents[1]), "OPENBLAS_NUM_THREADS": "1"}
    environment |= {"OPDOCK_CACHE_DIR": cache, "OPDOCK_FILL_JUNK": "1"}
    command = [sys.executable, "-m", "mutation.worker", str(start), str(stop), device]
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE) as child:
        lines = map(json.loads, child.stdout)
        for begun in lines:
            if (verdict := next(lines, None)) is None:
                yield begun | {"kind": "a crash", "detail": f"exit status {child.wait()}"}
                return
            yield begun | verdict
    if child.returncode:
        raise RuntimeError(f"The worker failed between two mutants, after the seed {start}.")


def verdicts(start, stop, device="cpu"):
    """Yield a dict for each seed. It has an "outcome", or else the "kind" of its failure."""
    with tempfile.TemporaryDirectory() as cache:
        while start < stop:
            for verdict in _batch(start, min(stop, start + _BATCH), device, cache):
                start = verdict["seed"] + 1
                yield verdict | {"device": device}


def report(verdict):
    seed = verdict["seed"]
    return (
        f"{verdict['kind']}\n  {'; '.join(verdict['changes'])}\n  {verdict['detail']}\n"
        f"  make mutate SEEDS={seed}:{seed + 1} DEVICE={verdict['device']}"
    )


def main(seeds, device):
    outcomes, kinds = collections.Counter(), collections.Counter()
    for verdict in verdicts(*map(int, seeds.split(":")), device):
        outcomes[verdict.get("outcome", "failed")] += 1
        if "kind" in verdict:
            kinds[verdict["kind"]] += 1
            if kinds[verdict["kind"]] <= 3:
                print(report(verdict), flush=True)
    for counts in (kinds, outcomes):
        print(*(f"{count:>8,} {name}" for name, count in counts.most_common()), sep="\n")
    return bool(kinds)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
