import gc
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import opdock
from opdock_core.planning import usable_cores
from opdock_graph import fuser
from opdock_graph._fusion import region
from opdock_simulator._kernels import building
from standins import zeta as zeta_device

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Many tests alter opdock from within, which no stored plan would show.
os.environ.setdefault("OPDOCK_STORE_PLANS", "0")
# Most tests run a session once, and it is the optimised code that they should try.
os.environ.setdefault("OPDOCK_TIERED", "0")
# Each run of the tests has a cache of its own, but need not build every kernel again.
building.FOLDER = Path(__file__).parent / "standins/__pycache__/builds"
# A shell has a background job ignore Ctrl-C, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """xdist's own count ignores the affinity mask and a container's quota."""
    return usable_cores()


@pytest.fixture(scope="session", autouse=True)
def _own_cache_folder(tmp_path_factory):
    """Each process of xdist has its own, since each has its own temporary folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPDOCK_CACHE_DIR", str(tmp_path_factory.mktemp("opdock-cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _every_loop_is_verified():
    build = region._assembled

    def verifying(sizes, schedule, graph, generate, *others):
        def checked(loops):
            for loop in loops:
                fuser.verify(loop, schedule.capabilities)
            return generate(loops)

        return build(sizes, schedule, graph, checked, *others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(region, "_assembled", verifying)
        yield


@pytest.fixture(scope="module", autouse=True)
def _spare_the_collector():
    """What earlier tests have left would make each full collection take over a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def registry(monkeypatch):
    """The global registry, which forgets afterwards what the test has registered."""
    opdock.registry.list_plugins()
    store = opdock.registry._store
    monkeypatch.setattr(store, "state", store.state)
    return opdock.registry


@pytest.fixture
def zeta(registry):
    """The hardware of a second device, which is in the global registry for this test."""
    return zeta_device.install(registry)


@pytest.fixture
def run_python(tmp_path):
    """Run a program in a new interpreter that has `tmp_path` on its path, and return its output."""

    def run(program, **environment):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(program)],
            env=os.environ | {"PYTHONPATH": str(tmp_path)} | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout

    return run
