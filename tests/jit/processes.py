"""Run a script in a new interpreter, for what could crash, hang or depend on a fresh start."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

_PRELUDE = """
import faulthandler, os, signal, sys, threading
import numpy as np
import opdock
from opdock import Functional as F
faulthandler.enable()
"""
#: Only a hang takes this many seconds.
PATIENCE = 120


def run_python(script, *, patience=PATIENCE, **environment):
    """Return what the script prints. It must succeed, and print nothing to stderr."""
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-"],
        input=_PRELUDE + textwrap.dedent(script),
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), **environment},
        capture_output=True,
        text=True,
        timeout=patience,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout[-300:] + done.stderr
    return done.stdout.strip()
