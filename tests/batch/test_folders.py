"""`run --each` and `run_each`: which files are run, and where their results go."""

import errno
import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import opdock
from batch.jobs import EACH, results, save_input, save_inputs, save_model
from opdock._cli import main
from small_models import model, node


@pytest.fixture(autouse=True)
def doubling(command):
    save_model()


def run_each(out="out", **options):
    return opdock.run_each("model.onnx", "in", out, engine="NUMPY,DEFAULT", **options)


def test_every_kind_of_file_in_every_subfolder_is_run(command):
    names = ["a.npy", "b.npz", "c.pb", "D.NPY", "été 1/deep/a.v2.npy", ".hidden.npy", ".git/a.npy"]
    for number, name in enumerate(names):
        save_input(name, number)
    Path("in/notes.txt").touch()
    Path("in/été 1/back").symlink_to("..")
    assert command.text(*EACH).splitlines() == [
        "5 inputs: 5 done.",
        "Left out 1 file: not .npy, .npz or .pb.",
        "The results are in out.",
    ]
    assert results() == {"a.npz": 0, "b.npz": 2, "c.npz": 4, "D.npz": 6, "été 1/deep/a.v2.npz": 8}


def test_namesakes_each_get_a_result_and_none_outlives_its_name():
    save_input("a.npy", 1)
    run_each()
    save_input("a.npz", 2)
    save_input("a.npy.pb", 3)
    run_each()
    assert results() == {"a.npy.npz": 2, "a.npz.npz": 4, "a.npy.pb.npz": 6}


def test_results_inside_the_folder_are_not_inputs():
    expected = save_inputs(2)
    run_each("in/results")
    report = run_each("in/results")
    assert (report.done, report.skipped, report.failed) == (0, 2, {})
    assert results("in/results") == expected


def test_bad_inputs_are_reported_and_the_rest_are_run(capsys):
    expected = save_inputs(2)
    Path("in/0 cut.npy").write_bytes(Path("in/00.npy").read_bytes()[:-1])
    Path("in/empty.npz").touch()
    Path("in/gone.npy").symlink_to("nowhere")
    os.mkfifo("in/pipe.npy")
    np.save("in/wide\n\x1b[2J.npy", np.float64([1]))
    assert main([*EACH, "--json"]) == 1
    printed = capsys.readouterr()
    report = json.loads(printed.out)
    reasons = {
        "0 cut.npy": "cut short",
        "empty.npz": "is empty",
        "gone.npy": "No such file",
        "pipe.npy": "not a plain file",
        "wide\n\x1b[2J.npy": "must be float32[1]",
    }
    assert [failure["input"] for failure in report["failed"]] == list(reasons)
    assert all(reasons[each["input"]] in each["error"] for each in report["failed"])
    assert [line.isprintable() for line in printed.err.splitlines()] == [True] * 5
    assert (report["done"], results()) == (2, expected)


