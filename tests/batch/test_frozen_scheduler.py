"""A scheduler in a process of its own, which SIGSTOP freezes with its sockets open."""

import signal
import subprocess
import sys
import time

import pytest

import opdock
from batch.jobs import EACH, results, save_inputs, save_model

pytestmark = pytest.mark.slow
PATIENCE = {"distributed.comm.timeouts.connect": "3s"}
#: It freezes once, before it serves the request that its argument names.
SCHEDULER = """
import functools, logging, signal, sys
import distributed

with distributed.LocalCluster(
    n_workers=1, threads_per_worker=1, processes=False, protocol="tcp://", local_directory=".",
    host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=logging.CRITICAL,
) as cluster:
    handlers, request = cluster.scheduler.handlers, sys.argv[1]

    @functools.wraps(real := handlers[request])
    def freeze(*arguments, **keywords):
        handlers[request] = real
        signal.raise_signal(signal.SIGSTOP)
        return real(*arguments, **keywords)

    handlers[request] = freeze
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def start(command):
    started = []

    def start(request):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-c", SCHEDULER, request], **pipes))
        return started[-1], started[-1].stdout.readline().strip()

    save_model()
    yield start
    for scheduler in started:
        scheduler.kill()
        scheduler.communicate()


@pytest.mark.parametrize("at", ["register_worker_plugin", "ncores", "gather"])
def test_the_command_ends_with_one_message(start, process, at):
    _, address = start(at)
    save_inputs(2)
    done = process(*EACH, "--scheduler", address, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="3s")
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert line.startswith(f"opdock: The scheduler {address} has not answered for 3 s.")


def run_each(scheduler):
    import dask
    import distributed  # noqa: F401 - If it is imported in the block, its defaults end with that.

    with dask.config.set(PATIENCE):
        return opdock.run_each(
            "model.onnx", "in", "out", scheduler=scheduler, engine="NUMPY,DEFAULT"
        )


def test_inputs_that_fill_the_socket_do_not_hold_the_job(start, monkeypatch):
    def read_bytes(*arguments):
        scheduler.send_signal(signal.SIGSTOP)
        return bytes(64 << 20)

    scheduler, address = start("terminate")
    save_inputs(3)
    monkeypatch.setattr("opdock._batch.job.read_bytes", read_bytes)
    with pytest.raises(opdock.OpdockError, match="has not answered"):
        run_each(address)


def test_a_job_that_is_done_keeps_its_report(start):
    _, address = start("unregister_worker_plugin")
    expected = save_inputs(2)
    assert (run_each(address).done, results()) == (2, expected)


def test_a_callers_client_resumes_the_job_after_a_thaw(start):
    import distributed

    scheduler, address = start("gather")
    expected = save_inputs(2)
    with distributed.Client(address, set_as_default=False) as client:
        with pytest.raises(opdock.OpdockError, match="has not answered"):
            run_each(client)
        scheduler.send_signal(signal.SIGCONT)
        assert (run_each(client).done, results()) == (2, expected)


def test_a_slow_call_is_waited_for_while_the_scheduler_answers(start, monkeypatch):
    import distributed

    def register_plugin(client, plugin, name=None, real=distributed.Client.register_plugin):
        time.sleep(5 if name else 0)
        return real(client, plugin, name)

    _, address = start("terminate")
    expected = save_inputs(2)
    monkeypatch.setattr(distributed.Client, "register_plugin", register_plugin)
    assert (run_each(address).done, results()) == (2, expected)
