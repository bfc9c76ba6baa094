"""Dask preloads this on each worker of the tests' cluster."""

import os
import signal
import sys
from pathlib import Path

import opdock


def dask_setup(worker):
    desk = Path(os.environ["TEST_DESK"])

    def note(book, text):
        with (desk / book).open("a") as file:
            print(os.getpid(), text, file=file)

    def keep_out(event, arguments):
        """The client's files are as if on another machine, unless a test shares them."""
        if event == "open" and "client" in Path(str(arguments[0])).parts:
            if not (desk / "shared").exists():
                raise FileNotFoundError(arguments[0])

    def load(session, *arguments, real=opdock.Session.__init__, **options):
        note("loads", options["threads"])
        real(session, *arguments, **options)

    sys.addaudithook(keep_out)
    opdock.Session.__init__ = load

    @opdock.registry.declare("acme.Risky")
    def risky(x): ...

    @opdock.registry.kernel("acme.Risky", "cpu", engine="ACME")
    def run(x):
        """A file on the desk makes an input fatal, once or always."""
        once, always = desk / f"once-{x[0]:.0f}", desk / f"always-{x[0]:.0f}"
        note("runs", f"{x[0]:.0f}")
        if once.exists() or always.exists():
            once.unlink(missing_ok=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return x.copy()
