"""A job on a real Dask cluster of two processes, which cannot open the client's files."""

import logging
import signal
import socket
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

import opdock
from batch.jobs import EACH, KILLED_WHILE_SAVING, results, save_inputs, save_model
from opdock._batch import results as result_files

pytestmark = pytest.mark.slow
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
PLUGIN = """
import opdock

@opdock.hookimpl
def opdock_register_ops(registry):
    registry.op("acme.Same")(lambda x: x)
"""


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """The folder through which the tests and the workers talk."""
    return tmp_path_factory.mktemp("desk")


@pytest.fixture(scope="module")
def cluster(desk, tmp_path_factory):
    import dask
    import distributed

    # Otherwise a worker that is down 15 seconds after an earlier death is closed for good.
    patient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with (
        patient,
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=3,
            processes=True,
            memory_limit=0,
            local_directory=tmp_path_factory.mktemp("workers"),
            preload=[str(Path(__file__).with_name("on_worker.py"))],
            env={"TEST_DESK": str(desk)},
            scheduler_kwargs={"allowed_failures": 1, "dashboard": False},
            silence_logs=logging.CRITICAL,
            **LOOPBACK,
        ) as cluster,
    ):
        yield cluster


@pytest.fixture
def address(cluster, desk, command, monkeypatch):
    for path in desk.iterdir():
        path.unlink()
    Path("client").mkdir()
    monkeypatch.chdir("client")
    save_model(first="acme.Risky", save_as_external_data=True, location="w.bin", size_threshold=0)
    wait_until(lambda: len(cluster.scheduler.running) == 2)
    yield cluster.scheduler_address
    wait_until(lambda: not held(cluster))


def held(cluster):
    names = [*cluster.scheduler.worker_plugins, *cluster.scheduler.plugins]
    return [name for name in names if name.startswith("opdock")] + list(cluster.scheduler.tasks)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def notes(path):
    return [tuple(map(int, line.split())) for line in path.read_text().splitlines()]


def run_each(scheduler, **options):
    options |= {"scheduler": scheduler, "engine": "NUMPY,DEFAULT"}
    return opdock.run_each("model.onnx", "in", "out", **options)


def test_each_worker_loads_the_model_once_with_its_own_threads(address, desk, command):
    expected = save_inputs(40)
    assert command.json(*EACH, "--scheduler", address)["done"] == 40
    assert results() == expected
    workers = {worker for worker, _ in notes(desk / "runs")}
    assert sorted(notes(desk / "loads")) == [(worker, 3) for worker in sorted(workers)]
    assert len(workers) == 2
    assert command.json(*EACH, "--scheduler", address)["skipped"] == 40


def test_every_input_is_answered_once_though_a_worker_is_killed(address, desk, monkeypatch):
    def save(path, content, real=result_files.save):
        saved[path.name] += 1
        real(path, content)

    saved, expected = Counter(), save_inputs(60)
    monkeypatch.setattr(result_files, "save", save)
    (desk / "once-25").touch()
    report = run_each(address)
    assert len({worker for worker, number in notes(desk / "runs") if number == 25}) == 2
    assert (report.done, report.failed, results()) == (60, {}, expected)
    assert saved == Counter(expected.keys())


def test_an_input_that_kills_its_workers_fails_alone(address, desk):
    expected = save_inputs(12)
    (desk / "always-3").touch()
    Path("in/bad.npy").write_bytes(b"\x93NUMPY")
    report = run_each(address)
    assert list(report.failed) == ["03.npy", "bad.npy"]
    assert "died" in report.failed["03.npy"]
    assert "cut short" in report.failed["bad.npy"]
    del expected["03.npz"]
    assert results() == expected


def test_few_inputs_are_out_at_a_time_and_a_callers_client_stays_open(address, desk, monkeypatch):
    import distributed

    def save(path, content, real=result_files.save):
        waiting.append(len(client.futures))
        real(path, content)

    waiting, expected = [], save_inputs(60)
    monkeypatch.setattr(result_files, "save", save)
    with distributed.Client(address, set_as_default=False) as client:
        run_each(client, threads=1)
        assert client.submit(abs, -1).result() == 1
    assert max(waiting) < 40
    assert ({threads for _, threads in notes(desk / "loads")}, results()) == ({1}, expected)


def test_a_model_too_large_to_send_is_read_where_it_lies(address, desk, monkeypatch):
    monkeypatch.setattr("opdock._batch.cluster.MAX_SENT_BYTES", 0)
    expected = save_inputs(2)
    with pytest.raises(opdock.OpdockError, match=r"cannot run the model.*model\.onnx"):
        run_each(address)
    (desk / "shared").touch()
    assert (run_each(address).done, results()) == (2, expected)


@pytest.mark.parametrize(("op", "status"), [("acme.Same", 1), ("Identity", 0)])
def test_a_worker_that_lacks_a_plugin_says_so(address, process, op, status):
    save_model(first=op)
    save_inputs(3)
    job = "run", "client/model.onnx", "--each=client/in", "-oclient/out", "--scheduler", address
    done = process(*job, plugin=PLUGIN)
    assert (done.returncode, done.stderr.count("opdock: ")) == (status, 1)
    assert "lacks the plugin acme 1.0" in done.stderr
    assert "The worker tcp://127.0.0.1:" in done.stderr
    assert len(results()) == (0 if status else 3)


def test_a_killed_client_leaves_nothing_on_the_cluster_and_resumes(address, cluster, process):
    expected = save_inputs(6)
    job = "run", "client/model.onnx", "--each=client/in", "-oclient/out", "--scheduler", address
    assert process(*job, plugin=KILLED_WHILE_SAVING).returncode == -signal.SIGKILL
    wait_until(lambda: not held(cluster))
    report = run_each(address)
    assert (report.done, report.skipped, results()) == (4, 2, expected)


@pytest.mark.parametrize("listens", [False, True])
def test_a_scheduler_that_does_not_answer_gets_one_message(command, process, listens):
    save_model()
    save_inputs(1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        patience = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "0.3s"}
        done = process(*EACH, "--scheduler", address, "--json", **patience)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert line.startswith(f"opdock: No Dask scheduler answers at {address}")


@pytest.mark.parametrize("mistake", ["dashboard", "worker", "scheme", "port"])
def test_an_address_that_is_no_schedulers_gets_one_message(address, cluster, command, mistake):
    import dask

    wrong = {
        "dashboard": f"127.0.0.1:{cluster.scheduler.http_server.port}",
        "worker": next(iter(cluster.scheduler.workers)),
        "scheme": address.replace("tcp", "http"),
        "port": "127.0.0.1:port",
    }
    save_inputs(1)
    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        (line,) = command.error(*EACH, "--scheduler", wrong[mistake]).splitlines()
    assert "No Dask scheduler answers" in line


def test_a_job_waits_for_workers_but_not_for_a_scheduler_that_has_gone(command, monkeypatch):
    import distributed

    monkeypatch.setattr("opdock._batch.cluster._PATIENCE_SECONDS", 0)
    save_model()
    save_inputs(1)
    with distributed.LocalCluster(n_workers=0, **LOOPBACK) as empty:
        closer = threading.Thread(
            target=lambda: (wait_until(lambda: empty.scheduler.tasks), empty.close())
        )
        closer.start()
        waiting, gone = command.error(*EACH, "--scheduler", empty.scheduler_address).splitlines()
        closer.join()
    assert "has no workers" in waiting
    assert "has gone" in gone
