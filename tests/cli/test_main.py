import os

import pytest

import opdock
from opdock._cli import main


def test_version(process):
    assert process("--version").stdout == f"opdock {opdock.__version__}\n"


def test_no_command_is_a_usage_error(process):
    done = process()
    assert done.returncode == 2
    assert "ops,doctor,run" in done.stderr


@pytest.mark.parametrize("arguments", [["ops", "--json"], ["ops", "Relu"]])
def test_a_closed_pipe_is_quiet(process, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = process(*arguments, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


def test_an_unforeseen_error_is_one_message_unless_a_traceback_is_asked_for(monkeypatch, capsys):
    monkeypatch.setattr(opdock, "load", lambda model: 1 / 0)
    assert main(["run", "model.onnx"]) == 1
    assert capsys.readouterr().err.startswith("opdock: ZeroDivisionError")
    with pytest.raises(ZeroDivisionError):
        main(["run", "model.onnx", "--traceback"])
