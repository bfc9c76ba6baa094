"""A job goes on where it ended, and no answer that is out of date is kept."""

import errno
import hashlib
import json
import os
import signal
import zipfile
from pathlib import Path

import pytest

import opdock
from batch.jobs import EACH, KILLED_WHILE_SAVING, results, save_input, save_inputs, save_model
from opdock._cli import main


@pytest.fixture(autouse=True)
def expected(command):
    save_model()
    return save_inputs(4)


def counts(command):
    report = command.json(*EACH)
    return report["done"], report["skipped"]


@pytest.mark.slow
def test_a_killed_job_leaves_only_whole_results_and_resumes(command, process, expected):
    assert process(*EACH, plugin=KILLED_WHILE_SAVING).returncode == -signal.SIGKILL
    assert sorted(path.name for path in Path("out").glob("*.npz")) == ["00.npz", "01.npz"]
    assert (counts(command), results()) == ((2, 2), expected)
    assert (counts(command), results()) == ((0, 4), expected)


def test_an_input_is_run_again_if_its_content_changed_whatever_its_time(command, expected):
    counts(command)
    before = os.stat("in/01.npy")
    save_input("01.npy", 50)
    os.utime("in/01.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.utime("in/02.npy", (0, 0))
    assert (counts(command), results()) == ((1, 3), expected | {"01.npz": 100})


@pytest.mark.parametrize("content", [b"", b"\x93NUMPY"])
def test_an_input_that_went_bad_loses_its_result(command, content):
    counts(command)
    Path("in/01.npy").write_bytes(content)
    assert main(list(EACH)) == 1
    assert sorted(results()) == ["00.npz", "02.npz", "03.npz"]


@pytest.mark.parametrize("length", [0, 100, -1])
def test_a_result_that_was_cut_short_is_made_again(command, expected, length):
    counts(command)
    Path("out/01.npz").write_bytes(Path("out/01.npz").read_bytes()[:length])
    assert (counts(command), results()) == ((1, 3), expected)


def test_a_result_names_its_model_and_its_input(command):
    counts(command)
    model, source = (hashlib.sha256(Path(p).read_bytes()) for p in ("model.onnx", "in/00.npy"))
    with zipfile.ZipFile("out/00.npz") as archive:
        stamp = json.loads(archive.comment)
    assert stamp == {"model_sha256": model.hexdigest(), "input_sha256": source.hexdigest()}


@pytest.mark.parametrize("apart", [False, True])
def test_the_results_of_two_models_are_never_mixed(command, expected, apart):
    options = {"save_as_external_data": apart, "location": "weights", "size_threshold": 0}
    save_model(2, **options)
    counts(command)
    Path("weights").unlink(missing_ok=True)
    save_model(3, **options)
    save_input("0 new.npy", 1)
    assert "another model" in command.error(*EACH)
    assert results() == expected


def test_a_full_disk_stops_the_job_with_one_message(command, monkeypatch, expected):
    def fsync(handle):
        if len(os.listdir("out")) > 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        (line,) = command.error(*EACH).splitlines()
    assert "No space left" in line
    assert sorted(results()) == ["00.npz", "01.npz"]
    assert (counts(command), results()) == ((2, 2), expected)


def test_ctrl_c_says_how_to_resume(registry, capsys):
    @registry.kernel("Abs", "cpu", engine="STOP")
    def stop(x):
        if x[0] == 2:
            signal.raise_signal(signal.SIGINT)
        return abs(x)

    save_model(first="Abs")
    assert main([*EACH, "--engine=STOP,NUMPY"]) == 130
    message = "opdock: Interrupted. Saved 2 new results. Run the same command to resume.\n"
    assert (capsys.readouterr().err, results()) == (message, {"00.npz": 0, "01.npz": 2})


def test_a_second_job_cannot_save_to_the_same_folder(registry, command):
    @registry.kernel("Abs", "cpu", engine="SECOND")
    def second(x):
        refusals.append(command.error(*EACH))
        return abs(x)

    refusals = []
    save_model(first="Abs")
    assert opdock.run_each("model.onnx", "in", "out", engine="SECOND,NUMPY").done == 4
    assert ["Another job" in refusal for refusal in refusals] == [True] * 4