def test_a_folder_that_cannot_be_listed_is_a_failure(monkeypatch):
    def scandir(path, real=os.scandir):
        if Path(path) == Path("in/locked"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    save_input("locked/a.npy", 1)
    save_input("open/a.npy", 1)
    monkeypatch.setattr(os, "scandir", scandir)
    assert run_each().failed == {"locked/": "Cannot list the folder: Permission denied."}
    assert results() == {"open/a.npz": 2}


def test_several_inputs_come_from_one_file_or_are_shared(command):
    onnx.save(model([node("Sub", "x z", "y")], {"x": [1], "z": [1]}, "y"), "model.onnx")
    save_input("lone.npy", 5)
    np.savez("in/pair.npz", z=np.float32([1]), x=np.float32([3]))
    assert "takes x: float32[1], z: float32[1]" in run_each().failed["lone.npy"]
    assert results() == {"pair.npz": 2}
    assert "given for all files" in run_each(inputs={"z": [1]}).failed["pair.npz"]
    assert results() == {"lone.npz": 4}
    Path("in/pair.npz").unlink()
    np.save("z.npy", np.float32([2]))
    assert command.json(*EACH, "-i", "z=z.npy")["done"] == 1
    assert results() == {"lone.npz": 3}


def save_sum(dtype):
    save_input("a.npy", 1)
    nodes = [node("Cast", "z", "f", to=1), node("Add", "x f", "y")]
    onnx.save(model(nodes, {"x": [1], "z": (dtype, [1])}, "y"), "model.onnx")


@pytest.mark.parametrize(("dtype", "z"), [("uint8", 200), ("int32", 2.0), ("bool", 1)])
def test_shared_python_data_takes_the_models_dtype(dtype, z):
    save_sum(dtype)
    assert (run_each(inputs={"z": [z]}).failed, results()) == ({}, {"a.npz": 1 + z})


@pytest.mark.parametrize(
    ("dtype", "z"),
    [("int8", 200), ("uint64", -1), ("int64", 2**63), ("int64", 2**70), ("int8", 0.5)],
)
def test_shared_python_data_that_does_not_fit_is_refused_once(dtype, z):
    save_sum(dtype)
    with pytest.raises(opdock.ArgumentError, match="The input 'z'"):
        run_each(inputs={"z": [z]})
    assert not Path("out").exists()


def test_shared_inputs_need_names():
    save_inputs(1)
    with pytest.raises(opdock.ArgumentError, match="as a dict"):
        run_each(inputs=np.zeros(2))


def test_an_old_result_that_cannot_be_removed_fails_only_its_input(monkeypatch):
    def unlink(path, real=os.unlink):
        if Path(path) == Path("out/00.npz"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        real(path)

    save_inputs(2)
    run_each()
    save_input("00.npy", 5)
    save_input("01.npy", 6)
    monkeypatch.setattr(os, "unlink", unlink)
    reason = "Cannot remove the old result out/00.npz: Permission denied."
    assert (run_each().failed, results()["01.npz"]) == ({"00.npy": reason}, 12)


def test_a_file_that_is_no_result_is_never_replaced():
    save_inputs(1)
    Path("out").mkdir()
    np.savez("out/00.npz", y=7)
    assert "is not a result" in run_each().failed["00.npy"]
    assert results() == {"00.npz": 7}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--each absent -o out", "no folder absent"),
        ("--each empty -o out", "has no .npy, .npz or .pb file"),
        ("--each in", "Add -o"),
        ("--each in -o in/", "among the inputs"),
        ("--each in -o model.onnx", "is a file"),
        ("--each in -o model.onnx/out", "Cannot make the folder"),
        ("--each in -o out --profile", "of one run"),
        ("--each in -o out --device zeta", "zeta"),
        ("--each in -o out -i q=in/00.npy", "no input 'q'"),
        ("--each in -o out -i in/00.npy", "No input is left"),
        ("--scheduler tcp://127.0.0.1:0", "Add --each"),
    ],
)
def test_a_job_that_cannot_work_gets_one_message_and_writes_nothing(command, options, message):
    save_inputs(2)
    Path("empty").mkdir()
    before = set(Path().rglob("*"))
    assert message in command.error("run", "model.onnx", *options.split())
    assert set(Path().rglob("*")) == before


def test_without_dask_a_scheduler_asks_for_it(command, monkeypatch):
    save_inputs(1)
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "opdock._batch.cluster", raising=False)
    monkeypatch.delattr("opdock._batch.cluster", raising=False)
    assert "pip install" in command.error(*EACH, "--scheduler=tcp://127.0.0.1:0")


def test_a_terminal_gets_a_bar_that_is_wiped_at_the_end(capsys, monkeypatch):
    save_inputs(3)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(list(EACH)) == 0
    frames = capsys.readouterr().err.split("\r\x1b[K")
    assert f"[{'.' * 24}] 0/3" in frames
    assert frames[-2:] == [f"[{'#' * 24}] 3/3", ""]
    run_each()
    assert capsys.readouterr().err == ""


def test_importing_opdock_imports_nothing_of_a_job(run_python):
    program = "import sys, opdock; print({'distributed', 'opdock._batch.job'} & set(sys.modules))"
    assert run_python(program) == "set()\n"
